"""Encoders from images [B, 3, H, W] to a list of feature maps [B, C, H', W'], fine to coarse."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from capsight.convolution import Convolution
from capsight.models.backbones.resnet import ResNet
from capsight.models.backbones.vit import Vit
from capsight.models.configs import ResidualConfig, ResNetConfig, VitConfig

_FINE_CHANNELS = 64


def create_image_encoder(
    config: ResidualConfig | ResNetConfig | VitConfig,
) -> _ResidualEncoder | ResNet | _VitPyramid:
    if isinstance(config, ResidualConfig):
        return _ResidualEncoder(config)
    return ResNet(config) if isinstance(config, ResNetConfig) else _VitPyramid(config)


class _VitPyramid(nn.Module):
    """The patch features, between a finer and a coarser map at ResNet's strides of 4 and 32."""

    def __init__(self, config: VitConfig) -> None:
        super().__init__()
        self.vit = Vit(config)
        self.refine = nn.Conv2d(config.width, 16 * _FINE_CHANNELS, 1)
        self.channels = (_FINE_CHANNELS, config.width, config.width)

    def forward(self, images: Tensor) -> list[Tensor]:
        patches, _ = self.vit(images)
        height, width = images.shape[2:]
        fine, coarse = ((-(-height // stride), -(-width // stride)) for stride in (4, 32))
        fine_features = functional.pixel_shuffle(self.refine(patches), 4)
        return [
            functional.interpolate(fine_features, fine, mode="bilinear"),
            patches,
            functional.adaptive_avg_pool2d(patches, coarse),
        ]


class _ResidualEncoder(nn.Module):
    def __init__(self, config: ResidualConfig) -> None:
        super().__init__()
        self.channels = config.channels
        input_channels = (3, *config.channels[:-1])
        self.layers = nn.ModuleList(
            _ResidualLayer(*shape, config.dropout)
            for shape in zip(
                input_channels, config.channels, config.strides, config.extra_padding, strict=True
            )
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        features = []
        for layer in self.layers:
            features.append(images := layer(images))
        return features


class _ResidualLayer(Convolution):
    """A 9x9 convolution plus a 1x1 residual, then GELU, instance normalization and dropout."""

    def __init__(
        self,
        input_channels: int,
        output_channels: int,
        stride: int,
        extra_padding: int,
        dropout: float,
    ) -> None:
        super().__init__(
            input_channels, output_channels, (9, 9), stride, 4 + extra_padding, bias=False
        )
        self.residual = nn.Parameter(
            nn.init.xavier_uniform_(torch.empty(output_channels, input_channels, 1, 1))
        )
        self.dropout = dropout

    def get_filters(self) -> Tensor:
        # The residual reads the pixel under the kernel's center, so it adds to the center tap.
        return self.weight + functional.pad(self.residual, (4, 4, 4, 4))

    def get_filter_parameters(self) -> list[Tensor]:
        return [self.weight, self.residual]

    def forward(self, features: Tensor) -> Tensor:
        features = _instance_norm(functional.gelu(super().forward(features)))
        return _apply_dropout(features, self.dropout) if self.training else features


def _instance_norm(features: Tensor) -> Tensor:
    if not features.is_cpu or torch.compiler.is_compiling():
        return functional.instance_norm(features)
    # Equivalent, but avoids `instance_norm`'s conversion from channels-last and back.
    samples = [
        functional.batch_norm(sample, None, None, training=True) for sample in features.split(1)
    ]
    return torch.cat(samples) if len(samples) > 1 else samples[0]


def _apply_dropout(features: Tensor, rate: float) -> Tensor:
    if not features.is_cpu:
        return functional.dropout(features, rate)
    # Random number generation dominates on a CPU, so each 64-bit number masks four values.
    channels_last = features.movedim(1, -1)
    bits = torch.empty(-(-channels_last.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
    keep_mask = (
        bits.view(torch.int16)[: channels_last.numel()].view(channels_last.shape)
        >= round(65536 * rate) - 32768
    )
    return (channels_last * keep_mask.to(channels_last.dtype)).div_(1 - rate).movedim(-1, 1)
