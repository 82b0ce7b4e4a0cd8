"""A recipe is a TOML file with every setting of a training run."""

import difflib
import math
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from capsight.data.samples import VALIDATION_SHARE
from capsight.data.subsets import Subset
from capsight.errors import CapsightError, format_validation_error, get_first_error
from capsight.formats.settings import read_settings
from capsight.models.configs import (
    CapsulePoseConfig,
    FrozenModel,
    PersonDetectorConfig,
    VideoCapsuleNetConfig,
    stored_as,
)
from capsight.models.presets import get_preset
from capsight.runtime.backend import FloatPrecision
from capsight.weights.card import ActionPreprocessing, DetectorPreprocessing, PosePreprocessing
from capsight.weights.file import Storage
from capsight.weights.header import read_card

RECIPES = Path(__file__).parent / "recipes"

PoseLossTerm = Literal["3d", "2d", "maps", "inverse_graphics"]
Fraction = Annotated[float, Field(ge=0, le=1)]
DecayRate = Annotated[float, Field(ge=0, lt=1)]
ScaleFactor = Annotated[float, Field(ge=1, le=100)]
Offset = Annotated[float, Field(ge=0, le=100)]
Count = Annotated[int, Field(ge=1, le=10**9)]
CropSide = Annotated[int, Field(ge=1, le=4096)]


class OptimizerConfig(FrozenModel):
    """AdamW, which is Adam if `weight_decay` is 0."""

    learning_rate: Annotated[PositiveFloat, stored_as("rate")] = 1e-3
    # Of the backbone: None means `learning_rate`, and 0 freezes it.
    encoder_learning_rate: Annotated[NonNegativeFloat | None, stored_as("encoder_rate")] = None
    layer_decay: Fraction = 1.0  # layer-wise learning rate decay of a transformer
    betas: tuple[DecayRate, DecayRate] = (0.9, 0.999)
    epsilon: PositiveFloat = 1e-8
    weight_decay: NonNegativeFloat = 0.0
    schedule: Literal["constant", "cosine"] = "constant"  # cosine includes a linear warmup
    max_gradient_norm: Annotated[PositiveFloat | None, stored_as("clip")] = None
    muon: bool = False  # Muon instead of AdamW for the hidden convolution weights


class AugmentationConfig(FrozenModel):
    """The limits and probabilities of data augmentation. Offsets are fractions of the crop."""

    flip: Annotated[bool, stored_as("mirror")] = False
    max_zoom: Annotated[ScaleFactor, stored_as("zoom")] = 1.0  # in or out
    max_shift: Annotated[Offset, stored_as("shift")] = 0.0
    max_rotation_degrees: Annotated[NonNegativeFloat, stored_as("turn")] = 0.0
    # The probability of a rotation by any angle; for the detector, by a multiple of 90 degrees.
    full_rotation_probability: Annotated[Fraction, stored_as("full_rotation")] = 0.0
    color_jitter: Annotated[Fraction, stored_as("colour")] = 0.0
    occlusion_probability: Annotated[Fraction, stored_as("hide")] = 0.0
    max_speed_factor: Annotated[ScaleFactor, stored_as("speed")] = 1.0  # of a clip
    blur_probability: Annotated[Fraction, stored_as("blur")] = 0.0
    # Crop to the joints' bounding box, as the second pass of prediction does.
    tight_box_probability: Annotated[Fraction, stored_as("tight")] = 0.0
    truncation_probability: Annotated[Fraction, stored_as("cut")] = 0.0  # by the image border
    max_camera_drift: Annotated[Offset, stored_as("drift")] = 0.0  # during a clip
    side_by_side_probability: Annotated[Fraction, stored_as("join")] = 0.0  # of two clips


class ImageCacheConfig(FrozenModel):
    """Keeps all training images in the device's memory, and augments whole batches there."""

    side: CropSide = 256  # each image is stretched to a square of this side
    synthetic_count: Count = 30_000  # the samples to render of each synthetic data set


class BaseRecipe(FrozenModel):
    """The settings of every task. A subclass adds `model` and `preprocessing`."""

    preset: str | None = None
    # A shipped model or a weights file to fine-tune; replaces `preset`.
    initial_model: Annotated[str | None, stored_as("start")] = None
    pretrained: str | None = None  # backbone weights: a Hugging Face model or a file
    freeze_encoder: bool = False
    steps: Count | None = None
    epochs: float | None = Field(default=None, gt=0, le=1e9)  # used if `steps` is None
    # The learning rate schedule is compressed to end within this limit.
    time_limit_minutes: Annotated[PositiveFloat | None, stored_as("minutes")] = None
    batch_size: Count = Field(alias="batch")  # per step, over all accumulation steps and devices
    accumulation_steps: Annotated[PositiveInt, stored_as("accumulate")] = 1
    # Each round ends with validation and a checkpoint.
    round_count: Annotated[PositiveInt, stored_as("rounds")] = 10
    seed: NonNegativeInt = Field(default=0, lt=2**63)
    precision: FloatPrecision = "auto"
    compile: bool = False  # with torch.compile, on CUDA only; compilation takes minutes
    validation: float = Field(default=VALIDATION_SHARE, ge=0, lt=1)
    fold: PositiveInt = 1
    subset: Subset = Subset()
    storage: Storage = "float32"
    optimizer: Annotated[OptimizerConfig, stored_as("optimiser")] = OptimizerConfig()
    augmentation: Annotated[AugmentationConfig, stored_as("augment")] = AugmentationConfig()
    # The fraction of samples that are background images without people, if any are given.
    negative_fraction: Annotated[Fraction, stored_as("empty_share")] = 0.0
    tensorboard: bool = False

    @model_validator(mode="after")
    def _check_length(self) -> Self:
        if self.steps is None and self.epochs is None:
            raise ValueError("give steps or epochs")
        return self

    def get_step_count(self, sample_count: int) -> int:
        """Return the number of optimizer steps for a training set of `sample_count` samples."""
        return self.steps or max(1, math.ceil((self.epochs or 0) * sample_count / self.batch_size))


class PoseRecipe(BaseRecipe):
    model: CapsulePoseConfig
    preprocessing: PosePreprocessing = PosePreprocessing()
    # The fraction of synthetic samples, when real and synthetic data are mixed.
    synthetic_fraction: Annotated[Fraction, stored_as("generated_share")] = 0.25
    heatmap_sigma: PositiveFloat = 0.02  # as a fraction of the crop side
    joint_loss: Literal["squared", "distance"] = "squared"
    # "full" maps data sets with different skeletons onto the 22 joints, and needs `image_cache`.
    skeleton: Literal["data", "full"] = "data"
    image_cache: ImageCacheConfig | None = None
    teacher: str | None = None  # a model to distill; it also labels the actors of action sets
    loss_terms: Annotated[tuple[PoseLossTerm, ...], stored_as("tasks")] = Field(
        default=get_args(PoseLossTerm), min_length=1
    )

    @model_validator(mode="after")
    def _check_image_cache(self) -> Self:
        if self.skeleton == "full" and not self.image_cache:
            raise ValueError('skeleton = "full" requires the table image_cache')
        if self.image_cache and self.model.predicts_depth:
            raise ValueError("image_cache holds no depth maps, which model.heads.maps=depth needs")
        return self


class DetectorRecipe(BaseRecipe):
    model: PersonDetectorConfig
    preprocessing: DetectorPreprocessing = DetectorPreprocessing()
    image_cache: ImageCacheConfig = ImageCacheConfig()
    crop_side: CropSide = Field(default=352, multiple_of=32)
    mosaic_probability: Fraction = 0.5
    synthetic_fraction: Annotated[Fraction, stored_as("generated_share")] = 0.05


class ActionRecipe(BaseRecipe):
    model: VideoCapsuleNetConfig
    preprocessing: ActionPreprocessing = ActionPreprocessing()
    # The width and height of the training crop, in pixels of the resized frame.
    crop_size: tuple[CropSide, CropSide] = Field(default=(112, 112), alias="view")
    margin: tuple[Fraction, Fraction] = (0.2, 0.9)  # of the spread loss, at the first and last step
    mask_weight: NonNegativeFloat = 0.0002 * 8 * 112 * 112
    softmax_weight: NonNegativeFloat = 0.0
    class_weight: NonNegativeFloat = 1.0  # of the sum of the spread and softmax losses
    reconstruction_weight: NonNegativeFloat = 0.0  # above 0, adds a reconstruction head
    # The fraction of clips sampled uniformly from a video, not from an action track.
    uniform_clip_fraction: Annotated[Fraction, stored_as("idle_share")] = 0.0
    silhouettes: tuple[str, ...] = ()  # files of model-labelled masks for the data's boxes


Recipe = PoseRecipe | ActionRecipe | DetectorRecipe

_RECIPE_TYPE_BY_NETWORK: dict[str, type[Recipe]] = {
    "capsulepose": PoseRecipe,
    "detector": DetectorRecipe,
    "videocapsulenet": ActionRecipe,
}


def read_recipe(name: str, overrides: Sequence[str] = ()) -> Recipe:
    """Read a shipped recipe, a TOML file or a run's recipe.json.

    `overrides` have the form `key=value` or `table.key=value`. The table `model` overrides the
    config of the preset, or of the model in `start`.
    """
    settings = read_settings("recipe", name, RECIPES)
    if name.endswith(".json"):
        settings.pop("data", None)
    try:
        for override in overrides:
            settings = _merge_settings(settings, _parse_override(override))
    except RecursionError as error:
        raise CapsightError(f"{name}: the settings are nested too deeply") from error
    inherited = _get_inherited_settings(name, settings)
    recipe_type = _RECIPE_TYPE_BY_NETWORK[inherited["model"]["network"]]
    try:
        return recipe_type.model_validate(_merge_settings(inherited, settings), by_name=False)
    except ValidationError as error:
        raise CapsightError(
            f"{name}: {format_validation_error(error)}{_suggest_key(recipe_type, error)}"
        ) from error


def _get_inherited_settings(name: str, settings: dict[str, Any]) -> dict[str, Any]:
    """Return the settings that come from the model in `start`, or else from `preset`."""
    if isinstance(settings.get("start"), str):
        card = read_card(settings["start"])
        return {"model": card.config.model_dump(), "preprocessing": card.preprocessing.model_dump()}
    if isinstance(settings.get("preset"), str):
        return {"model": get_preset(settings["preset"]).model_dump()}
    raise CapsightError(f"{name}: the recipe names no preset, and no model to start from")


def _suggest_key(recipe_type: type[Recipe], error: ValidationError) -> str:
    """For an unknown key, suggest the closest valid one, preferring keys of the same table."""
    first_error = get_first_error(error)
    if first_error["type"] != "extra_forbidden":
        return ""
    keys, unknown_key = list(iterate_stored_keys(recipe_type)), str(first_error["loc"][-1])
    table = ".".join(str(part) for part in first_error["loc"][:-1][:2])
    for candidates in [key for key in keys if key.rpartition(".")[0] == table], keys:
        key_by_leaf = {key.rpartition(".")[2]: key for key in reversed(candidates)}
        if matches := difflib.get_close_matches(unknown_key, key_by_leaf, n=1):
            return f"; did you mean {key_by_leaf[matches[0]]!r}?"
    return ""


def iterate_stored_keys(schema: type[FrozenModel]) -> Iterator[str]:
    """Yield the dotted stored keys of `schema` and of the schemas nested in it."""
    for name, field in schema.model_fields.items():
        yield (key := field.alias or name)
        for nested in get_args(field.annotation) or [field.annotation]:
            if isinstance(nested, type) and issubclass(nested, FrozenModel):
                yield from (f"{key}.{nested_key}" for nested_key in iterate_stored_keys(nested))


def _parse_override(override: str) -> dict[str, Any]:
    key, separator, text = override.partition("=")
    if not separator:
        raise CapsightError(f"{override!r} is not key=value")
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except ValueError:
        value = None if text == "none" else text
    for part in reversed(key.strip().split(".")):
        value = {part: value}
    return value


def _merge_settings(base: Any, overrides: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(overrides, dict)):
        return overrides
    if overrides.get("kind", base.get("kind")) != base.get("kind"):  # a different schema
        return overrides
    return base | {key: _merge_settings(base.get(key), value) for key, value in overrides.items()}
