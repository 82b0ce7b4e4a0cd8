"""Errors in user input. Each message is one line that names the cause."""

import difflib
import errno
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError
    from pydantic_core import ErrorDetails


class CapsightError(Exception):
    """An invalid input, setting or weights file."""


class DamagedVideoWarning(UserWarning):
    """A video is truncated or damaged, and only some of its frames were decoded."""


def is_disk_full(error: Exception) -> bool:
    return getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def format_error(error: Exception) -> str:
    """Format a CapsightError, an OSError or a MemoryError as one line."""
    if isinstance(error, MemoryError):
        return "out of memory"
    cause, file = getattr(error, "strerror", None) or error, getattr(error, "filename", None)
    return f"{file}: {cause}" if file else str(cause)


def create_unknown_name_error(kind: str, name: str, known_names: Iterable[str]) -> CapsightError:
    """Return the error for a `name` not in `known_names`, with the closest match or a list."""
    names = list(known_names)
    matches = difflib.get_close_matches(name, names, n=1)
    hint = f"did you mean {matches[0]!r}?" if matches else f"choose from {', '.join(names)}"
    return CapsightError(f"unknown {kind} {name!r}; {hint}")


def get_first_error(error: ValidationError) -> ErrorDetails:
    """Prefer an unknown key, since a misspelling also causes a missing key."""
    return min(error.errors(), key=lambda details: details["type"] != "extra_forbidden")


def format_validation_error(error: ValidationError) -> str:
    """Format the location and the cause of the first validation error as one line."""
    details = get_first_error(error)
    location = ".".join(str(part) for part in details["loc"])
    cause = "unknown key" if details["type"] == "extra_forbidden" else details["msg"]
    return f"{location}: {cause}" if location else cause
