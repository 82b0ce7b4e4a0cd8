"""A fingerprint of a run's input data, independent of where the data is stored.

It lists the label and media files, so that a file added later (such as a prediction written
beside its video) matters only if it changes the number of samples.
"""

import hashlib
import os
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from pydantic import BaseModel

from capsight.data.files import MAX_DEPTH, walk_directories
from capsight.data.recognise import list_backgrounds
from capsight.files.hashing import hash_file
from capsight.media.sources import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from capsight.train.recipe import Recipe
from capsight.train.task import Datasets

_MEDIA_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES
_LABEL_SUFFIXES = {".amc", ".asf", ".cdf", ".json", ".mat", ".npz", ".pkl", ".txt", ".xml", ".zip"}
_BLOCK_BYTES = 4096
_DIGEST_LENGTH = 16  # hexadecimal digits


class InputFingerprint(BaseModel):
    """One data set, or one other input of a run."""

    summary: str  # the sample counts, and the name of a generated set
    files: dict[str, str] = {}  # relative path to digest


class DataFingerprint(BaseModel):
    inputs: dict[str, InputFingerprint]  # by role, such as "--data 1"

    def find_difference(self, original: DataFingerprint) -> str | None:
        """Describe the first change since `original`, or return None."""
        if self.inputs.keys() != original.inputs.keys():
            return f"the inputs are {list(self.inputs)}, expected {list(original.inputs)}"
        for role, actual in self.inputs.items():
            expected = original.inputs[role]
            for name, digest in expected.files.items():
                if actual.files.get(name) != digest:
                    return (
                        f"{role}: {name} {'has changed' if name in actual.files else 'is missing'}"
                    )
            if actual.summary != expected.summary:
                return f"{role}: found {actual.summary}, expected {expected.summary}"
        return None


def compute_fingerprint(
    recipe: Recipe, sources: Sequence[str | Path], datasets: Datasets, backgrounds: Path | None
) -> DataFingerprint:
    """Fingerprint `datasets`, as opened from `sources`, and the other files that training reads."""
    inputs = {}
    for index, (source, dataset) in enumerate(zip(sources, datasets, strict=True), start=1):
        summary = ", ".join(
            f"{len(dataset.splits[split])} {split}" for split in sorted(dataset.splits)
        )
        if str(source).startswith("synthetic:"):
            inputs[f"--data {index}"] = InputFingerprint(summary=f"{source} ({summary})")
        else:
            files = dict(_hash_source(Path(source)))
            inputs[f"--data {index}"] = InputFingerprint(summary=summary, files=files)
    if paths := list_backgrounds(backgrounds):
        files = {_escape_name(path.name): _hash_media(path) for path in paths}
        inputs["--backgrounds"] = InputFingerprint(summary=f"{len(paths)} images", files=files)
    settings = recipe.model_dump()
    for name in settings.get("teacher"), *settings.get("silhouettes", ()):
        if name and Path(name).is_file():
            inputs[_escape_name(name)] = InputFingerprint(
                summary=f"SHA-256 {hash_file(Path(name))}"
            )
    return DataFingerprint(inputs=inputs)


def _hash_source(source: Path) -> Iterator[tuple[str, str]]:
    """Yield (relative path, digest) for a data directory, or for a label file and its media."""
    root, label_suffixes = source, _LABEL_SUFFIXES
    if source.is_file():
        yield "the label file", hash_file(source)[:_DIGEST_LENGTH]
        root, label_suffixes = source.absolute().parent, set()
        if root.name.lower() in ("annotations", "labels"):
            root = root.parent
    for directory, names in walk_directories(root, MAX_DEPTH + 1):
        # The reports of a run inside the data directory change in every round.
        ignored = ("recipe.json", "curves.png", "samples.jpg") if "recipe.json" in names else ()
        prefix = "".join(f"{part}/" for part in directory.relative_to(root).parts)
        for name in names:
            path = directory / name
            suffix = path.suffix.lower()
            if name in ignored or not (os.access(path, os.R_OK) and path.is_file()):
                continue
            if suffix in _MEDIA_SUFFIXES:
                yield _escape_name(prefix + name), _hash_media(path)
            elif suffix in label_suffixes:
                yield _escape_name(prefix + name), hash_file(path)[:_DIGEST_LENGTH]


def _hash_media(path: Path) -> str:
    """Hash the size and three blocks. Any edit of compressed media changes the bytes after it."""
    with path.open("rb", buffering=0) as file:
        size = file.seek(0, os.SEEK_END)
        digest = hashlib.sha256(str(size).encode())
        for offset in 0, (size - _BLOCK_BYTES) // 2, size - _BLOCK_BYTES:
            file.seek(max(0, offset))
            digest.update(file.read(_BLOCK_BYTES))
    return digest.hexdigest()[:_DIGEST_LENGTH]


def _escape_name(name: str) -> str:
    """Make a file name valid in JSON, and equal on file systems that decompose accents."""
    return unicodedata.normalize("NFC", name).encode(errors="backslashreplace").decode()
