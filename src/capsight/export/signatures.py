"""The inputs of each task's graph: examples for tracing, and random ones for verification."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from capsight.runtime.torch_backend import Tensors
from capsight.structures.crop import Size
from capsight.weights.card import ActionCard, Card, PoseCard

type DynamicAxes = Mapping[str, Mapping[int, str]]  # input name -> axis -> axis name

_DETECTOR_STRIDE = 32
_COARSE_NOISE_SIDE = 7


@dataclass(frozen=True)
class Signature:
    """`create_inputs(card, batch_size, aspect_ratio, generator)` returns random graph inputs."""

    create_inputs: Callable[[Any, int, Size, torch.Generator], Tensors]
    dynamic_axes: DynamicAxes


def get_signature(card: Card) -> Signature:
    return _SIGNATURES[card.task]


def create_actor_inputs(
    clip_outputs: Mapping[str, Any], actor_count: int, generator: torch.Generator
) -> Tensors:
    """Create inputs of the actor graph from the first clip of `clip_outputs`."""
    frame_count = clip_outputs["mask_logits"].shape[1]
    corners = torch.rand(actor_count, frame_count, 2, 2, generator=generator)
    boxes = corners.sort(2).values.flatten(2)
    boxes[0, 0] = torch.nan  # absent in one frame
    children = {name: clip_outputs[name][:1] for name in ("child_poses", "child_activations")}
    return children | {"boxes": boxes}


def _create_pose_inputs(
    card: PoseCard, batch_size: int, aspect_ratio: Size, generator: torch.Generator
) -> Tensors:
    return {"images": _create_pixels(batch_size, (card.preprocessing.side,) * 2, generator)}


def _create_detector_inputs(
    card: Card, batch_size: int, aspect_ratio: Size, generator: torch.Generator
) -> Tensors:
    width, height = (_DETECTOR_STRIDE * (3 + side) for side in aspect_ratio)
    return {"images": _create_pixels(batch_size, (height, width), generator)}


def _create_action_inputs(
    card: ActionCard, batch_size: int, aspect_ratio: Size, generator: torch.Generator
) -> Tensors:
    width, height = card.preprocessing.get_crop(aspect_ratio).size
    clips = _create_pixels(batch_size, (card.preprocessing.frames, height, width), generator)
    allowed = torch.rand(len(card.classes), generator=generator) < 0.7
    allowed[-1] = True
    return {"clips": clips, "allowed": allowed}


def _create_pixels(batch_size: int, size: tuple[int, ...], generator: torch.Generator) -> Tensor:
    """Create [B, 3, *size] in steps of 1/255. White noise alone would give uniform features."""
    coarse = torch.rand(batch_size, 3, *[_COARSE_NOISE_SIDE] * len(size), generator=generator)
    fine = torch.rand(batch_size, 3, *size, generator=generator)
    return (255 * (0.8 * functional.interpolate(coarse, size) + 0.2 * fine)).round() / 255


_SIGNATURES = {
    "pose": Signature(_create_pose_inputs, {"images": {0: "batch"}}),
    "detector": Signature(
        _create_detector_inputs, {"images": {0: "batch", 2: "height", 3: "width"}}
    ),
    "action": Signature(
        _create_action_inputs,
        {
            "clips": {0: "batch", 3: "height", 4: "width"},
            "child_poses": {2: "rows", 3: "columns"},
            "child_activations": {2: "rows", 3: "columns"},
            "boxes": {0: "actors"},
        },
    ),
}
