"""Pickled labels, read with an allowlist of NumPy constructors."""

import pickle
from pathlib import Path
from typing import Any

from capsight import limits
from capsight.errors import CapsightError

_ALLOWED_GLOBALS = {
    ("numpy", "ndarray"),
    ("numpy", "dtype"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("numpy._core.multiarray", "scalar"),
    ("numpy._core.numeric", "_frombuffer"),
    ("_codecs", "encode"),  # protocol 2 encodes bytes with it
}


class _RestrictedUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core", "numpy._core")
        if (module, name) not in _ALLOWED_GLOBALS:
            raise pickle.UnpicklingError(f"{module}.{name} is not an allowed global")
        return super().find_class(module, name)


def read_pickle(path: Path) -> Any:
    """Return built-in containers and NumPy arrays, written by Python 2 or 3."""
    with limits.check_file_size(path).open("rb") as file:
        try:
            return _RestrictedUnpickler(file, encoding="latin1").load()
        except Exception as error:  # a corrupt pickle raises many exception types
            raise CapsightError(f"{path}: not a pickle of labels: {error}") from error
