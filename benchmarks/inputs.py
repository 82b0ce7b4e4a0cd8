"""Small and large synthetic inputs. Each is written once, to a given directory."""

import json
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from capsight.media.overlay import open_overlay_writer
from capsight.media.sources import read_frames
from capsight.structures.crop import Size
from capsight.structures.skeleton import BODY
from capsight.synthetic.anatomy import Appearance
from capsight.synthetic.figure import Camera, generate_background, render, sample_light
from capsight.synthetic.rig import generate_exercise

_FRAME_RATE = 25


def _render_frames(
    size: Size, grid: Size, frame_count: int, seed: int = 8
) -> Iterator[Image.Image]:
    """A figure exercising in each cell of a grid, with sensor noise."""
    rng, cell = np.random.default_rng(seed), np.floor_divide(size, grid)
    render_size = tuple((cell * min(1, 720 / cell[1])).astype(int).tolist())
    camera = Camera(np.array([0, -0.1, 0]), 5.0, 0.3, 0.1, span=2.2 * max(1, cell[0] / cell[1]))
    actors = [
        (
            generate_exercise(rng, np.arange(frame_count) / _FRAME_RATE),
            Appearance.random(rng),
            generate_background(rng, render_size),
        )
        for _ in range(grid[0] * grid[1])
    ]
    light, noise = sample_light(rng), rng.integers(256, size=(*size[::-1], 3), dtype=np.uint8)
    for index in range(frame_count):
        scene = Image.new("RGB", size)
        for cell_index, (motion, appearance, background) in enumerate(actors):
            image = render(motion[index], appearance, camera, background, light).image
            scene.paste(image.resize(tuple(cell)), tuple(cell * divmod(cell_index, grid[0])[::-1]))
        yield Image.blend(scene, Image.fromarray(noise), 0.04)


def _write_image(size: Size, grid: Size, path: Path, seed: int = 8) -> None:
    next(_render_frames(size, grid, 1, seed)).save(path, "JPEG", quality=92)


def _write_video(size: Size, grid: Size, frame_count: int, path: Path) -> None:
    with open_overlay_writer(path) as write:
        for frame in read_frames(_render_frames(size, grid, frame_count), _FRAME_RATE):
            write(frame.image, frame)


def _write_image_directory(count: int, path: Path) -> None:
    path.mkdir()
    for index in range(count):
        _write_image((320, 240), (1, 1), path / f"{index}.jpg", index)


def _write_spans(span_count: int, path: Path) -> None:
    """One-second spans of qvga.mp4, labeled by the half of the video that they are in."""
    starts = np.linspace(0, 3, span_count).round(2)
    rows = [f"qvga.mp4,{time},{time + 1},{'late' if time > 1.5 else 'early'}" for time in starts]
    path.write_text("\n".join(["file,start,end,label", *rows]))


def _write_coco(person_count: int, path: Path) -> None:
    """Two people in each image. All images are symbolic links to the first."""
    path.mkdir()
    _write_image((320, 240), (2, 1), path / "0.jpg")
    rng = np.random.default_rng(0)
    for index in range(1, person_count // 2):
        (path / f"{index}.jpg").symlink_to("0.jpg")
    images = [
        {"id": index, "file_name": f"{index}.jpg", "width": 320, "height": 240}
        for index in range(person_count // 2)
    ]
    annotations = [
        {
            "image_id": index // 2,
            "category_id": 1,
            "bbox": [20 + 160 * (index % 2), 10, 120, 220],
            "keypoints": rng.integers((20, 10, 1), (300, 230, 3), (17, 3)).ravel().tolist(),
            "segmentation": [rng.uniform(0, 240, 60).round(2).tolist()],
        }
        for index in range(person_count)
    ]
    categories = [{"id": 1, "name": "person", "keypoints": BODY.joints}]
    content = {"images": images, "annotations": annotations, "categories": categories}
    (path / "keypoints.json").write_text(json.dumps(content))


def _write_cvat(frame_count: int, path: Path) -> None:
    """One long video of three actors, whose tracks last ten seconds."""
    path.mkdir()
    _write_looped_video(frame_count, path / "long.mp4")
    corners = 'xtl="{0}.25" ytl="10.50" xbr="{1}.75" ybr="80.00"'
    with (path / "long.xml").open("w") as file:
        file.write(f"<annotations><meta><task><size>{frame_count}</size></task></meta>\n")
        for start in range(0, frame_count, 10 * _FRAME_RATE):
            for actor, label in enumerate(["wave", "clap", "jump"]):
                box = corners.format(53 * actor + 5, 53 * actor + 47)
                file.write(f'<track id="{start + actor}" label="{label}" source="manual">\n')
                for frame in range(start, start + 10 * _FRAME_RATE):
                    file.write(f'<box frame="{frame}" outside="0" occluded="0" {box}></box>\n')
                file.write("</track>\n")
        file.write("</annotations>\n")


def _write_looped_video(frame_count: int, path: Path) -> None:
    loop = list(_render_frames((160, 90), (3, 1), 100))
    with open_overlay_writer(path) as write:
        for frame in read_frames((loop[index % 100] for index in range(frame_count)), _FRAME_RATE):
            write(frame.image, frame)


INPUTS: dict[str, Callable[[Path], None]] = {
    "vga.jpg": partial(_write_image, (640, 480), (1, 1)),
    "48mp.jpg": partial(_write_image, (8000, 6000), (2, 1)),
    "twenty.jpg": partial(_write_image, (1920, 1080), (10, 2)),
    "qvga.mp4": partial(_write_video, (320, 240), (1, 1), 100),
    "4k.mp4": partial(_write_video, (3840, 2160), (1, 1), 50),
    "twenty.mp4": partial(_write_video, (1920, 1080), (10, 2), 50),
    "300-photos": partial(_write_image_directory, 300),
    "4-spans.csv": partial(_write_spans, 4),
    "100-spans.csv": partial(_write_spans, 100),
    "coco-10k": partial(_write_coco, 10_000),
    "coco-100k": partial(_write_coco, 100_000),
    "cvat-10k": partial(_write_cvat, 3_500),
    "cvat-100k": partial(_write_cvat, 35_000),
}


def write_inputs(directory: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    for name, write_input in INPUTS.items():
        if not (directory / name).exists():
            write_input(temporary_path := directory / f"partial-{os.getpid()}-{name}")
            temporary_path.rename(directory / name)
