"""Immutable network configs. The defaults are the papers' values. Does not import PyTorch."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt, model_validator

from capsight import limits

# File size bounds every dimension that has weights. These have none, but cost time or memory.
SmallCount = Annotated[int, Field(ge=1, le=32)]
Padding = Annotated[int, Field(ge=0, le=32)]
LayerCount = Annotated[int, Field(ge=1, le=256)]
_MAX_UPSAMPLING_FACTOR = 4096  # the product of all decoder strides
Triple = tuple[PositiveInt, PositiveInt, PositiveInt]  # frames, rows, columns


class FrozenModel(BaseModel):
    """Base class of the schemas of stored files: cards, recipes and experiments.

    A field's stored key never changes: to rename a field, declare the key with `stored_as`.
    `model_dump` writes stored keys. Constructors accept both kinds of name, so file contents are
    validated with `by_name=False`, which accepts stored keys only.
    """

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        validate_by_name=True,
        serialize_by_alias=True,
    )


def stored_as(key: str) -> Any:
    """Declare a field's key in stored files: `name: Annotated[int, stored_as("key")]`."""
    return Field(alias=key)


class ResNetConfig(FrozenModel):
    """ResNet-18. Its stem and four stages give features at strides 4, 4, 8, 16 and 32."""

    kind: Literal["resnet18"] = "resnet18"
    frozen_stage_count: Annotated[int, stored_as("frozen")] = Field(default=0, ge=0, le=5)
    freeze_batch_norm: Annotated[bool, stored_as("fixed_statistics")] = False
    widths: tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt] = (64, 128, 256, 512)


class VitConfig(FrozenModel):
    """DINOv2's vision transformer. The defaults are those of DINOv2-small."""

    kind: Literal["vit"] = "vit"
    width: PositiveInt = Field(default=384, multiple_of=64)
    depth: LayerCount = 12
    # Input pixels per patch. The input is resized so that each patch has 14x14 pixels.
    patch_stride: Annotated[int, stored_as("cell")] = Field(default=14, ge=4, le=256)
    drop_path: float = Field(default=0.0, ge=0, lt=1)


class Conv3dConfig(FrozenModel):
    """A stack of 3x3x3 convolutions with ReLU."""

    kind: Literal["conv3d"] = "conv3d"
    channels: tuple[PositiveInt, ...] = Field(default=(64, 128, 256, 256, 512, 512), min_length=1)
    strides: tuple[SmallCount, ...] = (1, 2, 1, 2, 1, 1)
    batch_norm: bool = False
    depth: LayerCount | None = None  # truncates the stack, or extends it with stride-1 layers

    def get_layer_shapes(self) -> list[tuple[int, int]]:
        """Return (output channels, stride) for each layer."""
        shapes = list(zip(self.channels, self.strides, strict=True))
        depth = self.depth or len(shapes)
        return (shapes + [(self.channels[-1], 1)] * depth)[:depth]

    @model_validator(mode="after")
    def _check_depth(self) -> Self:
        if len(self.channels) != len(self.strides):
            raise ValueError(f"got {len(self.strides)} strides, expected {len(self.channels)}")
        if any(stride > 1 for stride in self.strides[len(self.get_layer_shapes()) :]):
            raise ValueError(f"a depth of {self.depth} would drop a layer that has a stride")
        return self


class VideoVitConfig(VitConfig):
    """A per-frame transformer in parallel with 3D convolutions on frame differences."""

    # The width of the temporal adapter before each block; 0 disables the adapters.
    adapter_channels: Annotated[NonNegativeInt, stored_as("adapter")] = 64
    motion: Conv3dConfig = Conv3dConfig(
        channels=(16, 32, 48, 64), strides=(2, 2, 2, 2), batch_norm=True
    )


class RoutingConfig(FrozenModel):
    routing: Literal["em", "vb", "plain"]  # "plain" replaces capsule layers with convolutions
    iterations: SmallCount = 3
    variance_floor: float = Field(default=0.0, ge=0)
    coordinates: Literal["index", "scaled", False]
    initialization: Literal["paper", "identity"] = "paper"  # of "em" routing


class CapsuleLayer(FrozenModel):
    types: PositiveInt
    kernel: tuple[PositiveInt, ...]
    stride: SmallCount | tuple[SmallCount, ...] = 1
    padding: Padding | tuple[Padding, ...] = 0


class DecoderStage(FrozenModel):
    """A transposed convolution, whose output is concatenated with a convolution of `skip`."""

    channels: PositiveInt
    kernel: Triple = (1, 3, 3)
    stride: Triple = (1, 1, 1)
    padded: bool = True  # TensorFlow's SAME; otherwise VALID
    skip: Literal["primary", "secondary"] | NonNegativeInt | None = None  # or a layer index
    skip_kernel: Triple = (1, 3, 3)


class VideoCapsuleNetConfig(RoutingConfig):
    network: Literal["videocapsulenet"] = "videocapsulenet"
    classes: PositiveInt = Field(default=24, le=limits.CLASSES)
    encoder: Conv3dConfig | ResNetConfig | VideoVitConfig = Field(
        default=Conv3dConfig(), discriminator="kind"
    )
    dropout: float = Field(default=0.0, ge=0, lt=1)  # of the encoder's last channels
    primary: CapsuleLayer = CapsuleLayer(types=32, kernel=(3, 9, 9))
    primary_norm: bool = False
    primary_relu: bool = False
    secondary: CapsuleLayer = CapsuleLayer(types=32, kernel=(3, 5, 5), stride=(1, 2, 2))
    pool: bool = True
    routing: Literal["em", "vb", "plain"] = "em"
    coordinates: Literal["index", "scaled", False] = "index"
    readout: bool = False  # add a linear function of a class capsule's pose to its logit
    # The size of the first feature map that is decoded from the class capsule.
    coarse_grid: Annotated[Triple, stored_as("rough_grid")] = (4, 8, 8)
    decoder: tuple[DecoderStage, ...] = (
        DecoderStage(channels=128, skip="secondary"),
        DecoderStage(
            channels=128, kernel=(3, 6, 6), stride=(1, 2, 2), padded=False, skip="primary"
        ),
        DecoderStage(channels=256, kernel=(3, 9, 9), padded=False),
        DecoderStage(channels=256, stride=(1, 2, 2)),
        DecoderStage(channels=256, stride=(1, 2, 2)),
    )
    boxes: NonNegativeInt | None = None  # the index of the decoder stage that feeds the box head
    extra_skips: bool = False  # from the encoder's first layer at each resolution

    def get_decoder_stages(self) -> tuple[DecoderStage, ...]:
        """Return the decoder stages, with any extra skips added to the last stages without one."""
        if not (self.extra_skips and isinstance(self.encoder, Conv3dConfig)):
            return self.decoder
        stages = list(self.decoder)
        first_layer_indices = [
            index
            for index, (_, stride) in enumerate(self.encoder.get_layer_shapes())
            if stride > 1 or not index
        ]
        for stage_index, layer in zip(
            reversed(range(len(stages))), first_layer_indices, strict=False
        ):
            if stages[stage_index].skip is None:
                stages[stage_index] = stages[stage_index].model_copy(update={"skip": layer})
        return tuple(stages)

    @model_validator(mode="after")
    def _check_upsampling_factor(self) -> Self:
        if (
            math.prod(step for stage in self.decoder for step in stage.stride)
            > _MAX_UPSAMPLING_FACTOR
        ):
            raise ValueError(
                f"the decoder's strides multiply to over the limit of {_MAX_UPSAMPLING_FACTOR}"
            )
        return self

    @model_validator(mode="after")
    def _check_extra_skips(self) -> Self:
        if self.extra_skips and self.get_decoder_stages() == self.decoder:
            raise ValueError("extra_skips: every eligible decoder stage already has a skip")
        return self


class ResidualConfig(FrozenModel):
    """CapsulePose's encoder: 9x9 convolutions, each with a 1x1 residual."""

    kind: Literal["residual"] = "residual"
    channels: tuple[PositiveInt, ...] = (32, 64, 128, 64)
    strides: tuple[SmallCount, ...] = (2, 2, 2, 3)
    extra_padding: tuple[Padding, ...] = (0, 0, 0, 3)
    dropout: float = Field(default=0.3, ge=0, lt=1)


class DenseHeadsConfig(FrozenModel):
    """The paper's three dense networks on the joint capsules."""

    kind: Literal["dense"] = "dense"
    widths: tuple[PositiveInt, ...] = (1024, 2048)
    heatmap_widths: tuple[PositiveInt, ...] = (1024, 128)
    heatmap_side: PositiveInt = 64  # before 4x upsampling
    upsampling: Literal["transposed", "bilinear", "bicubic"] = "transposed"
    maps: Literal["heatmaps", "depth"] = "heatmaps"  # the output of the third network
    dropout: float = Field(default=0.3, ge=0, lt=1)


class QueryHeadsConfig(FrozenModel):
    """Each joint capsule is a query on the finest level of a feature pyramid."""

    kind: Literal["query"] = "query"
    channels: tuple[PositiveInt, ...] = (128, 96, 48)  # from coarse to fine
    widths: tuple[PositiveInt, ...] = (512, 512)  # of the 3D head
    # The hidden widths of an MLP that lifts 2D joints to an initial 3D estimate.
    lifter_widths: Annotated[tuple[PositiveInt, ...], stored_as("lifter")] = ()
    # Pool the features at each joint, to predict its visibility and refine its depth.
    use_local_features: Annotated[bool, stored_as("local")] = False
    # The number of leading joints that have 3D labels; None means all. The other joints take the
    # mean depth of the joints in the index range `anchor_joints`.
    lifted_joint_count: PositiveInt | None = None
    anchor_joints: tuple[NonNegativeInt, PositiveInt] = (0, 1)


class CapsulePoseConfig(RoutingConfig):
    network: Literal["capsulepose"] = "capsulepose"
    joints: PositiveInt = Field(default=17, le=limits.JOINTS)
    encoder: ResidualConfig | ResNetConfig | VitConfig = Field(
        default=ResidualConfig(), discriminator="kind"
    )
    primary: CapsuleLayer = CapsuleLayer(types=8, kernel=(1, 1))
    convolutional: tuple[CapsuleLayer, ...] = (
        CapsuleLayer(types=16, kernel=(3, 3), stride=2),
        CapsuleLayer(types=16, kernel=(3, 3)),
    )
    routing: Literal["em", "vb", "plain"] = "vb"
    coordinates: Literal["index", "scaled", False] = "scaled"
    heads: DenseHeadsConfig | QueryHeadsConfig = Field(
        default=DenseHeadsConfig(), discriminator="kind"
    )

    @property
    def predicts_depth(self) -> bool:
        return self.heads.kind == "dense" and self.heads.maps == "depth"

    @model_validator(mode="after")
    def _check_lifted_joints(self) -> Self:
        if self.heads.kind == "query" and (count := self.heads.lifted_joint_count):
            start, stop = self.heads.anchor_joints
            if not start < stop <= count:
                raise ValueError(
                    f"anchor_joints is {[start, stop]}, expected a range in 0..{count}"
                )
        return self


class PersonDetectorConfig(FrozenModel):
    network: Literal["detector"] = "detector"
    encoder: ResNetConfig = ResNetConfig(widths=(32, 64, 160, 320))
    pyramid_widths: tuple[PositiveInt, PositiveInt] = (128, 96)  # at strides 16 and 8
    head_width: PositiveInt = 64
