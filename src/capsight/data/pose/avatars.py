"""Pose samples of the rendered avatar."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from capsight.data.samples import PoseData, PoseSample, Samples, Split, create_sample_rng
from capsight.media.images import read_image
from capsight.media.warp import warp_image
from capsight.structures.crop import Crop, Size
from capsight.structures.skeleton import BODY
from capsight.synthetic.anatomy import Appearance
from capsight.synthetic.figure import VIEWS, Camera, generate_background, render, sample_light
from capsight.synthetic.rig import Movement, generate_exercise
from capsight.synthetic.sensors import render_depth_image, render_point_cloud

_LENGTHS: dict[Split, int] = {"train": 1_000_000, "validation": 300, "test": 1000}
_IMAGE_SIDE = 192
_OCCLUSION_DEPTH_MM = 220  # behind the nearest surface; more than the tissue around any joint


class CaptureSetup(NamedTuple):
    """The cameras and the sensor of a generated set."""

    views: tuple[str, ...]  # keys of VIEWS, used in rotation; if empty, cameras are random
    sensor: str

    def get_view(self, index: int) -> str:
        return self.views[index % len(self.views)]


_CAMERAS = {"": (), "-views": tuple(VIEWS)} | {f"-{view}": (view,) for view in VIEWS}
_SENSORS = {"": "color", "-depth": "depth", "-points": "points"}
CAPTURE_SETUPS = {
    f"synthetic:figure{view_suffix}{sensor_suffix}": CaptureSetup(views, sensor)
    for view_suffix, views in _CAMERAS.items()
    for sensor_suffix, sensor in _SENSORS.items()
}


def create_avatar_data(name: str, backgrounds: list[Path]) -> PoseData:
    splits = {
        split: create_avatar_samples(split, None, backgrounds, CAPTURE_SETUPS[name])
        for split in _LENGTHS
    }
    return PoseData(name, "generated figures", BODY, splits, generated=True)


def create_avatar_samples(
    split: Split,
    movements: list[Movement] | None,
    backgrounds: list[Path],
    setup: CaptureSetup = CAPTURE_SETUPS["synthetic:figure"],
) -> Samples[PoseSample]:
    """Return avatars posed by `movements`, or by random exercises if that is None."""
    length = 0 if movements == [] else _LENGTHS[split]
    load = partial(_render_sample, split, movements, backgrounds, setup)
    return Samples(length, load, get_camera=setup.get_view if setup.views else None)


def _render_sample(
    split: Split,
    movements: list[Movement] | None,
    backgrounds: list[Path],
    setup: CaptureSetup,
    index: int,
) -> PoseSample:
    rng = create_sample_rng(split, index)
    # Sample clips uniformly, not frames: the long clips are mostly standing.
    movement = (
        movements[rng.integers(len(movements))]
        if movements
        else generate_exercise(rng, np.zeros(1))
    )
    body = movement[int(rng.integers(len(movement)))]
    appearance, camera, light = Appearance.random(rng), Camera.random(rng, body), sample_light(rng)
    if view := setup.get_view(index) if setup.views else None:
        camera = camera.move_to_view(view, rng)
    size = _IMAGE_SIDE, _IMAGE_SIDE
    background = (
        _sample_background(rng, backgrounds, size)
        if setup.sensor == "color"
        else Image.new("RGB", size)
    )
    rendering = render(body, appearance, camera, background, light)
    # Photos of one person are usually cropped tightly at the sides.
    x = rendering.joints_2d[:, 0]
    margins = rng.uniform(0.06, 0.4, 2) * _IMAGE_SIDE
    left, right = int(max(0, x.min() - margins[0])), int(min(_IMAGE_SIDE, x.max() + margins[1]))
    image, inverse_depth = rendering.image, render_depth_image(rendering)
    if setup.sensor != "color":
        sensor_image = (
            inverse_depth if setup.sensor == "depth" else render_point_cloud(rendering, rng)
        )
        image = sensor_image.convert("RGB")
    column, row = rendering.joints_2d.astype(int).clip(0, _IMAGE_SIDE - 1).T
    hidden = rendering.joints_3d[:, 2] - rendering.depth[row, column] > _OCCLUSION_DEPTH_MM
    return PoseSample(
        image.crop((left, 0, right, _IMAGE_SIDE)),
        rendering.joints_2d - (left, 0),
        rendering.joints_3d - rendering.joints_3d[0],
        hidden=hidden & rendering.mask[row, column],
        camera=view,
        inverse_depth=inverse_depth.crop((left, 0, right, _IMAGE_SIDE)),
    )


def _sample_background(
    rng: np.random.Generator, backgrounds: list[Path], size: Size
) -> Image.Image:
    if not backgrounds or rng.random() < 0.2:
        return generate_background(rng, size)
    photo = read_image(backgrounds[rng.integers(len(backgrounds))])
    side = min(photo.size) * rng.uniform(0.5, 1)
    x, y = rng.uniform(side / 2, np.array(photo.size) - side / 2)
    return warp_image(photo, Crop((x, y), (side, side), size, mirror=rng.random() < 0.5))
