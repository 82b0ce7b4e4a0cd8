"""A top-down feature pyramid (Lin et al. 2017) that returns its finest level."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional


class FeaturePyramid(nn.ModuleList):
    """Merges an encoder's levels, of `level_channels` from fine to coarse, from the coarsest down.

    `widths` gives the output channels of each merge.
    """

    def __init__(self, level_channels: Sequence[int], widths: Sequence[int]) -> None:
        channel_pairs = pairwise((level_channels[-1], *widths))
        super().__init__(
            _Merge(coarse, fine, outputs)
            for (coarse, outputs), fine in zip(channel_pairs, level_channels[-2::-1], strict=False)
        )

    def forward(self, features: list[Tensor]) -> Tensor:
        merged = features[-1]
        for merge, fine in zip(self, features[-2::-1], strict=False):
            merged = merge(merged, fine)
        return merged


class _Merge(nn.Module):
    """One top-down step of a feature pyramid."""

    def __init__(self, coarse: int, fine: int, outputs: int) -> None:
        super().__init__()
        self.coarse = nn.Conv2d(coarse, outputs, 1, bias=False)
        self.fine = nn.Conv2d(fine, outputs, 1, bias=False)
        self.mix = nn.Sequential(
            nn.BatchNorm2d(outputs),
            nn.ReLU(inplace=True),
            nn.Conv2d(outputs, outputs, 3, padding=1, bias=False),
            nn.BatchNorm2d(outputs),
            nn.ReLU(inplace=True),
        )

    def forward(self, coarse: Tensor, fine: Tensor) -> Tensor:
        return self.mix(
            functional.interpolate(self.coarse(coarse), fine.shape[2:]) + self.fine(fine)
        )
