"""Named network configs, and the factory that builds a network from a config."""

from collections.abc import Callable
from typing import Any, overload

from capsight.errors import CapsightError, create_unknown_name_error
from capsight.models.capsulepose.network import CapsulePose
from capsight.models.configs import (
    CapsuleLayer,
    CapsulePoseConfig,
    Conv3dConfig,
    DecoderStage,
    DenseHeadsConfig,
    PersonDetectorConfig,
    QueryHeadsConfig,
    ResidualConfig,
    ResNetConfig,
    VideoCapsuleNetConfig,
    VideoVitConfig,
    VitConfig,
)
from capsight.models.detector import PersonDetector
from capsight.models.videocapsulenet.network import VideoCapsuleNet

Config = VideoCapsuleNetConfig | CapsulePoseConfig | PersonDetectorConfig
Network = VideoCapsuleNet | CapsulePose | PersonDetector

_NETWORK_TYPES: dict[str, Callable[[Any], Network]] = {
    "capsulepose": CapsulePose,
    "detector": PersonDetector,
    "videocapsulenet": VideoCapsuleNet,
}

PRESETS: dict[str, Config] = {
    "videocapsulenet-paper": VideoCapsuleNetConfig(),
    "videocapsulenet-resnet18": VideoCapsuleNetConfig(
        classes=21,
        encoder=ResNetConfig(frozen_stage_count=5, freeze_batch_norm=True),
        dropout=0.4,
        primary_norm=True,
        primary=CapsuleLayer(types=32, kernel=(1, 1, 1)),
        secondary=CapsuleLayer(types=32, kernel=(3, 3, 3), stride=(1, 2, 2), padding=(0, 1, 1)),
        coordinates="scaled",
        coarse_grid=(2, 3, 4),
        decoder=(
            DecoderStage(channels=32, skip="secondary", skip_kernel=(1, 1, 1)),
            DecoderStage(channels=48, stride=(2, 2, 2), kernel=(3, 3, 3), skip="primary"),
            DecoderStage(channels=48, stride=(1, 2, 2), skip=3, skip_kernel=(1, 1, 1)),
            DecoderStage(channels=48, kernel=(3, 3, 3)),
            DecoderStage(channels=24, stride=(1, 2, 2), skip=2, skip_kernel=(1, 1, 1)),
        ),
    ),
    "videocapsulenet-dinov2": VideoCapsuleNetConfig(
        classes=29,
        encoder=VideoVitConfig(),
        dropout=0.2,
        primary_norm=True,
        primary=CapsuleLayer(types=32, kernel=(1, 1, 1)),
        secondary=CapsuleLayer(types=32, kernel=(2, 2, 2), stride=2),
        coordinates="scaled",
        variance_floor=0.01,
        readout=True,
        coarse_grid=(2, 3, 4),
        decoder=(
            DecoderStage(channels=32, skip="secondary", skip_kernel=(1, 1, 1)),
            DecoderStage(
                channels=96, kernel=(2, 2, 2), stride=(2, 2, 2), skip=4, skip_kernel=(1, 1, 1)
            ),
            DecoderStage(channels=96, kernel=(3, 1, 1)),
            DecoderStage(channels=48, kernel=(1, 4, 4), stride=(1, 2, 2), skip=2),
            DecoderStage(channels=64),
            DecoderStage(channels=16, kernel=(1, 2, 2), stride=(1, 2, 2), skip=1),
        ),
        boxes=4,
    ),
    "videocapsulenet-tiny": VideoCapsuleNetConfig(
        classes=4,
        encoder=Conv3dConfig(channels=(16, 32, 64, 64), strides=(2, 2, 2, 1), batch_norm=True),
        primary=CapsuleLayer(types=8, kernel=(3, 3, 3)),
        primary_norm=True,
        secondary=CapsuleLayer(types=16, kernel=(3, 3, 3), stride=(1, 2, 2), padding=(0, 1, 1)),
        coordinates="scaled",
        variance_floor=0.01,  # without it, EM routing stays at chance on a black background
        coarse_grid=(4, 3, 3),
        decoder=(
            DecoderStage(channels=16, skip="secondary", skip_kernel=(1, 1, 1)),
            DecoderStage(channels=16, stride=(1, 2, 2), skip="primary", skip_kernel=(1, 1, 1)),
            DecoderStage(channels=16, kernel=(3, 3, 3), padded=False),
            DecoderStage(channels=8, stride=(1, 2, 2), skip=1, skip_kernel=(1, 1, 1)),
            DecoderStage(channels=8, stride=(1, 2, 2), skip=0, skip_kernel=(1, 1, 1)),
        ),
    ),
    # The two miniatures keep the papers' layouts, for experiments that take a minute each.
    "videocapsulenet-miniature": VideoCapsuleNetConfig(
        classes=4,
        encoder=Conv3dConfig(
            channels=(16, 16, 32, 32, 32, 32), strides=(2, 2, 1, 2, 1, 1), batch_norm=True
        ),
        primary=CapsuleLayer(types=8, kernel=(3, 1, 1)),
        primary_norm=True,
        secondary=CapsuleLayer(types=8, kernel=(3, 3, 3), stride=(1, 2, 2), padding=(0, 1, 1)),
        coordinates="scaled",
        variance_floor=0.01,
        coarse_grid=(4, 2, 2),
        decoder=(
            DecoderStage(channels=16, skip="secondary", skip_kernel=(1, 1, 1)),
            DecoderStage(
                channels=16, kernel=(3, 2, 2), stride=(1, 2, 2), padded=False, skip="primary"
            ),
            DecoderStage(channels=16, kernel=(3, 1, 1), padded=False),
            DecoderStage(channels=16, kernel=(1, 2, 2), stride=(1, 2, 2)),
            DecoderStage(channels=8, kernel=(1, 2, 2), stride=(1, 2, 2)),
        ),
    ),
    "capsulepose-miniature": CapsulePoseConfig(
        encoder=ResidualConfig(
            channels=(16, 16, 32), strides=(2, 2, 2), extra_padding=(0, 0, 0), dropout=0
        ),
        convolutional=(CapsuleLayer(types=8, kernel=(3, 3), stride=2),),
        heads=DenseHeadsConfig(
            widths=(256, 256), heatmap_widths=(256, 128), heatmap_side=8, dropout=0
        ),
    ),
    "capsulepose-paper": CapsulePoseConfig(),
    "capsulepose-resnet18": CapsulePoseConfig(
        encoder=ResNetConfig(frozen_stage_count=1),
        convolutional=(CapsuleLayer(types=16, kernel=(3, 3)),),
        heads=QueryHeadsConfig(lifter_widths=(512, 512, 512), use_local_features=True),
    ),
    "capsulepose-dinov2": CapsulePoseConfig(
        encoder=VitConfig(patch_stride=10, drop_path=0.2),
        convolutional=(CapsuleLayer(types=16, kernel=(3, 3)),),
        heads=QueryHeadsConfig(
            channels=(192, 96), lifter_widths=(512, 512, 512), use_local_features=True
        ),
    ),
    "person-detector": PersonDetectorConfig(),
}


def get_preset(name: str) -> Config:
    if name not in PRESETS:
        raise create_unknown_name_error("preset", name, PRESETS)
    return PRESETS[name]


@overload
def build(config: VideoCapsuleNetConfig) -> VideoCapsuleNet: ...
@overload
def build(config: CapsulePoseConfig) -> CapsulePose: ...
@overload
def build(config: PersonDetectorConfig) -> PersonDetector: ...
@overload
def build(config: str) -> Network: ...
def build(config: str | Config) -> Network:
    """Build a randomly initialized network from a preset name or a config."""
    if isinstance(config, str):
        config = get_preset(config)
    try:
        return _NETWORK_TYPES[config.network](config)
    except (ValueError, LookupError, TypeError, RuntimeError, ArithmeticError) as error:
        reason = f"{type(error).__name__}: {error}".splitlines()[0]
        raise CapsightError(f"model: inconsistent or oversized layers ({reason})") from error
