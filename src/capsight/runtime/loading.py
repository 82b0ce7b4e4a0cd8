"""Selection of the backend for a model, a device and a precision."""

import importlib.metadata
import importlib.util
import sys
from pathlib import Path
from typing import get_args

from capsight.errors import CapsightError, create_unknown_name_error
from capsight.runtime.backend import Backend, Precision, is_x86_64
from capsight.runtime.int8_graph import (
    compute_weights_checksum,
    get_int8_graph_path,
    read_int8_graph,
    read_tensors,
)
from capsight.runtime.openvino_backend import OpenVinoBackend
from capsight.weights.card import ActionCard
from capsight.weights.header import SHIPPED_MODELS, ModelName, get_weights_path, is_onnx, read_card

# The device files of NVIDIA's and AMD's Linux drivers, and of WSL.
_GPU_DEVICE_FILES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")
_CUDA_BATCH_SIZE = 32  # pose crops


def load_backend(model: ModelName, device: str = "auto", precision: Precision = "auto") -> Backend:
    """Load a model into the backend that suits it.

    Args:
        model: The name of a shipped model, a weights file or an ONNX file.
        device: A PyTorch device name, or "auto" for the accelerator if there is one.
        precision: "auto" is int8 for a shipped model that is calibrated for it, on an x86-64 CPU.
            Otherwise it is bfloat16 if the hardware has it and the card allows it, or float32.
    """
    if precision not in get_args(Precision):
        raise create_unknown_name_error("precision", precision, get_args(Precision))
    if precision == "int8":
        return _load_int8_backend(model, device)
    if precision == "auto" and _defaults_to_int8(model, device):
        return _load_int8_backend(model, "cpu")

    from capsight.runtime.batching import BatchingBackend
    from capsight.runtime.device import resolve_device
    from capsight.runtime.onnx_backend import OnnxBackend
    from capsight.runtime.torch_backend import TorchBackend
    from capsight.weights.file import load_weights

    if is_onnx(model):
        return OnnxBackend(Path(model), resolve_device(device))
    network, card = load_weights(model)
    backend = TorchBackend(network.to(resolve_device(device)), card, precision)
    if backend.device.type == "cuda" and card.task == "pose":
        return BatchingBackend(backend, _CUDA_BATCH_SIZE)
    return backend


def supports_int8() -> bool:
    """Whether OpenVINO is installed, on the only architecture where its int8 was verified."""
    return is_x86_64() and importlib.util.find_spec("openvino") is not None


def _defaults_to_int8(model: ModelName, device: str) -> bool:
    if model not in SHIPPED_MODELS or device not in ("auto", "cpu"):
        return False
    if (card := read_card(model)).task == "action":
        from capsight.runtime.int8_vit import supports_int8_linear

        is_supported = card.int8_ranges is not None and supports_int8_linear()
    else:
        is_supported = get_int8_graph_path(get_weights_path(model)).is_file() and supports_int8()
    return is_supported and (device == "cpu" or not _has_accelerator())


def _has_accelerator() -> bool:
    """Import PyTorch, which takes over a second, only if its build and the machine may have one."""
    build = importlib.metadata.version("torch").partition("+")[2]  # "cpu", "cu130", "xpu", ...
    if sys.platform == "linux" and build != "xpu":  # PyPI's untagged Linux build is for CUDA
        is_possible = build != "cpu" and any(Path(path).exists() for path in _GPU_DEVICE_FILES)
    else:
        is_possible = build not in ("", "cpu")
    if not is_possible:
        return False
    from capsight.runtime.device import resolve_device

    return resolve_device("auto").type != "cpu"


def _load_int8_backend(model: ModelName, device: str) -> Backend:
    if device not in ("auto", "cpu"):
        raise CapsightError(f"precision 'int8' needs the device 'cpu', not {device!r}")
    if is_onnx(model):
        raise CapsightError(f"{model}: an ONNX file runs in float32, not in int8")
    weights_path, card = get_weights_path(model), read_card(model)
    if card.task == "action":
        return _load_int8_action_backend(model, card)
    if not supports_int8():
        raise CapsightError("precision 'int8' needs an x86-64 CPU and the package openvino")
    graph_path = get_int8_graph_path(weights_path)
    command = f"capsight export {model} --out {graph_path} --data DIRECTORY"
    if not graph_path.is_file():
        raise CapsightError(f"{model}: has no int8 graph; create it with `{command}`")
    graph, tensors = read_int8_graph(graph_path), read_tensors(model)
    if graph.weights_checksum != compute_weights_checksum(tensors):
        raise CapsightError(
            f"{model}: the weights are damaged, or have changed since {graph_path.name} was "
            f"calibrated; if they have changed, run `{command}`"
        )
    return OpenVinoBackend(weights_path, card, graph, tensors)


def _load_int8_action_backend(model: ModelName, card: ActionCard) -> Backend:
    if card.int8_ranges is None:
        raise CapsightError(
            f"{model}: without int8_ranges, an action model runs in float32 or bfloat16"
        )
    from capsight.runtime.int8_vit import supports_int8_linear
    from capsight.runtime.torch_backend import TorchBackend
    from capsight.weights.file import load_weights

    if not supports_int8_linear():
        raise CapsightError(f"{model}: precision 'int8' needs an x86-64 CPU with VNNI")
    return TorchBackend(*load_weights(model), "int8")
