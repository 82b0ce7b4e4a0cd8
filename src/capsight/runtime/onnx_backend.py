"""Inference of an exported ONNX file in ONNX Runtime."""

import base64
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn, override

import numpy as np
import torch

from capsight.errors import CapsightError
from capsight.extras import require_extra
from capsight.runtime.backend import PIXEL_INPUTS, Arrays, Backend, format_error_cause
from capsight.weights.card import CARD_KEY, parse_card
from capsight.weights.header import ONNX_PREDICTION_ONLY

# Metadata key of the graph that classifies actors. It is separate, since tracking runs in between.
ACTORS_KEY = "capsight.actors"
_LOG_LEVEL_FATAL = 4
_TELEMETRY_VARIABLE = "ORT_DISABLE_TELEMETRY"


def import_onnxruntime() -> ModuleType:
    """Import onnxruntime with telemetry disabled. It reads the variable only during import."""
    require_extra("onnx", "an ONNX file")
    previous_value = os.environ.get(_TELEMETRY_VARIABLE)
    os.environ[_TELEMETRY_VARIABLE] = "1"
    try:
        import onnxruntime

        onnxruntime.disable_telemetry_events()
    finally:
        if previous_value is None:
            del os.environ[_TELEMETRY_VARIABLE]
        else:
            os.environ[_TELEMETRY_VARIABLE] = previous_value
    return onnxruntime


class OnnxBackend(Backend):
    """Runs on `device` if it is a CUDA device that onnxruntime supports, otherwise on the CPU."""

    precision = "float32"

    def __init__(self, path: Path, device: torch.device) -> None:
        if not path.is_file():
            raise CapsightError(f"{path}: no such file")
        self.path, self.device, self._onnxruntime = path, device, import_onnxruntime()
        import onnx

        try:
            model = onnx.load_model_from_string(path.read_bytes())
        except Exception as error:  # raised by protobuf, which is not a direct dependency
            raise CapsightError(f"{path}: damaged, or not an ONNX file") from error
        metadata = {entry.key: entry.value for entry in model.metadata_props}
        self.card = parse_card(metadata.get(CARD_KEY), path)
        if self.card.task == "action":  # listing an initializer as an input makes it overridable
            allowed = "allowed", onnx.TensorProto.BOOL, [len(self.card.classes)]
            model.graph.input.append(onnx.helper.make_tensor_value_info(*allowed))
        try:
            self._session = self._create_session(model.SerializeToString())
            actors = metadata.get(ACTORS_KEY)
            self._actor_session = actors and self._create_session(base64.b64decode(actors))
        except Exception as error:  # onnxruntime's errors share no base class
            raise self._wrap_error(error) from error

    @override
    def get_network(self) -> NoReturn:
        raise CapsightError(f"{self.path}: {ONNX_PREDICTION_ONLY}")

    @override
    def _compute_outputs(
        self, inputs: Mapping[str, np.ndarray], outputs: Collection[str] | None
    ) -> Arrays:
        session: Any = self._actor_session if "child_poses" in inputs else self._session
        try:
            names = [output.name for output in session.get_outputs()]
            feed = {name: _to_graph_input(name, array) for name, array in inputs.items()}
            return dict(zip(names, session.run(names, feed), strict=True))
        except Exception as error:
            raise self._wrap_error(error) from error

    def _create_session(self, model: bytes) -> Any:
        options = self._onnxruntime.SessionOptions()
        options.log_severity_level = _LOG_LEVEL_FATAL  # errors are raised as well as logged
        options.intra_op_num_threads = torch.get_num_threads()
        # Spinning idle threads would take cores from the detector and the video decoder.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        providers: list[Any] = ["CPUExecutionProvider"]
        cuda = "CUDAExecutionProvider"
        if self.device.type == "cuda" and cuda in self._onnxruntime.get_available_providers():
            providers.insert(0, (cuda, {"device_id": self.device.index or 0}))
        return self._onnxruntime.InferenceSession(model, options, providers, enable_fallback=False)

    def _wrap_error(self, error: Exception) -> CapsightError:
        return CapsightError(f"{self.path}: onnxruntime cannot run it: {format_error_cause(error)}")


def _to_graph_input(name: str, array: np.ndarray) -> np.ndarray:
    if name in PIXEL_INPUTS:
        return np.moveaxis(array, -1, 1) / np.float32(255)
    return array.astype(np.float32) if array.dtype.kind == "f" else array
