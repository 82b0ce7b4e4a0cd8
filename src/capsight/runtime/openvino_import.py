"""Import of OpenVINO without its telemetry."""

import functools
import importlib
import sys
from types import ModuleType
from typing import Any

_CONVERTER_MODULE = "openvino.tools.ovc"


@functools.cache
def import_openvino() -> ModuleType:
    """Import OpenVINO's runtime without its model converter.

    Importing the converter sends a usage event and writes a client id to the home directory, and
    `openvino/__init__.py` imports it unless that raises ImportError. The runtime has no telemetry.
    """
    if "openvino" in sys.modules:
        return importlib.import_module("openvino")
    sys.modules[_CONVERTER_MODULE] = None  # type: ignore[assignment]
    try:
        openvino = importlib.import_module("openvino")
    finally:
        del sys.modules[_CONVERTER_MODULE]
    vars(openvino)["__getattr__"] = _import_converter_lazily
    return openvino


def _import_converter_lazily(name: str) -> Any:
    """Keep `openvino.convert_model` available to the host program."""
    if name != "convert_model":
        raise AttributeError(f"module 'openvino' has no attribute {name!r}")
    return importlib.import_module(_CONVERTER_MODULE).convert_model
