"""Outputs that replace only Capsight's own unchanged files.

The SHA-256 of each output is recorded in the hidden subdirectory `.capsight`. Any other file is
protected: one without a record, one whose hash differs, a symbolic link and a directory.
"""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from capsight.errors import CapsightError, format_error
from capsight.files.atomic import write_file
from capsight.files.hashing import hash_file
from capsight.files.staging import open_staging_directory, remove_partial_files

RECORD_DIRECTORY = ".capsight"


class OutputDirectory:
    """A directory and its records. Every `name` is a file name in that directory."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def exists(self, name: str) -> bool:
        """True for a dangling symbolic link too."""
        return os.path.lexists(self.path / name)

    def is_unchanged_output(self, name: str) -> bool:
        """Whether Capsight wrote this file and its content is still the same."""
        digests = self._read_record(name)
        return bool(digests) and self._hash_regular_file(name) in digests

    def is_replaceable(self, name: str, replacement: Path | None = None) -> bool:
        """Whether the file is absent, an unchanged output, or identical to `replacement`."""
        if not self.exists(name) or self.is_unchanged_output(name):
            return True
        return replacement is not None and self._hash_regular_file(name) == hash_file(replacement)

    def check_replaceable(self, name: str, replacement: Path | None = None) -> None:
        """Raise CapsightError unless `is_replaceable`."""
        if not self.is_replaceable(name, replacement):
            cause = (
                "it has changed since Capsight wrote it"
                if self._read_record(name)
                else "Capsight has no record of writing it"
            )
            raise CapsightError(
                f"{self.path / name}: refusing to replace this file, because {cause}; "
                "move it or choose another output path"
            )

    @contextmanager
    def stage(self) -> Iterator[Path]:
        """Create the directory, and yield a temporary subdirectory to write new files into."""
        self.path.mkdir(parents=True, exist_ok=True)
        with open_staging_directory(self.path) as staging:
            yield staging

    def lock(self) -> FileLock:
        """Excludes other processes between a check and `move_files`. It is not reentrant."""
        return FileLock(self.path / RECORD_DIRECTORY / "lock")

    def move_files(self, sources: Mapping[str, Path]) -> dict[str, str]:
        """Move each path to its name with no ownership check. Record and return the hashes."""
        digests = {name: hash_file(source) for name, source in sources.items()}
        # Both versions are recorded during the move, so that a kill leaves a valid record.
        for name, digest in digests.items():
            self._write_record(name, {*self._read_record(name), digest})
        for name, source in sources.items():
            source.replace(self.path / name)
        for name, digest in digests.items():
            if self._read_record(name) != [digest]:
                self._write_record(name, [digest])
        return digests

    def commit(self, staging: Path, overwrite: bool = False) -> list[Path]:
        """Move all files of `staging` into the directory, or none if one is not replaceable."""
        sources = {path.name: path for path in sorted(staging.iterdir())}
        with self.lock():
            if not overwrite:
                for name, source in sources.items():
                    self.check_replaceable(name, source)
            self.move_files(sources)
        return [self.path / name for name in sources]

    def record(self, name: str) -> None:
        """Record the current content of a file that Capsight wrote in place."""
        self._write_record(name, [hash_file(self.path / name)])

    def remove_output(self, name: str) -> None:
        """Delete a file and its record, unless the file is protected."""
        if self.is_replaceable(name):
            (self.path / name).unlink(missing_ok=True)
            self._get_record_path(name).unlink(missing_ok=True)

    def _hash_regular_file(self, name: str) -> str | None:
        path = self.path / name
        try:
            return hash_file(path) if path.is_file(follow_symlinks=False) else None
        except PermissionError:
            return None

    def _get_record_path(self, name: str) -> Path:
        return self.path / RECORD_DIRECTORY / hashlib.sha256(os.fsencode(name)).hexdigest()[:32]

    def _read_record(self, name: str) -> list[str]:
        try:
            return self._get_record_path(name).read_text("ascii", errors="replace").split()
        except OSError:
            return []

    def _write_record(self, name: str, digests: Iterable[str]) -> None:
        path = self._get_record_path(name)
        path.parent.mkdir(exist_ok=True)
        write_file(path, "\n".join(digests).encode("ascii", errors="replace"))


@contextmanager
def write_outputs(directory: Path) -> Iterator[Path]:
    """Yield a staging directory, whose files move into `directory` together on success.

    Raises:
        CapsightError: One of them would replace a protected file. None is moved.
    """
    remove_partial_files(directory)
    outputs = OutputDirectory(directory)
    with outputs.stage() as staging:
        yield staging
        outputs.commit(staging)


@contextmanager
def write_output(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the name of `path`, as `write_outputs` does for many files."""
    with write_outputs(path.parent) as staging:
        yield staging / path.name


def check_output(path: Path) -> None:
    """Raise CapsightError if `path` is protected. Call it before long work, to fail early."""
    OutputDirectory(path.parent).check_replaceable(path.name)


@contextmanager
def report_os_errors() -> Iterator[None]:
    """Raise CapsightError in place of OSError, as the public API promises."""
    try:
        yield
    except BrokenPipeError:  # of the caller's stream
        raise
    except OSError as error:
        raise CapsightError(format_error(error)) from error
