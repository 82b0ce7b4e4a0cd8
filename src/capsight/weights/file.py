"""Save and load weights files: safetensors with a JSON card in the header, and no pickle."""

import zlib
from pathlib import Path
from typing import Literal

import safetensors.torch
import torch
from torch import Tensor

from capsight.errors import CapsightError
from capsight.files.atomic import write_file
from capsight.models.configs import CapsulePoseConfig, PersonDetectorConfig
from capsight.models.presets import Network, build, get_preset
from capsight.structures.skeleton import BODY
from capsight.weights.allocation import build_uninitialized
from capsight.weights.card import (
    CARD_KEY,
    ActionCard,
    ActionPreprocessing,
    Card,
    DetectorCard,
    DetectorPreprocessing,
    PoseCard,
    PosePreprocessing,
)
from capsight.weights.header import (
    CARD_CHECKSUM_KEY,
    TENSOR_CHECKSUM_KEY,
    ModelName,
    compute_card_checksum,
    open_weights,
    read_card,
    verify_checksum,
)

Storage = Literal["float32", "int8"]

_SCALE_SUFFIX = ":scale"
# Smaller tensors stay in float32: they add little size, and are sensitive to quantization.
_MIN_QUANTIZED_ELEMENTS = 15_000


def save_weights(path: Path, network: Network, card: Card, storage: Storage = "float32") -> None:
    """Write a weights file atomically. "int8" quantizes large tensors with one scale per row."""
    tensors, card_json = _quantize_state(network, storage), card.model_dump_json()
    metadata = {
        CARD_KEY: card_json,
        CARD_CHECKSUM_KEY: compute_card_checksum(card_json),
        TENSOR_CHECKSUM_KEY: _compute_tensor_checksum(tensors),
    }
    write_file(path, safetensors.torch.save(tensors, metadata))


def load_weights(model: ModelName) -> tuple[Network, Card]:
    """Load a shipped model or a weights file: its network, in eval mode on the CPU, and card."""
    card = read_card(model)
    with open_weights(model, "pt") as file:
        tensors: dict[str, Tensor] = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        metadata = file.metadata()
    try:
        network = build_uninitialized(card.config, sum(map(torch.numel, tensors.values())))
        _load_state(network, _dequantize_state(tensors))
    except (RuntimeError, ValueError, LookupError, CapsightError) as error:
        raise CapsightError(f"{model}: the weights do not fit the network in its card") from error
    for name, tensor in tensors.items():
        if tensor.is_floating_point() and not tensor.float().isfinite().all():
            raise CapsightError(f"{model}: the weights are damaged: {name} is not finite")
    verify_checksum(model, metadata, TENSOR_CHECKSUM_KEY, _compute_tensor_checksum(tensors))
    return network.eval(), card


def round_to_storage(network: Network, storage: Storage) -> None:
    """Round the weights in place, as saving with `storage` and loading would."""
    network.load_state_dict(_dequantize_state(_quantize_state(network, storage)))


def build_untrained(name: str) -> tuple[Network, Card]:
    """Build a preset with random weights, in eval mode, and a card with default preprocessing."""
    config = get_preset(name)
    card: Card
    if isinstance(config, CapsulePoseConfig):
        card = PoseCard(config=config, preprocessing=PosePreprocessing(), skeleton=BODY)
    elif isinstance(config, PersonDetectorConfig):
        card = DetectorCard(config=config, preprocessing=DetectorPreprocessing())
    else:
        classes = tuple(f"class {index}" for index in range(config.classes))
        card = ActionCard(config=config, preprocessing=ActionPreprocessing(), classes=classes)
    return build(config).eval(), card


def _load_state(network: Network, state: dict[str, Tensor]) -> None:
    # `load_state_dict` casts silently, and the checksum covers a tensor's bytes but not its dtype.
    for name, expected in network.state_dict().items():
        if expected.is_floating_point() and not state[name].is_floating_point():
            raise ValueError(f"{name} has dtype {state[name].dtype}, expected {expected.dtype}")
    network.load_state_dict(state)


def _quantize_state(network: Network, storage: Storage) -> dict[str, Tensor]:
    tensors = {}
    for name, tensor in network.state_dict().items():
        tensor = tensor.cpu().contiguous()
        if storage == "int8" and tensor.ndim > 1 and tensor.numel() >= _MIN_QUANTIZED_ELEMENTS:
            scale = tensor.abs().amax(tuple(range(1, tensor.ndim)), keepdim=True) / 127
            tensors[name + _SCALE_SUFFIX] = scale
            tensor = (tensor / scale.clamp_min(1e-30)).round().to(torch.int8)
        tensors[name] = tensor
    return tensors


def _dequantize_state(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {
        name: tensor * tensors[name + _SCALE_SUFFIX] if tensor.dtype == torch.int8 else tensor
        for name, tensor in tensors.items()
        if not name.endswith(_SCALE_SUFFIX)
    }


def _compute_tensor_checksum(tensors: dict[str, Tensor]) -> str:
    checksum = 0
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, checksum)
    return f"{checksum:08x}"
