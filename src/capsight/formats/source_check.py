"""Verification that an input is the one that a result was predicted from."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from capsight.errors import CapsightError
from capsight.formats.labels import split_path
from capsight.formats.source_info import (
    compute_signature,
    find_source_path,
    hash_content,
    hash_path,
    scan_source,
)
from capsight.media.frame import Frame
from capsight.structures.results import SourceInfo

# Resizing and lossy encoding change a cell's mean luminance by a few of its 255 levels.
_SIGNATURE_TOLERANCE = 10


def create_source_check(
    expected: SourceInfo, source: Path | None, result_path: Path
) -> Callable[[Frame], None]:
    """Return a function that raises CapsightError for a frame of a different input.

    A file with the recorded size must have the recorded content hash. A resized copy, extracted
    frames and input in memory (`source` is None) must match the recorded frame signatures.
    """

    def create_error(cause: str) -> CapsightError:
        return CapsightError(
            f"{source or 'the input'}: {result_path} is the result of another input, "
            f"{expected.path or 'given in memory'}: {cause}"
        )

    # Results of 0.3.0 have no hash and no signatures. The original input supplies them.
    if source and not expected.signatures and expected.id != hash_path(source):
        if original := find_source_path(expected):
            expected = scan_source(original)
        elif split_path(source.name) != split_path(expected.path)[-1:]:
            raise create_error("the names differ, and the result has no content hash")

    digest = hash_content(source) if source and expected.sha256 else None
    if digest and digest == expected.sha256:
        return lambda frame: None
    was_directory = len(expected.image_names or ()) > 1
    is_comparable = digest is not None and source is not None and source.is_dir() == was_directory

    def check_frame(frame: Frame) -> None:
        if is_comparable and frame.size == expected.size:
            raise create_error("the content hashes differ")
        if expected.frame_count is not None and frame.index >= expected.frame_count:
            raise create_error(f"this one has more than {expected.frame_count} frames")
        if signature := expected.signatures.get(frame.index):
            actual = np.frombuffer(compute_signature(frame.image), np.uint8).astype(int)
            if np.abs(actual - np.frombuffer(signature, np.uint8)).max() > _SIGNATURE_TOLERANCE:
                raise create_error(f"frame {frame.index} differs")

    return check_frame
