"""Locate a weights file and read its header. Does not import PyTorch."""

import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors

from capsight.errors import CapsightError
from capsight.weights.card import CARD_KEY, Card, parse_card

type ModelName = str | os.PathLike[str]  # a shipped model's name, or a path

SHIPPED_MODELS = ("pose", "pose-accurate", "detector", "action", "motion")
# An activity classifier has no PyTorch network at inference, and a card of its own.
ACTIVITY_MODEL, ACTIVITY_CARD_KEY = "activity", "capsight.activity"
ONNX_PREDICTION_ONLY = "an ONNX file only predicts; give the weights that it was exported from"
# Optional metadata keys. The card has its own checksum, to be verified without the tensors.
TENSOR_CHECKSUM_KEY = "capsight.crc32"
CARD_CHECKSUM_KEY = "capsight.card.crc32"


def is_onnx(model: ModelName) -> bool:
    return Path(model).suffix.lower() == ".onnx"


def is_activity_model(model: ModelName) -> bool:
    if model in SHIPPED_MODELS or not Path(model).is_file():
        return model == ACTIVITY_MODEL
    try:
        with safetensors.safe_open(model, "np") as file:
            return ACTIVITY_CARD_KEY in (file.metadata() or {})
    except safetensors.SafetensorError:
        return False


def get_weights_path(model: ModelName) -> Path:
    """Return the path of an existing weights file, or raise CapsightError."""
    is_shipped = model in SHIPPED_MODELS
    path = Path(__file__).with_name(f"{model}.safetensors") if is_shipped else Path(model)
    if is_onnx(path):
        raise CapsightError(f"{model}: {ONNX_PREDICTION_ONLY}")
    if not path.is_file():
        raise CapsightError(f"{model}: not a weights file, nor one of {', '.join(SHIPPED_MODELS)}")
    return path


@contextmanager
def open_weights(model: ModelName, framework: str = "np") -> Iterator[Any]:
    """Open a weights file with `safetensors.safe_open`."""
    try:
        with safetensors.safe_open(get_weights_path(model), framework) as file:
            yield file
    except safetensors.SafetensorError as error:
        raise CapsightError(f"{model}: damaged, or not a safetensors file ({error})") from error


def read_card(model: ModelName) -> Card:
    """Read and verify the card of a shipped model or a weights file."""
    with open_weights(model) as file:
        metadata = file.metadata() or {}
    if ACTIVITY_CARD_KEY in metadata:
        raise CapsightError(f"{model}: these weights are for activity; use capsight analyze")
    card = parse_card(metadata.get(CARD_KEY), model)
    verify_checksum(model, metadata, CARD_CHECKSUM_KEY, compute_card_checksum(metadata[CARD_KEY]))
    return card


def compute_card_checksum(card_json: str) -> str:
    return f"{zlib.crc32(card_json.encode()):08x}"


def verify_checksum(model: ModelName, metadata: dict[str, str], key: str, actual: str) -> None:
    """Raise CapsightError if `metadata` has a checksum at `key` that differs from `actual`."""
    if (expected := metadata.get(key, actual)) != actual:
        raise CapsightError(
            f"{model}: the weights are damaged or edited: they do not match their checksum "
            f"({key} is {actual}, expected {expected!r})"
        )
