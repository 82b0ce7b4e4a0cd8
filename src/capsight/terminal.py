"""Progress and messages, on standard error."""

import functools
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

# A URL may be given where a path is expected, and `Path` collapses its two slashes.
_URL_PASSWORD = re.compile(r"\b((?:https?|rtsps?):[/\\]{1,2})[^\s/:@]*:\S*@", re.IGNORECASE)


def print_message(message: str) -> None:
    """Print one line. Control characters, which file names may contain, are escaped."""
    line = "".join(c if c.isprintable() else repr(c)[1:-1] for c in hide_passwords(message))
    print(line, file=sys.stderr, flush=True)


def hide_passwords(text: str) -> str:
    return _URL_PASSWORD.sub(r"\1", text)


@contextmanager
def show_progress(label: str, total: int | None) -> Iterator[Callable[[], None]]:
    """Yield a function that advances a transient bar, which only a terminal shows."""
    if not sys.stderr.isatty():  # rich is slow to import
        yield lambda: None
        return
    with create_progress_bar() as progress:
        yield functools.partial(progress.advance, progress.add_task(label, total=total))


def create_progress_bar() -> Progress:
    """Return a transient progress bar, which is disabled unless stderr is a terminal."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )
