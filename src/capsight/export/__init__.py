"""Export of a model as an ONNX file or an int8 graph, kept only if it agrees with PyTorch."""

import os
from pathlib import Path

import torch

from capsight.data.samples import ActionData, PoseData
from capsight.errors import CapsightError
from capsight.extras import find_missing_packages, require_extra
from capsight.files.outputs import check_output, write_output
from capsight.models.presets import PRESETS
from capsight.runtime.int8_graph import INT8_GRAPH_SUFFIX, encode_int8_graph, read_tensors
from capsight.runtime.loading import supports_int8
from capsight.runtime.onnx_backend import OnnxBackend, import_onnxruntime
from capsight.runtime.openvino_backend import OpenVinoBackend
from capsight.runtime.torch_backend import TorchBackend
from capsight.weights.file import build_untrained, load_weights
from capsight.weights.header import ModelName, get_weights_path, is_onnx

__all__ = ["INT8_TOLERANCE", "TOLERANCE", "export"]

TOLERANCE = 1e-3
INT8_TOLERANCE = 0.1


def export(
    model: ModelName, out: str | os.PathLike[str], data: PoseData | ActionData | None = None
) -> float:
    """Export a model, in the format that the name of `out` gives.

    Args:
        model: A shipped model or a weights file; for ONNX also a preset, with random weights.
        out: An `.onnx` file, or an `.int8.npz` file for an int8 graph.
        data: The data set on which an int8 graph is calibrated.

    Returns:
        The relative difference from PyTorch: the maximum for ONNX, and the mean for int8.
    """
    path = Path(out)
    if path.is_dir() or not (is_onnx(path) or path.name.endswith(INT8_GRAPH_SUFFIX)):
        raise CapsightError(f"{path}: expected a name that ends in .onnx or {INT8_GRAPH_SUFFIX}")
    if is_onnx(path) != (data is None):
        raise CapsightError(f"{path}: calibration data (--data) is needed for int8, and only then")
    return _export_onnx(model, path) if data is None else _export_int8(model, path, data)


def _export_onnx(model: ModelName, path: Path) -> float:
    import_onnxruntime()  # before the exporter imports it with telemetry enabled
    from capsight.export.agreement import compute_max_difference
    from capsight.export.graphs import build_onnx_model

    network, card = build_untrained(str(model)) if model in PRESETS else load_weights(model)
    check_output(path)
    with write_output(path) as temporary_path:
        temporary_path.write_bytes(build_onnx_model(network, card).SerializeToString())
        backend = OnnxBackend(temporary_path, torch.device("cpu"))
        difference = compute_max_difference(backend, network, TOLERANCE)
        _check_difference(model, "ONNX", difference, TOLERANCE)
    return difference


def _export_int8(model: ModelName, path: Path, data: PoseData | ActionData) -> float:
    require_extra("onnx", "int8 calibration", unused_packages=("onnxruntime",))
    if not supports_int8():
        raise CapsightError("int8 calibration needs an x86-64 CPU and the package openvino")
    if not find_missing_packages("onnx"):
        import_onnxruntime()  # as above
    from capsight.export.int8 import build_int8_graph, compute_int8_error, load_calibration_images

    (network, card), tensors = load_weights(model), read_tensors(model)
    check_output(path)
    calibration_images, verification_images = load_calibration_images(card, data)
    with write_output(path) as temporary_path:
        graph = build_int8_graph(network, card, tensors, calibration_images)
        backend = OpenVinoBackend(get_weights_path(model), card, graph, tensors)
        reference = TorchBackend(network, card, "float32")
        difference = compute_int8_error(backend, reference, verification_images)
        _check_difference(model, "int8", difference, INT8_TOLERANCE)
        temporary_path.write_bytes(encode_int8_graph(graph))
    return difference


def _check_difference(model: ModelName, kind: str, difference: float, tolerance: float) -> None:
    if not difference <= tolerance:
        cause = f"differs from PyTorch by {difference:.1e}, over the limit of {tolerance:g}"
        raise CapsightError(f"{model}: nothing was written: its {kind} graph {cause}")
