"""Data set diagnostics. Readers record each problem and continue, so that all are reported."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from capsight.errors import CapsightError


class Problem(NamedTuple):
    # An error would give wrong results, a warning would not, and a missing item is skipped.
    kind: Literal["error", "warning", "missing"]
    message: str  # starts with the file and the location in it


@dataclass
class Problems:
    items: list[Problem] = field(default_factory=list)

    def add_error(self, message: str) -> None:
        self.items.append(Problem("error", message))

    def add_warning(self, message: str) -> None:
        self.items.append(Problem("warning", message))

    def add_missing(
        self, directory: Path, kind: str, missing_names: Sequence[str], total_count: int
    ) -> None:
        """Record missing items: a warning for a partial set, an error if all are missing."""
        if missing_names and len(missing_names) == total_count:
            cause = f"none of the {total_count} labelled {kind} was found"
            self.add_error(f"{directory}: {cause}; the first is {missing_names[0]}")
        elif missing_names:
            count = f"found {total_count - len(missing_names)} of {total_count} {kind}"
            self.add_warning(f"{directory}: {count}; missing {_summarize_messages(missing_names)}")
        self.items += [Problem("missing", f"{directory}: {name}") for name in missing_names]

    @contextmanager
    def collect_errors(self) -> Iterator[None]:
        """Record a CapsightError raised in the block, and suppress it."""
        try:
            yield
        except CapsightError as error:
            self.add_error(str(error))

    def get_messages(self, kind: str) -> list[str]:
        return list(dict.fromkeys(item.message for item in self.items if item.kind == kind))

    def raise_errors(self) -> None:
        """Raise CapsightError for the first error; without errors, emit the first warning."""
        if errors := self.get_messages("error"):
            raise CapsightError(_summarize_messages(errors))
        if warning_messages := self.get_messages("warning"):
            warnings.warn(_summarize_messages(warning_messages), stacklevel=3)


@contextmanager
def translate_parse_errors(location: str | Path, expected: str) -> Iterator[None]:
    """Convert the exceptions of parsing malformed content at `location` to CapsightError."""
    try:
        yield
    except KeyError as error:
        raise CapsightError(f"{location}: not {expected}: it lacks {error}") from error
    except (TypeError, ValueError, IndexError, AttributeError, OverflowError) as error:
        raise CapsightError(f"{location}: not {expected}: {error}") from error


def _summarize_messages(messages: Sequence[str]) -> str:
    more = f" (and {len(messages) - 1} more; `capsight inspect` lists them)"
    return messages[0] + (more if len(messages) > 1 else "")
