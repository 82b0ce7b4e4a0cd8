"""The `capsight` command, and the only code that configures the process.

Each subcommand imports its dependencies when it runs, so that `--help` is fast.
"""

import atexit
import functools
import gc
import io
import signal
import sys
import warnings
from collections.abc import Callable
from typing import Any, NoReturn

from cyclopts import App, CycloptsError, Parameter

from capsight.cli.convert import convert
from capsight.cli.evaluate import evaluate
from capsight.cli.experiment import experiment
from capsight.cli.explain import explain
from capsight.cli.export import export
from capsight.cli.inspect import inspect
from capsight.cli.predict import action, analyze, demo, pose
from capsight.cli.train import train
from capsight.errors import CapsightError, format_error
from capsight.terminal import hide_passwords, print_message

_SUBCOMMANDS: list[Callable[..., object]] = [
    demo,
    pose,
    analyze,
    action,
    convert,
    train,
    evaluate,
    inspect,
    explain,
    experiment,
    export,
]


def _add_process_setup[**P, T](subcommand: Callable[P, T]) -> Callable[P, T]:
    @functools.wraps(subcommand)
    def run_subcommand(*args: P.args, **kwargs: P.kwargs) -> T:
        from capsight.allocator import keep_freed_memory
        from capsight.media.images import set_pillow_pixel_limit

        keep_freed_memory()
        set_pillow_pixel_limit()
        return subcommand(*args, **kwargs)

    return run_subcommand


def _format_usage_error(error: CycloptsError) -> object:
    """The default panel, without the password of a URL among the arguments."""
    from cyclopts import CycloptsPanel

    return CycloptsPanel(hide_passwords(str(error)))


app = App(
    name="capsight",
    help="Action detection and 2D and 3D pose estimation with capsule networks.",
    default_parameter=Parameter(negative_iterable=()),
    suppress_keyboard_interrupt=False,
    error_formatter=_format_usage_error,
)
for _index, _subcommand in enumerate(_SUBCOMMANDS):
    app.command(_add_process_setup(_subcommand), sort_key=_index)


def run_command() -> None:
    """The entry point: `main`, with garbage collection tuned for a dedicated process."""
    # Imports and label files create millions of long-lived objects, which each collection scans.
    gc.set_threshold(100_000)
    atexit.register(_skip_final_collection)
    main()


def main(arguments: list[str] | None = None) -> None:
    """Run a subcommand and exit. A user error is reported in one line, with no traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # the locale may not encode every class name
        sys.stdout.reconfigure(errors="backslashreplace")
    # SIGTERM raises KeyboardInterrupt, so that partial files are removed.
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        warnings.showwarning = _show_warning
        warnings.filterwarnings("ignore", "Image size")  # Pillow's; a CapsightError follows it
        try:
            try:
                app(arguments)
            finally:
                signal.signal(signal.SIGTERM, previous_handler)
                sys.stdout.flush()
        except KeyboardInterrupt:
            _exit_with_error("interrupted; finished results are kept", 128 + signal.SIGINT)
        except BrokenPipeError:  # the reader, such as `head`, has exited
            sys.stdout = None
            sys.exit(1)
        except (CapsightError, OSError, MemoryError) as error:
            _exit_with_error(format_error(error))


def _skip_final_collection() -> None:
    if "triton" not in sys.modules:  # its bindings report uncollected objects as leaks
        gc.freeze()


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print_message(f"warning: {message}")


def _exit_with_error(message: str, status: int = 1) -> NoReturn:
    print_message(f"error: {message}")
    sys.exit(status)
