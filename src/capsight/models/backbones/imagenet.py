"""Input normalization for the pretrained backbones."""

import torch
from torch import Tensor, nn


class ImageNetNormalization(nn.Module):
    """Normalize images [B, 3, H, W] in [0, 1] by ImageNet's statistics, in channels-last format."""

    mean: Tensor
    std: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name, values in ("mean", (0.485, 0.456, 0.406)), ("std", (0.229, 0.224, 0.225)):
            self.register_buffer(name, torch.tensor(values).view(3, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        return ((images - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
