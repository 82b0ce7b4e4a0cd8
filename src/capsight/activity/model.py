"""The weights file of an activity classifier: safetensors, with a card in its metadata."""

import os
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import safetensors.numpy
from pydantic import AfterValidator, BaseModel, Field, JsonValue, ValidationError

from capsight.activity.network import list_weight_shapes
from capsight.errors import CapsightError, format_validation_error
from capsight.structures.segments import UNKNOWN_LABEL
from capsight.weights.header import (
    ACTIVITY_CARD_KEY,
    ACTIVITY_MODEL,
    TENSOR_CHECKSUM_KEY,
    is_activity_model,
    open_weights,
    verify_checksum,
)

SHIPPED_PATH = Path(__file__).with_name("activity.safetensors")
_BACKGROUND_KEY = "background"


def _check_classes(classes: tuple[str, ...]) -> tuple[str, ...]:
    if len(set(classes)) < len(classes) or classes[-1] != UNKNOWN_LABEL:
        raise ValueError(f"are {list(classes)}, expected distinct names, with {UNKNOWN_LABEL} last")
    return classes


class ActivityCard(BaseModel, frozen=True):
    """The field names are the stored keys."""

    format: Literal[1] = 1
    task: Literal["activity"] = "activity"
    classes: Annotated[tuple[str, ...], Field(min_length=2), AfterValidator(_check_classes)]
    min_probability: float = Field(default=0.5, gt=0, lt=1)  # at which a label starts
    credits: tuple[str, ...] = ()
    training: dict[str, JsonValue] = {}
    metrics: dict[str, JsonValue] = {}


@dataclass(frozen=True)
class ActivityModel:
    card: ActivityCard
    weights: Mapping[str, np.ndarray]
    # Embeddings [N, EMBEDDING_WIDTH] of the shipped model's training data, as float16. They are
    # the examples of unknown for a user's classes.
    background: np.ndarray | None = None

    def encode_file(self) -> bytes:
        """Return the content of a weights file."""
        card_json = self.card.model_dump_json()
        tensors = dict(self.weights)
        if self.background is not None:
            tensors[_BACKGROUND_KEY] = self.background
        checksum = _compute_checksum(card_json, tensors)
        metadata = {ACTIVITY_CARD_KEY: card_json, TENSOR_CHECKSUM_KEY: checksum}
        return safetensors.numpy.save(tensors, metadata)


def load_activity_model(model: str | os.PathLike[str] = ACTIVITY_MODEL) -> ActivityModel:
    """Load the shipped classifier, or a file that `capsight train activity` wrote."""
    path = SHIPPED_PATH if model == ACTIVITY_MODEL else Path(model)
    if not path.is_file():
        raise CapsightError(f"{model}: not a file, expected {ACTIVITY_MODEL} or a weights file")
    with open_weights(path) as file:
        if not is_activity_model(path):
            raise CapsightError(f"{model}: these weights are not an activity classifier")
        metadata = file.metadata()
        try:
            card = ActivityCard.model_validate_json(metadata[ACTIVITY_CARD_KEY])
        except ValidationError as error:
            cause = format_validation_error(error)
            raise CapsightError(f"{model}: the card is damaged or too new: {cause}") from error
        shapes = list_weight_shapes(len(card.classes))
        for name, shape in shapes.items():
            stored = file.get_slice(name)
            if (actual := (stored.get_dtype(), tuple(stored.get_shape()))) != ("F32", shape):
                raise CapsightError(f"{model}: {name} is {actual}, expected {('F32', shape)}")
        weights = {name: file.get_tensor(name) for name in shapes}
        if _BACKGROUND_KEY in file.keys():  # noqa: SIM118
            weights[_BACKGROUND_KEY] = file.get_tensor(_BACKGROUND_KEY)
    checksum = _compute_checksum(metadata[ACTIVITY_CARD_KEY], weights)
    verify_checksum(model, metadata, TENSOR_CHECKSUM_KEY, checksum)
    if not all(np.isfinite(array).all() for array in weights.values()):
        raise CapsightError(f"{model}: the weights have values that are not finite")
    background = weights.pop(_BACKGROUND_KEY, None)
    return ActivityModel(card, weights, background)


def _compute_checksum(card_json: str, weights: Mapping[str, np.ndarray]) -> str:
    checksum = zlib.crc32(card_json.encode())
    for name in sorted(weights):
        checksum = zlib.crc32(weights[name].tobytes(), checksum)
    return f"{checksum:08x}"
