"""The model card: the config, preprocessing and provenance in a weights file's header.

Does not import PyTorch.
"""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from capsight import limits
from capsight.errors import CapsightError, format_validation_error
from capsight.models.configs import (
    CapsulePoseConfig,
    FrozenModel,
    PersonDetectorConfig,
    VideoCapsuleNetConfig,
    stored_as,
)
from capsight.structures.crop import Box, Crop, Size
from capsight.structures.skeleton import Skeleton
from capsight.weights.stored_array import StoredArray

FORMAT = 1
CARD_KEY = "capsight"  # in a file's metadata
# Frames beyond this aspect ratio are squeezed, which bounds the network's input size.
_MAX_ASPECT_RATIO = 3
_DETECTOR_MULTIPLE = 32  # the stride of its encoder


class PosePreprocessing(FrozenModel):
    side: PositiveInt = Field(default=256, le=1024)  # of the square crop, in pixels
    margin: float = Field(default=1.25, ge=0.1, le=10)  # crop side / longer side of a tight box
    reach: PositiveFloat = 1250.0  # millimeters from the pelvis per unit of the 3D output
    refine: bool = False  # run a second pass on a tighter crop, and a flip test on still images
    # The flip test doubles the cost, so it is skipped in a photo with more detections than this.
    max_flip_test_count: NonNegativeInt | None = None
    rotation_test: bool = False  # also try a person in a wide box rotated by 90 degrees each way

    def get_crop(self, source: Size, box: Box | None) -> Crop:
        """Return the crop around a person's tight `box`, or the whole image if it is None."""
        if box is None:
            return Crop.square_around((0, 0, *source), self.side)
        return Crop.square_around(box, self.side, self.margin)


class ActionPreprocessing(FrozenModel):
    short_side: PositiveInt = Field(default=120, le=1440)  # frames are scaled to this
    multiple: PositiveInt = 8  # and their long side rounded to a multiple of this
    frames: PositiveInt = Field(default=8, le=256)  # in a clip
    interval: float = Field(default=0.08, ge=1e-4, le=3600)  # seconds between them
    interleaved: PositiveInt = Field(
        default=2, le=16
    )  # clips that alternate frames of one time span

    @model_validator(mode="after")
    def _check_clip_size(self) -> Self:
        if self.multiple >= 2 * self.short_side:
            raise ValueError(
                f"multiple is {self.multiple}, expected less than {2 * self.short_side}"
            )
        if self.frames * self.short_side**2 > limits.CLIP_PIXELS:
            raise ValueError(f"frames x short_side² is over the limit of {limits.CLIP_PIXELS}")
        return self

    def get_crop(self, source: Size) -> Crop:
        """Return the crop that resizes a whole frame of size `source` to the network input."""
        aspect = min(max(source) / min(source), _MAX_ASPECT_RATIO)
        long_side = self.multiple * round(self.short_side * aspect / self.multiple)
        if source[0] >= source[1]:
            return Crop.whole(source, (long_side, self.short_side))
        return Crop.whole(source, (self.short_side, long_side))


class DetectorPreprocessing(FrozenModel):
    side: int = Field(default=336, ge=32, le=2048)  # the geometric mean of the input's sides

    def get_crop(self, source: Size) -> Crop:
        """Return the crop that scales a whole image and pads its sides to a multiple of 32."""
        long_side = self.side * min(math.sqrt(max(source) / min(source)), _MAX_ASPECT_RATIO)
        scale = _DETECTOR_MULTIPLE * round(long_side / _DETECTOR_MULTIPLE) / max(source)
        # Stretching by a few pixels is cheaper than one more row of cells.
        width, height = (
            _DETECTOR_MULTIPLE * max(1, math.ceil(0.97 * scale * side / _DETECTOR_MULTIPLE - 1e-6))
            for side in source
        )
        extent = max(source[0], width / scale), max(source[1], height / scale)
        return Crop((source[0] / 2, source[1] / 2), extent, (width, height))


class Provenance(FrozenModel):
    recipe: dict[str, Any] = Field(default_factory=dict)
    training_data: tuple[str, ...] = ()  # one line of credit for each data set
    # By data set and split, then by metric name.
    metrics: Annotated[dict[str, dict[str, float]], stored_as("figures")] = Field(
        default_factory=dict
    )
    bfloat16_safe: bool = False  # bfloat16 changes no validation metric by over half a point


class PoseCard(Provenance):
    format: int = FORMAT
    task: Literal["pose"] = "pose"
    config: CapsulePoseConfig
    preprocessing: PosePreprocessing
    skeleton: Skeleton
    units: Literal["mm"] = "mm"
    predicts_3d: Annotated[bool, stored_as("knows_3d")] = True  # false if trained without 3D labels

    @property
    def output_names(self) -> tuple[str, ...]:
        """The name of each class capsule."""
        return self.skeleton.joints

    @model_validator(mode="after")
    def _check_joints(self) -> Self:
        if (count := len(self.skeleton.joints)) != self.config.joints:
            raise ValueError(f"the skeleton has {count} joints, expected {self.config.joints}")
        if self.preprocessing.refine and self.config.heads.kind != "query":
            raise ValueError("preprocessing.refine requires query heads")
        return self


class ActorHead(FrozenModel):
    """A linear classifier for one set of weights. Its last class is "no action"."""

    weight: StoredArray  # [K + 1, D], for the descriptors of `compute_descriptor`
    bias: tuple[float, ...]  # [K + 1]
    capsule_weight: float = Field(ge=0, le=100)  # of the class capsules' log-probabilities
    min_probability: float = Field(ge=0, le=1)  # of a tube's label


class ActionCard(Provenance):
    format: int = FORMAT
    task: Literal["action"] = "action"
    config: VideoCapsuleNetConfig
    preprocessing: ActionPreprocessing
    classes: tuple[str, ...]
    actor_head: ActorHead | None = None
    # By linear layer of the transformer, the minimum and maximum [depth, 2, C] of its inputs.
    int8_ranges: dict[str, StoredArray] | None = None

    @property
    def output_names(self) -> tuple[str, ...]:
        """The name of each class capsule."""
        return self.classes

    @model_validator(mode="after")
    def _check_class_count(self) -> Self:
        if len(self.classes) != self.config.classes:
            raise ValueError(f"got {len(self.classes)} class names, expected {self.config.classes}")
        return self

    @model_validator(mode="after")
    def _check_actor_head(self) -> Self:
        if (head := self.actor_head) is None:
            return self
        if self.config.boxes is None:
            raise ValueError("actor_head requires a network with a box head")
        row_count = len(self.classes) + 1
        if head.weight.shape[:-1] != (row_count,) or len(head.bias) != row_count:
            raise ValueError(f"actor_head needs {row_count} rows of weight and of bias")
        return self

    @model_validator(mode="after")
    def _check_int8_ranges(self) -> Self:
        if self.int8_ranges is None:
            return self
        if (encoder := self.config.encoder).kind != "vit":
            raise ValueError(f"int8_ranges requires a vit encoder, not {encoder.kind}")
        shapes = {name: array.shape for name, array in self.int8_ranges.items()}
        names = ["qkv", "mix", "widen"] + ["adapter"] * bool(encoder.adapter_channels)
        expected = dict.fromkeys(names, (encoder.depth, 2, encoder.width))
        if shapes != (expected := expected | {"narrow": (encoder.depth, 2, 1)}):
            raise ValueError(f"int8_ranges has the shapes {shapes}, expected {expected}")
        return self


class DetectorCard(Provenance):
    format: int = FORMAT
    task: Literal["detector"] = "detector"
    config: PersonDetectorConfig
    preprocessing: DetectorPreprocessing

    @property
    def output_names(self) -> tuple[str, ...]:
        return ("person",)


Card = Annotated[PoseCard | ActionCard | DetectorCard, Field(discriminator="task")]


class _FormatVersion(BaseModel):
    format: int


def parse_card(text: str | None, file: object) -> Card:
    """Parse the JSON card `text` from the metadata of `file`, which error messages name."""
    if text is None:
        raise CapsightError(f"{file}: not Capsight weights: the file has no card")
    if len(text) > limits.CARD_CHARACTERS:
        raise CapsightError(
            f"{file}: its card is over the limit of {limits.CARD_CHARACTERS} characters"
        )
    try:
        if (version := _FormatVersion.model_validate_json(text).format) > FORMAT:
            raise CapsightError(f"{file}: weights of format {version} need a newer Capsight")
        return TypeAdapter(Card).validate_json(text, by_name=False)
    except ValidationError as error:
        raise CapsightError(
            f"{file}: the card is damaged or past a limit: {format_validation_error(error)}"
        ) from error
