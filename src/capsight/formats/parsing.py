"""Error reporting for the readers of result files."""

import csv
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import ValidationError

from capsight.errors import CapsightError, format_validation_error
from capsight.files.outputs import report_os_errors


@contextmanager
def report_parse_errors(path: Path, format_name: str) -> Iterator[None]:
    """Raise CapsightError, naming `path`, for malformed content or a failed read."""
    try:
        with report_os_errors():
            yield
    except (ValueError, KeyError, OverflowError, SyntaxError, csv.Error) as error:
        raise CapsightError(f"{path}: not a valid {format_name}: {_format_cause(error)}") from error


@contextmanager
def locate_errors(location: str) -> Iterator[None]:
    """Prefix the message of a ValueError with a key path or a line number."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{location}: {_format_cause(error)}") from error


def _format_cause(error: Exception) -> str:
    if isinstance(error, ValidationError):
        return format_validation_error(error)
    return f"{error} is missing" if isinstance(error, KeyError) else str(error)
