"""MATLAB files."""

import math
from pathlib import Path
from typing import Any

from scipy.io import loadmat, whosmat

from capsight import limits
from capsight.errors import CapsightError


def read_matlab(path: Path, variable: str) -> Any:
    """Return `variable` as an array, or as dictionaries if it is a struct."""
    limits.check_file_size(path)
    try:
        for name, shape, _ in whosmat(path):  # each value decompresses to at least one byte
            limits.check_bytes(f"{path}: {name}", math.prod(shape))
        value = loadmat(path, variable_names=[variable])[variable]
        return loadmat(path, simplify_cells=True)[variable] if value.dtype.names else value
    except CapsightError:
        raise
    except Exception as error:  # SciPy raises many exception types on corrupt files
        raise CapsightError(f"{path}: not a MATLAB file with an array `{variable}`") from error
