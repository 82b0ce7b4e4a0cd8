"""A sequence on disk, so that a long video's results need no more memory."""

import pickle
from array import array
from collections.abc import Iterable, Sequence
from typing import IO, overload


class DiskSequence[T](Sequence[T]):
    """Consumes `items` into `file`, an empty temporary file that outlives the sequence."""

    def __init__(self, items: Iterable[T], file: IO[bytes]) -> None:
        self._file, self._offsets = file, array("q")
        for item in items:
            self._offsets.append(file.tell())
            pickle.dump(item, file)

    def __len__(self) -> int:
        return len(self._offsets)

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> list[T]: ...
    def __getitem__(self, index: int | slice) -> T | list[T]:
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        self._file.seek(self._offsets[index])
        return pickle.load(self._file)
