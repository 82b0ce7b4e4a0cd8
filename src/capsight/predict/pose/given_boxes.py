"""The `boxes` argument of pose prediction, and pose estimation in boxes that it supplies."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from capsight.errors import CapsightError
from capsight.formats.boxes import BoxFinder, read_boxes
from capsight.media.frame import Frame
from capsight.media.sources import Source
from capsight.media.url import find_location
from capsight.predict.pose.estimator import PoseEstimator, Region, create_regions
from capsight.structures.crop import Box
from capsight.structures.poses import PoseFrame

Boxes = str | os.PathLike[str] | Sequence[Box] | np.ndarray | BoxFinder
Finder = Literal["detect", "whole"] | BoxFinder


def get_boxes_path(boxes: str | os.PathLike[str]) -> Path | None:
    """Return the file that a `boxes` option names, or None for "detect" and "whole"."""
    return None if boxes in ("detect", "whole") else Path(boxes)


def resolve_boxes(boxes: Boxes, source: Source) -> Finder:
    """Convert any form of the `boxes` argument to a mode or a function of the frame."""
    if callable(boxes):
        return boxes
    if isinstance(boxes, str | os.PathLike):
        if (path := get_boxes_path(boxes)) is None:
            return "detect" if boxes == "detect" else "whole"
        location = find_location(source)
        return read_boxes(path).create_finder(location if isinstance(location, Path) else None)
    try:
        array = np.asarray(boxes, float)
    except (TypeError, ValueError) as error:
        raise CapsightError(f"boxes is not an array of shape (N, 4): {error}") from error
    if array.shape != (0,) and array.shape[1:] != (4,):
        raise CapsightError(f"boxes has shape {array.shape}, expected (N, 4)")
    boxes_by_id = {person_id: tuple(box) for person_id, box in enumerate(array.tolist(), 1)}
    return lambda frame: boxes_by_id


def estimate_whole_frames(
    estimator: PoseEstimator, frames: Sequence[Frame], flip_test: bool
) -> Iterator[PoseFrame]:
    """Yield one person, with id 1, for each frame."""
    regions = [Region(frame.image, None) for frame in frames]
    people = estimator.estimate_refined_poses(regions, flip_test)
    for frame, person in zip(frames, people, strict=True):
        yield PoseFrame(frame.index, frame.time, (dataclasses.replace(person, id=1),))


def estimate_in_boxes(
    estimator: PoseEstimator, find_boxes: BoxFinder, frames: Sequence[Frame], flip_test: bool
) -> Iterator[PoseFrame]:
    """Yield one person for each box of each frame, with that box and its id."""
    boxes_by_frame = [find_boxes(frame) for frame in frames]
    regions = []
    for frame, boxes in zip(frames, boxes_by_frame, strict=True):
        for box in boxes.values():
            _check_box(box, frame)
        regions += create_regions(frame.image, boxes.values())
    poses = iter(estimator.estimate_poses(regions, flip_test))
    for frame, boxes in zip(frames, boxes_by_frame, strict=True):
        people = (
            dataclasses.replace(next(poses), id=person_id, box=box)
            for person_id, box in boxes.items()
        )
        yield PoseFrame(frame.index, frame.time, tuple(people))


def _check_box(box: Box, frame: Frame) -> None:
    if np.shape(box) != (4,):
        raise CapsightError(
            f"a box of frame {frame.index} has shape {np.shape(box)}, expected (4,)"
        )
    low, high = np.reshape(box, (2, 2)).clip(0, frame.size)
    if not (np.isfinite(box).all() and (low < high).all()):
        raise CapsightError(
            f"the box {list(box)} covers nothing of frame {frame.index}, expected "
            f"[x1, y1, x2, y2] that intersects {frame.size[0]}x{frame.size[1]} pixels"
        )
