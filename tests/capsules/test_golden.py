"""Outputs and gradients of the papers' authors' own layers, in float64."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch

from capsight.capsules import Capsules, ClassCapsules, ConvCapsules, EMRouting, set_routing_backend

GOLDEN_DIRECTORY = Path(
    os.environ.get("CAPSIGHT_GOLDEN") or Path(__file__).parents[1] / "fixtures/golden"
)
NAMES = [
    "em_class",
    "em_pool_conv3d",
    "em_routing",
    "vb_class_positional",
    "vb_conv_clamped",
    "vb_conv_stride1",
    "vb_conv_stride2",
]


def create_module(name, arrays):
    iterations = int(arrays["iterations"])
    if "votes" in arrays:
        return EMRouting(arrays["votes"].shape[2], iterations)
    types = arrays["weights"].shape[-4:-2]
    options = {"routing": name[:2], "iterations": iterations, "normalise": False}
    if "class" in name:
        return ClassCapsules(*types, **options)
    kernel, stride = arrays["kernel"].tolist(), arrays["stride"].tolist()
    return ConvCapsules(*types, kernel, stride, pool="pool" in name, **options)


def assert_matches_golden(name, backend, dtype, device, tolerance):
    arrays = {
        key: torch.tensor(value) for key, value in np.load(GOLDEN_DIRECTORY / f"{name}.npz").items()
    }
    module = create_module(name, arrays).to(device, dtype)
    set_routing_backend(module, backend)
    leaves = {}
    for path, parameter in module.named_parameters():
        key = "weights" if path == "weight" else path.split(".")[-1]
        parameter.detach().copy_(arrays[key])
        leaves[key] = parameter
    source = "votes" if "votes" in arrays else "poses"
    leaves |= {
        key: arrays[key].to(device, dtype).requires_grad_() for key in (source, "activations")
    }

    inputs = leaves[source], leaves["activations"]
    if source == "votes":
        pose, logit = module(*inputs)
        outputs = {"poses": pose, "activations": logit.sigmoid()}
    elif name.startswith("em"):
        outputs = dict(zip(["poses", "activations"], module(Capsules(*inputs)), strict=True))
    else:
        outputs = dict(zip(["poses", "logits"], module.route(Capsules(*inputs)), strict=True))
    loss = sum((arrays[f"probe_{key}"] * value.cpu()).sum() for key, value in outputs.items())
    loss.backward()

    results = {f"out_{key}": value for key, value in outputs.items()}
    results |= {f"grad_{key}": leaf.grad for key, leaf in leaves.items()}
    assert set(results) == {key for key in arrays if key.startswith(("out_", "grad_"))}
    for key, value in results.items():
        assert value.shape == arrays[key].shape, key
        assert (value.cpu() - arrays[key]).norm() <= tolerance * arrays[key].norm(), key
        assert (value.cpu() - arrays[key]).abs().max() <= tolerance * arrays[key].abs().max(), key


@pytest.mark.parametrize("backend", ["reference", "matmul"])
@pytest.mark.parametrize("name", NAMES)
def test_float64_backends_match_golden(name, backend):
    assert_matches_golden(name, backend, torch.float64, "cpu", 1e-4)


@pytest.mark.parametrize("name", [name for name in NAMES if name != "em_routing"])
def test_triton_backend_matches_golden(name, triton_device):
    assert_matches_golden(name, "triton", torch.float32, triton_device, 1e-4)
