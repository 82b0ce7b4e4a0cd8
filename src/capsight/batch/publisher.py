"""The final names of each input's outputs.

The files of one input form a group: they share a stem, and differ by suffix. The stem is the
input's name, or `<name>.2`, `<name>.3` and so on if that would replace a protected file.
"""

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from unicodedata import normalize

from capsight.files.outputs import OutputDirectory
from capsight.formats.result_json import ResultKey, read_result_key
from capsight.results.file_formats import (
    ACTION_FORMATS,
    PERSON_FORMATS,
    PERSON_SUFFIX_PATTERN,
    POSE_FORMATS,
)

# Every suffix of a group, except those of the per-person files.
SUFFIXES = frozenset({
    *(each.suffix for each in POSE_FORMATS.values()),
    *(each.suffix for each in ACTION_FORMATS.values()),
    *(f".{kind}.{extension}" for kind in ("overlay", "heatmaps") for extension in ("jpg", "mp4")),
    ".recording.mp4",
}) - {f".{name}" for name in PERSON_FORMATS}  # fmt: skip
_PERSON_FILE_NAME = re.compile(rf"(.+)({PERSON_SUFFIX_PATTERN})", re.DOTALL)


@dataclass(frozen=True)
class Publication:
    result_path: Path
    notes: list[str]  # what happened to existing files, for the user
    digests: dict[str, str]  # the SHA-256 of each new file, by name


class Publisher:
    """Moves the groups of one run into `directory`. No output replaces one of `inputs`."""

    def __init__(self, directory: OutputDirectory, inputs: Iterable[Path] = ()) -> None:
        self._directory = directory
        real_directory = fold_name(os.path.realpath(directory.path))
        input_paths = (os.path.split(fold_name(os.path.realpath(path))) for path in inputs)
        # The folded names of inputs, and of the groups that this run has published.
        self._reserved = {name for parent, name in input_paths if parent == real_directory}
        # Each name's numbered stems are scanned once per run, which keeps the time linear.
        self._numbers: dict[str, Iterator[int]] = defaultdict(lambda: itertools.count(2))
        self._numbered_stems: dict[tuple[str, ResultKey | None], list[str]] = defaultdict(list)
        self._inodes: dict[str, int] = {}
        self._person_suffixes: dict[str, set[str]] | None = None

    def publish_outputs(self, staging: Path, name: str) -> Publication:
        """Move the files `<name>.*` of `staging`, which include `<name>.json`."""
        files = {path.name.removeprefix(name): path for path in staging.iterdir()}
        key = read_result_key(files[".json"])
        with self._directory.lock():
            stem, notes = self._choose_stem(name, key, files)
            digests = self._move_group(files, stem)
            self.reserve_stem(stem)
            for suffix in sorted(self._list_suffixes(stem) - files.keys()):
                notes.append(f"{stem}{suffix} is not from this run, and was left as it is")
        return Publication(self._directory.path / f"{stem}.json", notes, digests)

    def reserve_stem(self, stem: str) -> None:
        """Keep later groups of this run from replacing or renaming the group at `stem`."""
        self._reserved |= {fold_name(stem + suffix) for suffix in SUFFIXES}

    def _choose_stem(
        self, name: str, key: ResultKey | None, files: Mapping[str, Path]
    ) -> tuple[str, list[str]]:
        if self._is_reserved(name):
            return self._find_numbered_stem(name, key, files), []
        existing = {suffix: self._get_path(name + suffix) for suffix in self._list_suffixes(name)}
        existing_key = read_result_key(self._get_path(f"{name}.json"))
        is_same_result = existing_key == key
        if existing_key is None or is_same_result:
            protected = self._list_conflicts(name, files)
        else:  # another result is renamed only as a whole
            protected = [path.name for path in existing.values() if not self._is_output(path)]
        if protected:
            note = f"kept {', '.join(sorted(protected))} (edited, or not recorded as an output)"
            return self._find_numbered_stem(name, key, files), [note]
        outputs = (
            {} if is_same_result else {s: p for s, p in existing.items() if self._is_output(p)}
        )
        if not outputs:
            return name, []
        backup_stem = self._find_numbered_stem(name, existing_key, outputs)
        self._move_group(outputs, backup_stem)
        self._numbered_stems[name, existing_key].append(backup_stem)
        for path in outputs.values():
            self._directory.remove_output(path.name)  # its record
        return name, [f"kept what was there as {backup_stem}.*"]

    def _find_numbered_stem(
        self, name: str, key: ResultKey | None, files: Mapping[str, Path]
    ) -> str:
        """A stem that is unused, or that holds a replaceable result with the same key."""
        known_stems = self._numbered_stems.pop((name, key), [])
        for stem in itertools.chain(known_stems, (f"{name}.{n}" for n in self._numbers[name])):
            if self._is_reserved(stem):
                continue
            if not self._list_suffixes(stem):
                return stem
            existing_key = read_result_key(self._get_path(f"{stem}.json"))
            if existing_key != key:
                self._numbered_stems[name, existing_key].append(stem)
            elif not self._list_conflicts(stem, files):
                return stem
        raise AssertionError("the sequence of numbers is infinite")

    def _move_group(self, files: Mapping[str, Path], stem: str) -> dict[str, str]:
        """Replace the group at `stem`, including its outputs in formats that `files` lacks."""
        stale_suffixes = self._list_suffixes(stem) - files.keys()
        digests = self._directory.move_files(
            {stem + suffix: path for suffix, path in files.items()}
        )
        for suffix in stale_suffixes:
            self._directory.remove_output(stem + suffix)
        assert self._person_suffixes is not None
        self._person_suffixes[fold_name(stem)] |= files.keys() - SUFFIXES
        self._inodes[fold_name(f"{stem}.json")] = self._get_inode(f"{stem}.json")
        return digests

    def _list_conflicts(self, stem: str, files: Mapping[str, Path]) -> list[str]:
        return [
            stem + suffix
            for suffix, path in files.items()
            if not self._directory.is_replaceable(stem + suffix, path)
        ]

    def _list_suffixes(self, stem: str) -> set[str]:
        """The suffixes of the existing files of a group."""
        # Only a listing finds per-person files. It is repeated if another run wrote the group.
        inode = self._get_inode(f"{stem}.json")
        if self._person_suffixes is None or inode not in (
            0,
            self._inodes.get(fold_name(f"{stem}.json")),
        ):
            self._person_suffixes = defaultdict(set)
            for name in os.listdir(self._directory.path):  # noqa: PTH208
                if match := _PERSON_FILE_NAME.fullmatch(name):
                    self._person_suffixes[fold_name(match[1])].add(match[2])
                elif name.endswith(".json"):
                    self._inodes[fold_name(name)] = self._get_inode(name)
        suffixes = SUFFIXES | self._person_suffixes.get(fold_name(stem), set())
        return {suffix for suffix in suffixes if self._directory.exists(stem + suffix)}

    def _get_inode(self, name: str) -> int:
        return self._get_path(name).lstat().st_ino if self._directory.exists(name) else 0

    def _get_path(self, name: str) -> Path:
        return self._directory.path / name

    def _is_output(self, path: Path) -> bool:
        return self._directory.is_unchanged_output(path.name)

    def _is_reserved(self, stem: str) -> bool:
        return any(fold_name(stem + suffix) in self._reserved for suffix in SUFFIXES)


def fold_name(name: str) -> str:
    """Equal for names that some file systems treat as one."""
    return normalize("NFC", name).casefold()
