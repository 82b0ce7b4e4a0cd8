"""Negatives: videos and photos that show none of a model's classes, or only a few."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from capsight.errors import CapsightError, create_unknown_name_error
from capsight.media.frame import Frame
from capsight.media.sources import read_frames
from capsight.train.action_calibration.clips import (
    animate_image,
    generate_test_pattern,
    limit_duration,
)
from capsight.weights.card import ActionCard

NO_ACTION_NAME = "none"
_MAX_SECONDS = 6.0


class Negative(NamedTuple):
    name: str
    possible_classes: Sequence[str]  # of any actor in it, which can include NO_ACTION_NAME
    frames: Iterable[Frame]


def read_negatives(directory: Path, card: ActionCard) -> Iterator[Negative]:
    """Yield the files of each subdirectory, whose name lists their possible classes.

    `none` is no action, and `none+walk+sit` leaves it open which of the three applies.
    """
    if not (paths := sorted(directory.glob("*/*"))):
        raise CapsightError(f"{directory}: expected files in subdirectories such as none/")
    for path in paths:
        for name in (classes := path.parent.name.split("+")):
            if name not in (known_names := (*card.classes, NO_ACTION_NAME)):
                raise create_unknown_name_error("class", name, known_names)
        frames = list(limit_duration(read_frames(path), _MAX_SECONDS))
        if len(frames) == 1:
            rng = np.random.default_rng(zlib.crc32(path.name.encode()))
            frames = animate_image(frames[0].image, card.preprocessing, rng)
        yield Negative(path.name, classes, frames)


def generate_pattern_negatives(count: int, card: ActionCard) -> Iterator[Negative]:
    for seed in range(count):
        rng = np.random.default_rng(seed)
        frames = animate_image(generate_test_pattern(rng), card.preprocessing, rng)
        yield Negative(f"pattern {seed}", [NO_ACTION_NAME], frames)
