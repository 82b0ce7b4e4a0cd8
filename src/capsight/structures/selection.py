"""The part of an input that is predicted."""

import dataclasses
import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal

from capsight.errors import CapsightError


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Results keep the frame indices, times and pixel coordinates of the whole input.

    Args:
        start: Omit the frames before this time, in seconds.
        end: Omit the frames at this time and later.
        stride: Take every `stride`-th frame, from the first one at or after `start`.
        region: Look only inside this box (x1, y1, x2, y2), in pixels.
        person: Keep only the person with this id, or the "largest" one.
    """

    start: float = 0.0
    end: float | None = None
    stride: int = 1
    region: tuple[float, float, float, float] | None = None
    person: int | Literal["largest"] | None = None

    def __post_init__(self) -> None:
        start, end, stride, region, person = self.__dict__.values()
        if not (_is_finite(start) and start >= 0):
            raise CapsightError(f"start is {start!r}, expected 0 or more seconds")
        if end is not None and not (_is_finite(end) and end > start):
            raise CapsightError(f"end is {end!r}, expected more seconds than start ({start})")
        if not (isinstance(stride, Integral) and int(stride) >= 1):
            raise CapsightError(f"stride is {stride!r}, expected an integer of 1 or more")
        if not (person is None or isinstance(person, Integral) or str(person) == "largest"):
            raise CapsightError(f"person is {person!r}, expected 'largest' or an integer id")
        # Built-in types, so that equal selections have equal hashes and JSON.
        self.__dict__.update(
            start=float(start),
            end=None if end is None else float(end),
            stride=int(stride),
            region=None if region is None else _parse_region(region),
            person=int(person) if isinstance(person, Integral) else person,
        )

    def drop_time_range(self) -> Selection:
        """Return the selection that remains for frames that are already selected by time."""
        return dataclasses.replace(self, start=0.0, end=None, stride=1)


def _is_finite(value: Any) -> bool:
    return isinstance(value, Real) and -math.inf < float(value) < math.inf


def _parse_region(region: Any) -> tuple[float, ...]:
    values = tuple(region) if hasattr(region, "__iter__") else ()
    is_box = len(values) == 4 and all(map(_is_finite, values))
    if not (is_box and values[0] < values[2] and values[1] < values[3]):
        raise CapsightError(
            f"region is {region!r}, expected (x1, y1, x2, y2) with x1 < x2 and y1 < y2"
        )
    return tuple(map(float, values))


SELECT_ALL = Selection()
