"""Initial weights: a pretrained backbone, or a whole model with different classes or joints."""

import pickle
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from capsight.errors import CapsightError
from capsight.models.backbones.resnet import ResNet
from capsight.models.backbones.vit import Vit
from capsight.models.presets import Network
from capsight.models.videocapsulenet.encoders import Conv3dEncoder
from capsight.weights.hub import fetch_weights

# For each published C3D: its first six layer names, its input means, and whether it takes BGR.
_C3D_LAYOUTS = [
    (("conv1", "conv2", "conv3a", "conv3b", "conv4a", "conv4b"), (0, 0, 0), False),
    (tuple(f"features.{n}" for n in (0, 3, 6, 8, 11, 13)), (90, 98, 102), True),
    (tuple(f"conv{n}.conv" for n in ("1a", "2a", "3a", "3b", "4a", "4b")), (104, 117, 128), False),
]
# Key prefixes of tensors with one slice per class or joint: (axis, slice length).
_PER_OUTPUT_TENSORS = {
    "class_capsules.weight": (1, 1),
    "class_capsules.": (0, 1),
    "readout": (0, 1),
    "rough.weight": (1, 16),
    "heads.query_": (0, 1),
    "heads.to_visibility": (0, 1),
}


def get_backbone(network: Network) -> nn.Module:
    """Return the submodule that pretrained weights are loaded into."""
    backbones = (module for module in network.encoder.modules() if isinstance(module, ResNet | Vit))
    return next(backbones, network.encoder)


def load_pretrained(network: Network, name: str) -> None:
    """`name` is a model on Hugging Face, a safetensors file of one, or a C3D checkpoint."""
    backbone = get_backbone(network)
    try:
        if isinstance(backbone, ResNet | Vit):
            advice = "or start from random weights with pretrained=none"
            backbone.load_pretrained_state(fetch_weights(name, advice))
        elif isinstance(backbone, Conv3dEncoder):
            _load_c3d(backbone, Path(name))
        else:
            raise CapsightError(f"the preset has no backbone to take the weights of {name}")
    except (KeyError, RuntimeError) as error:
        raise CapsightError(f"the weights of {name} do not fit the preset's backbone") from error


@torch.no_grad()
def _load_c3d(encoder: Conv3dEncoder, path: Path) -> None:
    if not path.is_file():
        raise CapsightError(
            f"{path}: no such file; give a C3D Sports-1M checkpoint as pretrained=FILE, "
            "or start from random weights with pretrained=none"
        )
    try:
        state = torch.load(path, "cpu", weights_only=True)
        state = state.get("state_dict", state)
        weights = {key.removeprefix("backbone."): value for key, value in state.items()}
    except (pickle.UnpicklingError, RuntimeError, EOFError, AttributeError, IndexError) as error:
        raise CapsightError(f"{path}: not a PyTorch checkpoint of plain tensors") from error
    for names, means, is_bgr in _C3D_LAYOUTS:
        if f"{names[0]}.weight" in weights:
            for name, layer in zip(names, encoder.layers, strict=False):
                weight, bias = weights[f"{name}.weight"], weights[f"{name}.bias"]
                if name == names[0]:  # C3D's input is 0-255 minus the means; ours is in [0, 1]
                    bias = bias - weight.sum((2, 3, 4)) @ torch.tensor(means).to(weight)
                    weight = 255 * (weight.flip(1) if is_bgr else weight)
                layer.get_submodule("0").load_state_dict({"weight": weight, "bias": bias})
            return
    raise CapsightError(
        f"{path}: not a C3D checkpoint: it has no layer conv1, conv1a or features.0"
    )


@torch.no_grad()
def transfer_weights(
    source: Network, source_names: Sequence[str], target: Network, names: Sequence[str]
) -> None:
    """Copy every tensor of matching shape. Per-class and per-joint slices are matched by name."""
    state = source.state_dict()
    for key, tensor in target.state_dict().items():
        if key not in state:
            continue
        spans = (span for prefix, span in _PER_OUTPUT_TENSORS.items() if key.startswith(prefix))
        if tensor.ndim and (span := next(spans, None)):
            _copy_named_slices(state[key], source_names, tensor, names, *span)
        elif tensor.shape == state[key].shape:
            tensor.copy_(state[key])


def _copy_named_slices(
    source: Tensor,
    source_names: Sequence[str],
    target: Tensor,
    names: Sequence[str],
    axis: int,
    span: int,
) -> None:
    for index, name in enumerate(names):
        if name in source_names:
            source_slice = source.narrow(axis, span * source_names.index(name), span)
            if (
                target_slice := target.narrow(axis, span * index, span)
            ).shape == source_slice.shape:
                target_slice.copy_(source_slice)
