"""Calibration of an int8 graph on a data set."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from capsight.data.samples import ActionData, PoseData, PoseSample, Split
from capsight.data.subsets import limit_split
from capsight.errors import CapsightError
from capsight.export.compact_routing import use_compact_routing
from capsight.export.graphs import trace_graph
from capsight.export.quantization import quantize_model
from capsight.export.signatures import get_signature
from capsight.media.warp import warp_image
from capsight.runtime.backend import Backend
from capsight.runtime.int8_graph import Int8Graph
from capsight.runtime.openvino_backend import get_openvino_core
from capsight.structures.crop import Crop
from capsight.weights.card import Card

_SAMPLE_COUNT = 160
_VERIFICATION_INTERVAL = 5  # every fifth sample is held out from calibration
_CALIBRATION_SPLITS: tuple[Split, ...] = ("train", "validation")  # never the test split


def load_calibration_images(
    card: Card, data: PoseData | ActionData
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return network inputs [H, W, 3] for calibration, and others for verification."""
    if card.task not in _TASKS:
        raise CapsightError(f"int8 is for {' and '.join(_TASKS)} models, not for {card.task}")
    # With 8-bit activations, DINOv2's features keep a cosine similarity of only about 0.83.
    if card.config.encoder.kind == "vit":
        raise CapsightError("int8 is for convolutional encoders; a transformer needs bfloat16")
    split = next((name for name in _CALIBRATION_SPLITS if len(data.splits[name]) > 1), None)
    if not isinstance(data, PoseData) or split is None:
        raise CapsightError(
            f"{data.name}: expected a pose data set with 2 or more training samples"
        )
    create_crop, _ = _TASKS[card.task]
    samples = limit_split(data, split, _SAMPLE_COUNT).splits[split]
    images = [np.asarray(warp_image(sample.image, create_crop(card, sample))) for sample in samples]
    verification_images = images[::_VERIFICATION_INTERVAL]
    del images[::_VERIFICATION_INTERVAL]
    return images, verification_images


@torch.no_grad()
def build_int8_graph(
    network: nn.Module, card: Card, tensors: dict[str, np.ndarray], images: Sequence[np.ndarray]
) -> Int8Graph:
    """Trace `network` for a batch size of 1, and calibrate it on `images`."""
    signature = get_signature(card)
    inputs = signature.create_inputs(card, 1, (3, 2), torch.Generator().manual_seed(0))
    size_axes = {axis: name for axis, name in signature.dynamic_axes["images"].items() if axis}
    traced = trace_graph(use_compact_routing(network), card, inputs, {"images": size_axes})
    model = get_openvino_core().read_model(traced.SerializeToString(), b"")
    return quantize_model(model, images, tensors)


def compute_int8_error(actual: Backend, expected: Backend, images: Sequence[np.ndarray]) -> float:
    """Return the mean error of the task's main output, relative to its mean absolute deviation."""
    _, name = _TASKS[actual.card.task]
    actual_values, expected_values = (
        np.concatenate([backend.run({"images": image[None]})[name].ravel() for image in images])
        for backend in (actual, expected)
    )
    deviation = np.abs(expected_values - expected_values.mean()).mean()
    return float(np.abs(actual_values - expected_values).mean() / max(deviation, 1e-9))


def _create_person_crop(card: Any, sample: PoseSample) -> Crop:
    return card.preprocessing.get_crop(sample.image.size, sample.box)


def _create_image_crop(card: Any, sample: PoseSample) -> Crop:
    return card.preprocessing.get_crop(sample.image.size)


# For each task: the crop that its network takes, and the output that is verified.
_TASKS: dict[str, tuple[Callable[[Any, PoseSample], Crop], str]] = {
    "pose": (_create_person_crop, "joints_2d"),
    "detector": (_create_image_crop, "scores"),
}
