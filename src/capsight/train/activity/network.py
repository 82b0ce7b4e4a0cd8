"""The PyTorch networks: one temporal encoder, with a capsule or a convolutional head."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from capsight.activity.features import FEATURE_COUNT
from capsight.activity.network import BLOCK_OFFSETS, HEAD_OFFSETS, HEAD_WIDTH, WIDTH
from capsight.capsules import Capsules, ClassCapsules

type HeadName = Literal["capsule", "convolution"]

_CAPSULE_TYPE_COUNT = 6  # gives both heads the same number of parameters, within 1%


class ActivityNetwork(nn.Module):
    """Maps features [B, T, FEATURE_COUNT] to the logits [B, T / 2, classes] of even samples."""

    def __init__(self, class_count: int, head: HeadName = "convolution") -> None:
        super().__init__()
        self.embed = nn.Linear(2 * FEATURE_COUNT, WIDTH)
        self.blocks = nn.ModuleList(_Block(offsets) for offsets in BLOCK_OFFSETS)
        self.head = (_CapsuleHead if head == "capsule" else ConvolutionHead)(class_count)

    def forward(self, features: Tensor) -> Tensor:
        return self.head(self.encode_features(features))

    def encode_features(self, features: Tensor) -> Tensor:
        """Return the head's input [B, T / 2, WIDTH]."""
        pairs = features.reshape(len(features), -1, 2 * FEATURE_COUNT)
        # Steps without a detection stay zero, so they are equivalent to padding.
        mask = pairs.any(-1, keepdim=True).to(pairs.dtype)
        hidden = self.embed(pairs)
        for block in self.blocks:
            hidden = hidden + block(_normalize_steps(hidden) * mask)
        return _normalize_steps(hidden) * mask

    @torch.no_grad()
    def compute_embeddings(self, features: Tensor) -> Tensor:
        """Return all that the convolutional head reads for each step: [B, T / 2, channels]."""
        return _gather_steps(self.encode_features(features), HEAD_OFFSETS)

    def export_weights(self) -> dict[str, np.ndarray]:
        return {name: tensor.numpy().copy() for name, tensor in self.state_dict().items()}


class _Block(nn.Module):
    def __init__(self, offsets: tuple[int, ...]) -> None:
        super().__init__()
        self.offsets = offsets
        self.expand = nn.Linear(len(offsets) * WIDTH, WIDTH)
        self.project = nn.Linear(WIDTH, WIDTH)

    def forward(self, hidden: Tensor) -> Tensor:
        return self.project(self.expand(_gather_steps(hidden, self.offsets)).relu())


class ConvolutionHead(nn.Module):
    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.expand = nn.Linear(len(HEAD_OFFSETS) * WIDTH, HEAD_WIDTH)
        self.project = nn.Linear(HEAD_WIDTH, class_count)

    def forward(self, hidden: Tensor) -> Tensor:
        return self.classify_embeddings(_gather_steps(hidden, HEAD_OFFSETS))

    def classify_embeddings(self, embeddings: Tensor) -> Tensor:
        return self.project(self.expand(embeddings).relu())


class _CapsuleHead(nn.Module):
    """The primary capsules of a window of steps vote for class capsules, by EM routing."""

    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.primary = nn.Linear(WIDTH, 17 * _CAPSULE_TYPE_COUNT)
        self.classes = ClassCapsules(
            len(HEAD_OFFSETS) * _CAPSULE_TYPE_COUNT,
            class_count,
            coordinates=False,
            variance_floor=0.01,
            normalise=False,
        )
        # EM routing standardizes its logits, which are then too flat for a softmax.
        self.logit_scale = nn.Parameter(torch.tensor(3.0))

    def forward(self, hidden: Tensor) -> Tensor:
        values = _gather_steps(self.primary(hidden), HEAD_OFFSETS)
        values = values.reshape(-1, self.classes.in_types, 17)
        children = Capsules(values[..., :16].unflatten(-1, (4, 4)), values[..., 16].sigmoid())
        return self.logit_scale * self.classes.route(children).logit.unflatten(0, hidden.shape[:2])


def _normalize_steps(hidden: Tensor) -> Tensor:
    return functional.layer_norm(hidden, hidden.shape[-1:])


def _gather_steps(hidden: Tensor, offsets: tuple[int, ...]) -> Tensor:
    """Concatenate the channels of `hidden` [B, T, C] at each offset in time, padding with zeros."""
    padded = functional.pad(hidden, (0, 0, -offsets[0], offsets[-1]))
    starts = (offset - offsets[0] for offset in offsets)
    return torch.cat([padded[:, start : start + hidden.shape[1]] for start in starts], -1)
