"""Encoders from clips [B, 3, F, H, W] to a list of features [B, C, F, H', W'], fine to coarse."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from capsight.convolution import Convolution
from capsight.models.backbones.resnet import ResNet
from capsight.models.backbones.vit import Vit
from capsight.models.configs import Conv3dConfig, ResNetConfig, VideoVitConfig

# DINOv2's tokens have a small norm, so an unscaled adapter's output would dominate them.
ADAPTER_GAIN = 0.1
ADAPTER_EPSILON = 1e-5  # of its layer norm


def create_video_encoder(
    config: Conv3dConfig | ResNetConfig | VideoVitConfig,
) -> Conv3dEncoder | TwoStreamEncoder | VitEncoder:
    if isinstance(config, Conv3dConfig):
        return Conv3dEncoder(config)
    return TwoStreamEncoder(config) if isinstance(config, ResNetConfig) else VitEncoder(config)


class Conv3dEncoder(nn.Module):
    """The paper's encoder, shaped like the first six layers of C3D."""

    def __init__(self, config: Conv3dConfig) -> None:
        super().__init__()
        self.channels, self.strides = zip(*config.get_layer_shapes(), strict=True)
        self.layers = nn.ModuleList(
            nn.Sequential(
                Convolution(
                    input_channels,
                    output_channels,
                    (3, 3, 3),
                    (1, stride, stride),
                    padding=1 if stride == 1 else (1, 0, 0),
                    bias=not config.batch_norm,
                ),
                nn.BatchNorm3d(output_channels) if config.batch_norm else nn.Identity(),
                nn.ReLU(inplace=True),
            )
            for input_channels, output_channels, stride in zip(
                (3, *self.channels[:-1]), self.channels, self.strides, strict=True
            )
        )

    def forward(self, clips: Tensor) -> list[Tensor]:
        features, current = [], clips.contiguous(memory_format=torch.channels_last_3d)
        for layer, stride in zip(self.layers, self.strides, strict=True):
            if stride > 1:  # TensorFlow's SAME, which pads an even length at its end only
                # This is `n % 2`, in a form that export's symbolic shapes simplify faster.
                top, left = ((n + 1) // 2 * 2 - n for n in current.shape[-2:])
                current = functional.pad(current, (left, 1, top, 1))
            features.append(current := layer(current))
        return features


class TwoStreamEncoder(nn.Module):
    """One ResNet encodes each frame, and also an image of its differences to adjacent frames.

    Each level concatenates both streams. A sixth level concatenates the last two, for the capsules.
    """

    def __init__(self, config: ResNetConfig) -> None:
        super().__init__()
        self.resnet = ResNet(config)
        concatenated = [2 * channels for channels in ResNet.channels]
        self.channels = (*concatenated, concatenated[-2] + concatenated[-1])

    def forward(self, clips: Tensor) -> list[Tensor]:
        backward_difference, gray, forward_difference = _compute_frame_differences(clips)
        # Red is the difference to the previous frame, and blue to the next. No motion is mid gray.
        motion = 0.45 + torch.cat([backward_difference, 0 * gray, forward_difference], 1)
        levels = self.resnet(torch.cat([clips, motion]).transpose(1, 2).flatten(0, 1))
        pooled = functional.adaptive_avg_pool2d(levels[-2], levels[-1].shape[2:])
        levels.append(torch.cat([pooled, levels[-1]], 1))
        return [
            torch.cat(level.unflatten(0, (2, clips.size(0), -1)).transpose(2, 3).unbind(), 1)
            for level in levels
        ]


class VitEncoder(nn.Module):
    """A per-frame transformer encodes appearance, and small 3D convolutions encode motion.

    Adapters between the transformer's blocks mix adjacent frames (Pan et al. 2022). The levels
    are those of the convolutions, followed by the concatenation of both streams.
    """

    def __init__(self, config: VideoVitConfig) -> None:
        super().__init__()
        self.vit, self.motion = Vit(config), Conv3dEncoder(config.motion)
        self.adapters = nn.ModuleList(
            _Adapter(config.width, config.adapter_channels)
            for _ in range(config.depth)
            if config.adapter_channels
        )
        self.channels = (*self.motion.channels, 2 * config.width + self.motion.channels[-1])

    def forward(self, clips: Tensor) -> list[Tensor]:
        frame_count = clips.shape[2]
        patches, class_token = self.vit(
            clips.transpose(1, 2).flatten(0, 1),
            (lambda index, tokens: self.adapters[index](tokens, frame_count))
            if self.adapters
            else None,
        )
        levels = self.motion(torch.cat(_compute_frame_differences(clips), 1))
        motion_features = levels[-1].transpose(1, 2).flatten(0, 1)
        motion_features = functional.interpolate(
            motion_features, patches.shape[2:], mode="bilinear"
        )
        streams = patches, class_token[..., None, None].expand_as(patches), motion_features
        concatenated = torch.cat([stream.movedim(1, -1) for stream in streams], -1)
        return [*levels, concatenated.unflatten(0, (-1, frame_count)).movedim(-1, 1)]


class _Adapter(nn.Module):
    def __init__(self, width: int, channels: int) -> None:
        super().__init__()
        self.narrow, self.widen = nn.Linear(width, channels), nn.Linear(channels, width, bias=False)
        self.mix = nn.Conv3d(channels, channels, (3, 1, 1), padding=(1, 0, 0))
        nn.init.zeros_(self.widen.weight)  # so that training starts from the pretrained features

    def forward(self, tokens: Tensor, frame_count: int) -> Tensor:
        hidden = self.narrow(functional.layer_norm(tokens, tokens.shape[-1:], eps=ADAPTER_EPSILON))
        volume = hidden.view(-1, frame_count, hidden.shape[1], 1, hidden.shape[2])
        mixed = self.mix(volume.movedim(-1, 1)).movedim(1, -1).reshape(hidden.shape)
        return torch.add(tokens, self.widen(functional.gelu(mixed)), alpha=ADAPTER_GAIN)


def _compute_frame_differences(clips: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return grayscale (previous - current, current, next - current), each [B, 1, F, H, W]."""
    gray = clips.mean(1, keepdim=True)
    differences = functional.pad(gray.diff(dim=2), (0, 0, 0, 0, 1, 1))
    return -differences[:, :, :-1], gray, differences[:, :, 1:]
