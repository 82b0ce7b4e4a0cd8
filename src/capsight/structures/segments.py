"""The output of activity recognition."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

UNKNOWN_LABEL = "unknown"
# The classes of the shipped model, in the order of its outputs.
ACTIVITY_LABELS = (
    *("standing", "walking", "running", "jumping", "sitting_down", "sitting", "standing_up"),
    *("squatting", "bending", "lying", "falling", "waving", UNKNOWN_LABEL),
)


@dataclass(frozen=True)
class Segment:
    """One person's activity from `start` up to, but not including, `end`."""

    person: int
    label: str
    score: float  # the mean probability of the label, from 0 to 1
    start: float  # seconds
    end: float


class LabeledSpan(NamedTuple):
    """Ground truth: what the main person of a video does from `start` to `end`."""

    path: Path
    label: str
    start: float = 0.0  # seconds
    end: float = math.inf
    split: str | None = None  # train, validation or test
    location: str = ""  # the spreadsheet row, for messages

    def format_start_error(self, duration: float) -> str:
        return (
            f"{self.location or self.path}: start is {self.start:g} s, "
            f"but {self.path.name} has only {duration:g} s"
        )
