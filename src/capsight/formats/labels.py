"""Shared by the label readers: file reading, name normalization and label scaling."""

import json
import re
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np

from capsight import limits
from capsight.errors import CapsightError, format_error
from capsight.structures.crop import Size


def read_json(path: Path) -> Any:
    try:
        return json.loads(limits.check_file_size(path).read_bytes())
    except RecursionError as error:
        raise CapsightError(f"{path}: its JSON nests too deep for the parser") from error
    except ValueError as error:
        raise CapsightError(f"{path}: not JSON: {error}") from error
    except OSError as error:
        raise CapsightError(format_error(error)) from error


def read_text(path: Path) -> str:
    return limits.check_file_size(path).read_text("utf-8-sig", errors="replace")


def normalize_name(name: str) -> str:
    """Apply Unicode NFC and collapse whitespace."""
    return " ".join(normalize("NFC", name).split())


def casefold_name(name: str) -> str:
    """Normalize `name` for case-insensitive comparison."""
    return normalize_name(name).casefold()


def split_path(path: str) -> tuple[str, ...]:
    """Return the case-folded components of a POSIX or Windows path."""
    return tuple(part for part in re.split(r"[\\/]", casefold_name(path)) if part not in ("", "."))


def has_same_aspect(label_size: tuple[float, float], image_size: Size) -> bool:
    """Within 2%. False if a side is zero."""
    reference = image_size[1] * label_size[0]
    return reference > 0 and abs(image_size[0] * label_size[1] / reference - 1) <= 0.02


def compute_label_scale(label_size: tuple[float, float], image_size: Size, name: str) -> np.ndarray:
    """Return the scale [2] from `label_size` to `image_size`, whose aspect ratios must agree."""
    if not has_same_aspect(label_size, image_size):
        raise CapsightError(
            f"{name} is for an image of {label_size[0]:g}x{label_size[1]:g}, "
            f"but this one is {image_size[0]}x{image_size[1]} when upright"
        )
    return np.divide(image_size, label_size)
