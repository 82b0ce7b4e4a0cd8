"""Times as people type them."""

import datetime
import math
import re

_TIME = re.compile(
    r"(?:(?:(\d+):)?(\d+):)?(\d+(?:[.,]\d*)?|[.,]\d+)\s*(?:s|secs?|seconds?)?", re.ASCII
)


def parse_time(text: str) -> float:
    """Return the seconds in `83.5`, `83,5 s`, `1:23.5` or `0:01:23.5`. Raises ValueError."""
    if not (match := _TIME.fullmatch(text.strip().lower())):
        raise ValueError(f"is {text!r}, expected seconds (83.5), m:ss (1:23.5) or h:mm:ss")
    hours, minutes, seconds = (float((part or "0").replace(",", ".")) for part in match.groups())
    if (match[2] and seconds >= 60) or (match[1] and minutes >= 60):
        raise ValueError(f"is {text!r}, expected a value below 60 after each colon")
    if not math.isfinite(total := 3600 * hours + 60 * minutes + seconds):
        raise ValueError(f"is {text!r}, expected a finite time")
    return total


def convert_time_cell(value: datetime.time | datetime.timedelta, number_format: str) -> float:
    """Return the seconds in a spreadsheet's time cell.

    A spreadsheet stores a typed `1:23` as 1 h 23 min, in a format without seconds. It means m:ss.
    """
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date.min, value) - datetime.datetime.min
    has_seconds = "s" in re.sub(r"\[\$.*?\]", "", number_format.lower())
    return value.total_seconds() / (1 if has_seconds else 60)
