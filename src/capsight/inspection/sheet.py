"""A contact sheet: samples from every split and class, with their ground truth drawn on them."""

import itertools
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from capsight.data.problems import Problems
from capsight.data.samples import ActionData, ActionSample, PoseData, Samples
from capsight.draw.canvas import tile_images
from capsight.errors import CapsightError, DamagedVideoWarning
from capsight.files.atomic import encode_image
from capsight.files.outputs import OutputDirectory, check_output, write_output
from capsight.inspection.counts import iterate_valid_samples
from capsight.inspection.tiles import TILE_SIZE, draw_action_tile, draw_pose_tile
from capsight.media.sources import IMAGE_SUFFIXES, list_files

_TILE_COUNT, _COLUMN_COUNT, _GAP_PIXELS = 24, 6, 4
_SHEET_SUFFIXES = ".jpg", ".jpeg", ".png"

type _TileDrawer = Callable[[], Image.Image]


def resolve_sheet_path(output_path: Path, data_path: Path) -> Path:
    """Return where to write the sheet: never over another file, or among the data set's images.

    Args:
        output_path: An image path, or a directory, in which the sheet gets the first free name.
        data_path: The data set's directory or label file.
    """
    suffix = output_path.suffix.lower()
    if suffix in _SHEET_SUFFIXES:
        check_output(path := output_path)
    elif suffix in IMAGE_SUFFIXES or output_path.is_file():
        raise CapsightError(f"--out is {output_path}, expected a directory, a .jpg or a .png")
    else:
        numbered_names = (f"contact-sheet.{number}.jpg" for number in itertools.count(2))
        names = itertools.chain(["contact-sheet.jpg"], numbered_names)
        path = output_path / next(filter(OutputDirectory(output_path).is_replaceable, names))
    directory = path.parent.resolve()
    if directory.is_dir() and data_path.resolve() in directory.parents:
        outputs = OutputDirectory(directory)
        for image_path in list_files(directory, IMAGE_SUFFIXES):
            is_sheet = image_path.name.startswith("contact-sheet.")
            if not is_sheet and not outputs.is_unchanged_output(image_path.name):
                raise CapsightError(
                    f"{path}: it would be among the data set's images; choose another --out"
                )
    return path


def write_sheet(data: PoseData | ActionData, path: Path, problems: Problems) -> bool:
    """Return False, and write nothing, if no sample could be drawn."""
    tiles: list[Image.Image] = []
    tile_count = max(_TILE_COUNT, len(data.classes) if isinstance(data, ActionData) else 0)
    with warnings.catch_warnings(action="ignore", category=DamagedVideoWarning):
        for draw_tile in itertools.islice(_select_tiles(data, problems), tile_count):
            with problems.collect_errors():
                tiles.append(draw_tile())
    if not tiles:
        return False
    write_tiles(tiles, path)
    return True


def write_tiles(tiles: list[Image.Image], path: Path) -> None:
    sheet = tile_images(tiles, TILE_SIZE, _COLUMN_COUNT, _GAP_PIXELS)
    with write_output(path) as temporary_path:
        temporary_path.write_bytes(encode_image(sheet, path.suffix, quality=90))


def _select_tiles(data: PoseData | ActionData, problems: Problems) -> Iterator[_TileDrawer]:
    """Round-robin over the classes, and within each class over the splits."""
    if isinstance(data, PoseData):
        return _interleave_groups(
            [
                [
                    partial(draw_pose_tile, samples, index, data.skeleton, split)
                    for index in _sample_indices(samples)
                ]
                for split, samples in data.splits.items()
            ]
        )
    groups: dict[str, dict[str, list[_TileDrawer]]] = defaultdict(lambda: defaultdict(list))
    for split, samples in data.splits.items():
        subset: Iterator[ActionSample] = map(samples.load, _sample_indices(samples))
        for sample in subset if data.generated else iterate_valid_samples(samples, problems):
            for label in {track.label for track in sample.tracks} or {""}:
                groups[label][split].append(partial(draw_action_tile, sample, label, split))
    by_class = [list(_interleave_groups(list(groups[label].values()))) for label in sorted(groups)]
    return _interleave_groups(by_class)


def _sample_indices(samples: Samples) -> list[int]:
    count = min(_TILE_COUNT, len(samples))
    return np.random.default_rng(0).choice(len(samples), count, replace=False).tolist()


def _interleave_groups(groups: list[list[_TileDrawer]]) -> Iterator[_TileDrawer]:
    return (drawer for row in itertools.zip_longest(*groups) for drawer in row if drawer)
