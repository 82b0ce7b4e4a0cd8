"""Mask patches in a temporary file, so that memory does not grow with a video's length."""

import io
import tempfile
import weakref
from typing import NamedTuple

import numpy as np

_MAX_MEMORY_BYTES = 1 << 20  # the patches of a short video are never written to disk


class PatchStore:
    """An append-only file that is deleted when no `StoredPatch` refers to it."""

    def __init__(self) -> None:
        self.file = tempfile.SpooledTemporaryFile(_MAX_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    def write(self, patch: np.ndarray) -> StoredPatch:
        """Append an int8 `patch` [S, S], and return its handle."""
        offset = self.file.seek(0, io.SEEK_END)
        self.file.write(patch.tobytes())
        return StoredPatch(self, offset, len(patch))


class StoredPatch(NamedTuple):
    store: PatchStore
    offset: int
    side: int

    def read(self) -> np.ndarray:
        """Return the int8 patch [side, side]."""
        self.store.file.seek(self.offset)
        return np.frombuffer(self.store.file.read(self.side**2), np.int8).reshape(self.side, -1)
