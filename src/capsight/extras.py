"""Optional dependencies. The error for a missing one gives the command that installs it."""

import importlib.util
import sys
from collections.abc import Collection

from capsight.errors import CapsightError

# For each extra of pyproject.toml: module name -> package name.
EXTRAS = {
    "explain": {"sklearn": "scikit-learn"},
    "h36m": {"cdflib": "cdflib"},
    "heic": {"pillow_heif": "pillow-heif"},
    "onnx": {"onnx": "onnx", "onnxruntime": "onnxruntime", "onnxscript": "onnxscript"},
    "ray": {"ray": "ray"},
    "tensorboard": {"tensorboard": "tensorboard"},
}
# The newest Python for which a package has a build; pyproject.toml has the same bounds.
MAX_PYTHON = {"onnxruntime": (3, 14), "ray": (3, 14)}


def require_extra(extra: str, purpose: str, unused_packages: Collection[str] = ()) -> None:
    """Raise CapsightError if a package of `extra` is missing, except for `unused_packages`."""
    missing = [name for name in find_missing_packages(extra) if name not in unused_packages]
    for name in missing:
        if name in MAX_PYTHON and sys.version_info[:2] > MAX_PYTHON[name]:
            actual, expected = (
                ".".join(map(str, version[:2])) for version in (sys.version_info, MAX_PYTHON[name])
            )
            raise CapsightError(
                f"{purpose} needs {name}, which has no build for Python {actual}; "
                f"use Python {expected} with the extra {extra!r}"
            )
    if missing:
        raise CapsightError(f"{purpose} needs the extra {extra!r}: pip install {' '.join(missing)}")


def find_missing_packages(extra: str) -> list[str]:
    return [name for module, name in EXTRAS[extra].items() if not importlib.util.find_spec(module)]
