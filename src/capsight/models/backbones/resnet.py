"""ResNet-18 (He et al. 2016), with the parameter names of the published ImageNet weights."""

from itertools import pairwise
from typing import Self

import torch
from torch import Tensor, nn

from capsight.models.backbones.imagenet import ImageNetNormalization
from capsight.models.configs import ResNetConfig


class ResNet(nn.Module):
    """Maps images [B, 3, H, W] in [0, 1] to the features of the stem and of each stage."""

    channels: tuple[int, ...] = (64, 64, 128, 256, 512)

    def __init__(self, config: ResNetConfig) -> None:
        super().__init__()
        self.config = config
        self.channels = (config.widths[0], *config.widths)
        self.conv1 = nn.Conv2d(3, self.channels[0], 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(self.channels[0])
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(_Block(inputs, outputs, stride), _Block(outputs, outputs, 1))
            for (inputs, outputs), stride in zip(pairwise(self.channels), (1, 2, 2, 2), strict=True)
        )
        self.normalization = ImageNetNormalization()
        for module in self._get_frozen_modules():
            module.requires_grad_(False)
        self.to(memory_format=torch.channels_last)
        self.train()

    def forward(self, images: Tensor) -> list[Tensor]:
        stem = self.bn1(self.conv1(self.normalization(images)))
        features = [nn.functional.max_pool2d(stem, 3, 2, 1).relu()]
        for stage in self.layer1, self.layer2, self.layer3, self.layer4:
            features.append(stage(features[-1]))
        return features

    def train(self, mode: bool = True) -> Self:
        super().train(mode and not self.config.freeze_batch_norm)
        for module in self._get_frozen_modules():
            module.eval()
        return self

    def load_pretrained_state(self, weights: dict[str, Tensor]) -> None:
        """Load the state dict of a `timm/resnet18.*` model on Hugging Face."""
        self.load_state_dict({key: weights[key] for key in self.state_dict()})

    def _get_frozen_modules(self) -> list[nn.Module]:
        # The stem is two modules.
        count = self.config.frozen_stage_count
        return list(self.children())[: count + 1] if count else []


class _Block(nn.Module):
    def __init__(self, input_channels: int, output_channels: int, stride: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(input_channels, output_channels, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(output_channels)
        self.conv2 = nn.Conv2d(output_channels, output_channels, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(output_channels)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.append(
                nn.Conv2d(input_channels, output_channels, 1, stride, bias=False)
            )
            self.downsample.append(nn.BatchNorm2d(output_channels))

    def forward(self, features: Tensor) -> Tensor:
        residual = self.bn2(self.conv2(self.bn1(self.conv1(features)).relu_()))
        return residual.add_(self.downsample(features)).relu_()
