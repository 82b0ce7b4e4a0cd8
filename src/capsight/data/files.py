"""File lookup below a data directory, independent of letter case and Unicode normalization."""

import functools
import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from pathlib import Path

from capsight.data.samples import Split
from capsight.data.splits import infer_split
from capsight.errors import CapsightError
from capsight.formats.labels import casefold_name, split_path
from capsight.media.sources import IMAGE_SUFFIXES, VIDEO_SUFFIXES

MAX_DEPTH = 4


def resolve_child(directory: Path, *names: str) -> Path:
    """Join `names` to `directory`, using the spelling on disk for each part that exists."""
    for name in names:
        exact_path = directory / name
        if directory.is_dir() and not exact_path.exists():
            name = _index_entries(directory, directory.stat().st_mtime_ns).get(
                casefold_name(name), name
            )
        directory /= name
    return directory


@functools.lru_cache(8)
def _index_entries(directory: Path, mtime_ns: int) -> dict[str, str]:
    """Map case-folded names to entries. Cached, since every layout check needs it."""
    return {casefold_name(name): name for name in sorted(os.listdir(directory), reverse=True)}  # noqa: PTH208


def walk_directories(directory: Path, depth: int = MAX_DEPTH) -> Iterator[tuple[Path, list[str]]]:
    """Yield (directory, file names) down to `depth` levels, without hidden entries."""
    if not os.access(directory, os.R_OK | os.X_OK) or not directory.is_dir():
        return
    with os.scandir(directory) as listing:
        entries = sorted((entry.name, entry.is_dir()) for entry in listing)
    visible = [entry for entry in entries if not entry[0].startswith((".", "__MACOSX"))]
    yield directory, [name for name, is_directory in visible if not is_directory]
    for name, is_directory in visible:
        if is_directory and depth:
            yield from walk_directories(directory / name, depth - 1)


def find_files(directory: Path, *suffixes: str, depth: int = MAX_DEPTH) -> Iterator[Path]:
    for parent, names in walk_directories(directory, depth):
        yield from (parent / name for name in names if name.lower().endswith(suffixes))


def find_videos(directory: Path) -> list[Path]:
    """Return the frame directories, followed by the video files."""
    directories, files = [], []
    for parent, names in walk_directories(directory):
        if parent != directory and any(name.lower().endswith((*IMAGE_SUFFIXES,)) for name in names):
            directories.append(parent)
        files += [parent / name for name in names if name.lower().endswith((*VIDEO_SUFFIXES,))]
    return directories + files


def get_media_stem(name: str) -> str:
    """Return the case-folded `name` without an image or video suffix."""
    stem, dot, suffix = casefold_name(name).rpartition(".")
    is_media_suffix = dot + suffix in IMAGE_SUFFIXES or dot + suffix in VIDEO_SUFFIXES
    return stem if is_media_suffix else casefold_name(name)


class MediaIndex:
    """Finds the media file that a label file names, anywhere below `root`."""

    def __init__(self, root: Path, paths: list[Path]) -> None:
        self.root = root
        self.by_stem: dict[str, list[Path]] = defaultdict(list)
        for path in paths:
            self.by_stem[get_media_stem(path.name)].append(path)
        self._candidates: dict[str, _Candidates] = {}

    def find_path(self, name: str, label_path: Path, split: Split | None) -> Path | None:
        """Return the file with the stem of `name`, or None.

        Files with equal stems are ranked by the directories in `name`, the common prefix with
        `label_path`, `split`, the suffix, and last a file before a directory. A tie is an error.
        """
        *directories, file_name = split_path(name) or ("",)
        stem = get_media_stem(file_name)
        if len(paths := self.by_stem.get(stem, [])) < 2:
            return next(iter(paths), None)
        candidates = (
            self._candidates.setdefault(stem, _Candidates(paths))
            .select_by_prefix("directories", _get_directories, directories[::-1])
            .select_by_prefix("prefix", lambda path: path.parts, label_path.parts)
            .select_by_prefix("split", lambda path: [infer_split(path, self.root)], [split])
            .select_by_prefix("name", lambda path: [casefold_name(path.name)], [file_name])
            .select_by_prefix("is_file", lambda path: [path.is_file()], [True])
        )
        if len(candidates.paths) > 1:
            first, second = candidates.paths[:2]
            raise CapsightError(f"{label_path}: {name} could be {first} or {second}; keep only one")
        return candidates.paths[0]


class _Candidates:
    """A lazily built trie of paths, so that a lookup does not scan all paths with one stem."""

    def __init__(self, paths: list[Path]) -> None:
        self.paths = paths
        self._children: dict[tuple[str, int], dict[Hashable, _Candidates]] = {}

    def select_by_prefix(
        self, key_name: str, get_key: Callable[[Path], Sequence[Hashable]], key: Sequence[Hashable]
    ) -> _Candidates:
        """Return the paths whose `get_key` has the longest common prefix with `key`."""
        node = self
        for depth, part in enumerate(key):
            if len(node.paths) == 1:
                break
            if (key_name, depth) not in node._children:
                groups = defaultdict(list)
                for path in node.paths:
                    if depth < len(path_key := get_key(path)):
                        groups[path_key[depth]].append(path)
                node._children[key_name, depth] = {
                    value: _Candidates(paths) for value, paths in groups.items()
                }
            if not (match := node._children[key_name, depth].get(part)):
                break
            node = match
        return node


def _get_directories(path: Path) -> tuple[str, ...]:
    """Return the case-folded parent directories, innermost first."""
    return split_path(str(path))[-2::-1]
