"""Both networks on generated videos, scored against the generator's ground truth."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from capsight.batch.action import ActionOptions
from capsight.batch.job import Options
from capsight.batch.pose import PoseOptions
from capsight.batch.runner import run_batch
from capsight.errors import CapsightError
from capsight.files.outputs import write_output
from capsight.media.overlay import open_overlay_writer
from capsight.media.sources import Source, read_frames
from capsight.metrics.masks import video_iou
from capsight.metrics.poses import align_procrustes, compute_mpjpe
from capsight.results import ActionResult, PoseResult, Result, read_result
from capsight.synthetic.anatomy import Appearance
from capsight.synthetic.figure import Camera, generate_background, render, sample_light
from capsight.synthetic.motion import MOTIONS, RATE, MotionClip
from capsight.synthetic.rig import generate_exercise

_SEED = 2018
_AVATAR_FPS = 25.0
_AVATAR_FRAME_COUNT = 100
_AVATAR_FRAME_SIZE = 360, 480


def run_demo(output_directory: Path, device: str = "auto") -> Iterator[str]:
    """Write inputs, results and overlays, and yield the lines of the report."""
    yield from _run_pose_demo(output_directory, device)
    yield from _run_action_demo(output_directory, device)
    yield f"Inputs, results and overlays are in {output_directory}"


def _run_pose_demo(output_directory: Path, device: str) -> Iterator[str]:
    rng = np.random.default_rng(_SEED)
    poses = generate_exercise(rng, np.arange(_AVATAR_FRAME_COUNT) / _AVATAR_FPS)
    appearance = Appearance.random(rng)
    background, light = generate_background(rng, _AVATAR_FRAME_SIZE), sample_light(rng)
    renders = []
    for index, azimuth in enumerate(np.linspace(-1, 1, _AVATAR_FRAME_COUNT)):
        camera = Camera(np.array([0, -0.1, 0]), 5.0, azimuth, 0.1, span=2.3)
        renders.append(render(poses[index], appearance, camera, background, light))
    images = [each.image for each in renders]
    path = _write_video(output_directory / "figure.mp4", images, _AVATAR_FPS)
    (result,) = _predict_videos([path], PoseOptions(device=device, boxes="whole"))
    assert isinstance(result, PoseResult)

    joints_2d = np.array([frame.people[0].joints_2d for frame in result.frames])
    joints_3d = np.array([frame.people[0].joints_3d for frame in result.frames])
    expected_2d = np.stack([each.joints_2d for each in renders])
    expected_3d = np.stack([each.joints_3d - each.joints_3d[0] for each in renders])
    error_3d = compute_mpjpe(joints_3d, expected_3d)
    aligned_error_3d = compute_mpjpe(align_procrustes(joints_3d, expected_3d), expected_3d)
    width, height = _AVATAR_FRAME_SIZE
    yield f"Pose: a rendered figure, {len(renders)} frames of {width}x{height}"
    yield f"  mean 2D error  {compute_mpjpe(joints_2d, expected_2d):.1f} px"
    yield f"  mean 3D error  {error_3d:.0f} mm ({aligned_error_3d:.0f} mm after alignment)"


def _run_action_demo(output_directory: Path, device: str) -> Iterator[str]:
    rng, paths, expected_masks = np.random.default_rng(_SEED), [], []
    for motion in MOTIONS:
        images, masks = MotionClip.random(rng, motion).render()
        paths.append(_write_video(output_directory / f"{motion}.mp4", images, RATE))
        expected_masks.append(masks)
    results = _predict_videos(paths, ActionOptions(model="motion", device=device))
    yield "Action: one moving shape for each kind of motion"
    yield f"  {'truth':10}{'predicted':11}{'score':7}mask IoU"
    for motion, masks, result in zip(MOTIONS, expected_masks, results, strict=True):
        assert isinstance(result, ActionResult)
        tubes = result.tubes
        label, score = (tubes[0].label, tubes[0].score) if tubes else ("nothing", 0.0)
        yield f"  {motion:10}{label:11}{score:<7.2f}{video_iou(tubes, enumerate(masks)):.2f}"


def _write_video(path: Path, images: Source, fps: float) -> Path:
    """The inputs are encoded, so that the demo runs the same code as a user's file."""
    with write_output(path) as temporary_path, open_overlay_writer(temporary_path) as write_image:
        for frame in read_frames(images, fps):
            write_image(frame.image, frame)
    return path


def _predict_videos(paths: list[Path], options: Options) -> list[Result]:
    summary = run_batch(paths, paths[0].parent, options)
    for failure in summary.failures:
        raise CapsightError(failure.message)
    return [read_result(each.result_path) for each in summary.outcomes if each.result_path]
