"""Hidden directories for incomplete outputs, and their removal after a killed run."""

import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from capsight.errors import is_disk_full

_STAGING_NAME = re.compile(r"(\.capsight-[0-9a-f]{16})\.(partial|lock)")
_ATOMIC_WRITE_NAME = re.compile(r"\.(\d{1,7})--?[0-9a-f]{8,16}\.partial(\.\w+)?")


@contextmanager
def open_staging_directory(directory: Path) -> Iterator[Path]:
    """Yield an empty hidden subdirectory of `directory`, which is deleted on exit.

    A lock marks it as in use. The operating system releases the lock if the process is killed.
    """
    staging = directory / f".capsight-{secrets.token_hex(8)}.partial"
    try:
        with _lock_staging_directory(staging, timeout=-1):
            staging.mkdir()
            yield staging
    except OSError as error:  # report the final path, not the temporary one
        if staging.stem in str(error.filename):
            path = Path(error.filename)
            final_path = directory / path.name if path.parent.name == staging.name else directory
            raise OSError(error.errno, error.strerror, str(final_path)) from error
        if is_disk_full(error) and not error.filename:
            raise OSError(error.errno, error.strerror, str(directory)) from error
        raise


def remove_partial_files(directory: Path) -> None:
    """Delete the temporary files of killed runs from `directory`. Live runs keep theirs."""
    for name in os.listdir(directory) if directory.is_dir() else ():  # noqa: PTH208
        # A live run's lock raises TimeoutError, and another user's file PermissionError.
        with suppress(OSError):
            if match := _STAGING_NAME.fullmatch(name):
                with _lock_staging_directory(directory / f"{match[1]}.partial", timeout=0):
                    pass
            elif (match := _ATOMIC_WRITE_NAME.fullmatch(name)) and _has_exited(int(match[1])):
                (directory / name).unlink()


@contextmanager
def _lock_staging_directory(staging: Path, timeout: float) -> Iterator[None]:
    """Hold the lock of `staging`, and delete both the directory and the lock file on exit."""
    lock_path = staging.with_suffix(".lock")
    lock = FileLock(lock_path)
    lock.acquire(timeout)
    try:
        yield
    finally:
        shutil.rmtree(staging, ignore_errors=True)
        lock.release()
        lock_path.unlink(missing_ok=True)


def _has_exited(process_id: int) -> bool:
    if os.name != "posix":  # signal 0 is Ctrl-C on Windows
        return False
    try:
        os.kill(process_id, 0)
    except ProcessLookupError:
        return True
    return False
