"""Every fast path against the plain float32 module, on the shipped weights."""

import functools

import numpy as np
import pytest
import torch

from capsight.data.recognise import open_data
from capsight.media.sources import read_frames
from capsight.media.warp import warp_image
from capsight.runtime import load_backend
from capsight.runtime.device import to_network_input
from capsight.runtime.int8_vit import supports_int8_linear
from capsight.runtime.loading import supports_int8
from capsight.runtime.torch_backend import call_network
from capsight.weights.file import load_weights
from capsight.weights.header import SHIPPED_MODELS, read_card
from tests.fixtures import CASES

POSE_MODELS = [name for name in SHIPPED_MODELS if read_card(name).task == "pose"]
ACTION_MODELS = [name for name in SHIPPED_MODELS if read_card(name).task == "action"]


def create_person_crops(card, count=8):
    samples = open_data("synthetic:figure").splits["validation"]
    return np.stack(
        [
            warp_image(sample.image, card.preprocessing.get_crop(sample.image.size, sample.box))
            for sample in map(samples.load, range(count))
        ]
    )


@functools.cache
@torch.inference_mode()
def compute_reference(model, video=None):
    """Return inputs for a shipped model, and the outputs of its unoptimized float32 module."""
    network, card = load_weights(model)
    if card.task == "pose":
        name, pixels, options = "images", create_person_crops(card), {}
    else:
        frames = list(open_data("synthetic:motion").splits["validation"][0].frames())
        frames = list(read_frames(video))[::4] if video else frames
        crop = card.preprocessing.get_crop(frames[0].size)
        clip = [warp_image(frame.image, crop) for frame in frames[: card.preprocessing.frames]]
        name, pixels = "clips", np.stack(clip)[None]
        options = {"allowed": np.arange(len(card.classes)) == 0}
    tensors = {name: to_network_input(pixels, torch.device("cpu"))}
    tensors |= {key: torch.from_numpy(array) for key, array in options.items()}
    outputs = call_network(network, card.task, tensors)
    return {name: pixels, **options}, {key: tensor.numpy() for key, tensor in outputs.items()}


def compute_errors(model, precision, video=None):
    inputs, expected = compute_reference(model, video)
    backend = load_backend(model, "cpu", precision)
    actual = backend.run(inputs)
    assert backend.precision == precision
    assert {name: (array.shape, array.dtype) for name, array in actual.items()} == {
        name: (array.shape, np.float32) for name, array in expected.items()
    }
    return {name: np.abs(actual[name] - expected[name]) for name in expected}


@pytest.mark.parametrize("model", POSE_MODELS + ACTION_MODELS)
def test_optimized_float32_matches_plain_module(model):
    _, expected = compute_reference(model)
    for name, errors in compute_errors(model, "float32").items():
        assert errors.max() <= 1e-3 * np.abs(expected[name]).max(), name


@pytest.mark.parametrize(
    ("model", "precision"),
    [*((model, "bfloat16") for model in POSE_MODELS), *[("pose", "int8")] * supports_int8()],
)
def test_reduced_precision_poses_match_float32(model, precision):
    errors = compute_errors(model, precision)
    # Quantiles, because an ambiguous joint may move to another heatmap peak.
    assert 0 < np.quantile(errors["joints_2d"], 0.9) < 0.004  # as a fraction of the crop
    assert np.quantile(errors["joints_3d"], 0.9) < 0.01  # about 12 mm
    assert np.quantile(errors["joint_scores"], 0.9) < 0.03


@pytest.mark.parametrize("model", ACTION_MODELS)
def test_bfloat16_actions_match_float32(model):
    _, expected = compute_reference(model)
    errors = compute_errors(model, "bfloat16")
    assert 0 < errors["activations"].max() < 0.05
    assert errors["mask_logits"].mean() < 0.04 * np.abs(expected["mask_logits"]).mean()


@pytest.mark.skipif(not supports_int8_linear(), reason="needs VNNI")
@pytest.mark.parametrize("has_bfloat16", [False, True])
def test_int8_actions_match_float32(has_bfloat16, monkeypatch):
    if not has_bfloat16:
        monkeypatch.setattr("capsight.runtime.device.has_native_bfloat16", lambda device: False)
    video = CASES / "hidden_twice.mp4"  # a person, as in the calibration videos
    _, expected = compute_reference("action", video)
    errors = compute_errors("action", "int8", video)
    assert 0 < errors["activations"].max() < 0.1
    assert errors["mask_logits"].mean() < 0.04 * np.abs(expected["mask_logits"]).mean()
    assert errors["features"].mean() < 0.15 * np.abs(expected["features"]).mean()
    assert load_backend("action", "cpu").precision == "int8"
