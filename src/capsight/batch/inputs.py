"""Expansion of directory arguments into inputs."""

import os
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from capsight.batch.publisher import SUFFIXES
from capsight.errors import CapsightError
from capsight.files.outputs import OutputDirectory
from capsight.media.sources import (
    IMAGE_SUFFIXES,
    VIDEO_SUFFIXES,
    is_media_file,
    is_still,
    list_files,
)
from capsight.media.url import Url
from capsight.results.file_formats import PERSON_SUFFIX_PATTERN

_OUTPUT_SUFFIX = re.compile(f"({'|'.join([*map(re.escape, SUFFIXES), PERSON_SUFFIX_PATTERN])})$")
_MEDIA_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES
_MAX_REPORTED_NAMES = 20
_SUBDIRECTORIES = "subdirectories (see --recursive)"


class Input(NamedTuple):
    source: Path | Url
    subdirectory: Path = Path()  # of the output directory


def find_inputs(
    locations: Sequence[Path | Url],
    *,
    sequence: bool = False,
    include_videos: bool = False,
    recursive: bool = False,
    output_directory: Path | None = None,
) -> list[Input]:
    """Replace each directory by its media files, and warn of the entries that are skipped.

    Args:
        locations: Files, directories, URLs and cameras. A directory that has no media or cannot
            be read stays in the list, so that it is reported as a failed input.
        sequence: Treat a directory's images as the frames of one input, the directory itself.
        include_videos: With `sequence`, also take a directory's videos as inputs.
        recursive: Also read subdirectories, each once, whatever links lead to it.
        output_directory: It is not read as a subdirectory.
    """
    inputs: dict[Path | Url, Input] = {}
    given = set(locations)
    visited = {os.path.realpath(output_directory)} if output_directory else set()

    def walk_directory(directory: Path, subdirectory: Path) -> Iterator[Input]:
        visited.add(os.path.realpath(directory))
        try:
            selected, skipped = _scan_directory(directory, sequence, include_videos)
        except OSError:
            yield Input(directory, subdirectory.parent)
            return
        children = skipped.pop(_SUBDIRECTORIES, []) if recursive else []
        for reason, entries in skipped.items():
            if names := [entry.name for entry in entries if entry not in given]:
                warnings.warn(f"{directory}: skipped {reason}: {format_names(names)}", stacklevel=2)
        for path in selected:
            yield Input(path, subdirectory.parent if path == directory else subdirectory)
        # Links come last, so that a directory is mirrored under its own name.
        for child in sorted(children, key=Path.is_symlink):
            if os.path.realpath(child) not in visited:
                yield from walk_directory(child, subdirectory / child.name)

    for location in dict.fromkeys(locations):
        is_directory = isinstance(location, Path) and location.is_dir()
        found = list(walk_directory(Path(str(location)), Path())) if is_directory else []
        for each in found or [Input(location)]:
            inputs.setdefault(each.source, each)
    return list(inputs.values())


def check_frame_directory(directory: Path) -> None:
    """Raise CapsightError if an earlier run's overlay would be read as a frame."""
    names = {entry.name for entry in directory.iterdir()}
    for file in list_files(directory, IMAGE_SUFFIXES):
        if _is_named_as_output(file.name, names):
            raise CapsightError(
                f"{directory}: {file.name} is an output, and would be read as a frame; "
                "move the outputs to another directory"
            )


def _scan_directory(
    directory: Path, sequence: bool, include_videos: bool
) -> tuple[list[Path], dict[str, list[Path]]]:
    """The inputs in a directory, and its skipped entries by reason."""
    entries = sorted(directory.iterdir())
    names = {entry.name for entry in entries}
    selected, skipped = set(), defaultdict(list)
    for entry in entries:
        suffix = entry.suffix.lower()
        if entry.name.startswith("."):
            # "._" files hold macOS metadata.
            if suffix in _MEDIA_SUFFIXES and not entry.name.startswith("._"):
                skipped["hidden files"].append(entry)
        elif entry.is_dir():
            skipped[_SUBDIRECTORIES].append(entry)
        elif sequence and suffix in IMAGE_SUFFIXES and not _is_named_as_output(entry.name, names):
            selected.add(directory)
        elif _is_named_as_output(entry.name, names):
            if not OutputDirectory(directory).is_unchanged_output(entry.name):
                skipped["files named as outputs of another input"].append(entry)
        elif suffix not in _MEDIA_SUFFIXES and not is_media_file(entry):
            skipped["files that are not images or videos"].append(entry)
        elif sequence and (
            not include_videos or (suffix not in VIDEO_SUFFIXES and is_still(entry))
        ):
            skipped["files that are not frames of the sequence"].append(entry)
        else:
            selected.add(entry)
    suffixes = frozenset(entry.suffix.lower() for entry in selected)
    ordered = [*list_files(directory, suffixes), directory]
    return [path for path in ordered if path in selected], skipped


def _is_named_as_output(name: str, sibling_names: set[str]) -> bool:
    """Whether `name` is `<sibling>[.<number>]<output suffix>`."""
    stem, match_count = _OUTPUT_SUFFIX.subn("", name)
    return match_count > 0 and not sibling_names.isdisjoint((stem, re.sub(r"\.\d+$", "", stem)))


def format_names(names: list[str]) -> str:
    """A comma-separated list of bounded length."""
    omitted_count = len(names) - _MAX_REPORTED_NAMES
    text = ", ".join(names[:_MAX_REPORTED_NAMES])
    return f"{text} and {omitted_count} more" if omitted_count > 0 else text
