"""Linear interpolation of feature maps."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional


def resize_features(features: Tensor, size: Sequence[int]) -> Tensor:
    """Interpolate images [B, C, H, W] or clips [B, C, F, H, W] linearly to `size`."""
    # An exported graph has dynamic shapes, so it cannot skip the interpolation.
    if not torch.compiler.is_exporting() and features.shape[2:] == size:
        return features
    return functional.interpolate(
        features, size, mode="bilinear" if len(size) == 2 else "trilinear"
    )
