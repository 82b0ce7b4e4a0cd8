"""Comparison of an exported graph with PyTorch, on other shapes than it was traced with."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import nn

from capsight.export.signatures import create_actor_inputs, get_signature
from capsight.runtime.backend import PIXEL_INPUTS, Backend
from capsight.runtime.torch_backend import Tensors, call_network
from capsight.structures.crop import Size

# Batch size and aspect ratio.
_TEST_SHAPES = (1, (16, 9)), (3, (1, 1)), (1, (3, 4))
# An argmax over tied classes or peaks may go either way, so a failed comparison is resampled.
_MAX_ATTEMPTS = 3


@torch.no_grad()
def compute_max_difference(backend: Backend, network: nn.Module, tolerance: float) -> float:
    """Return the maximum difference over all outputs, each relative to its largest value."""
    generator, differences = torch.Generator().manual_seed(0), []
    for batch_size, aspect_ratio in _TEST_SHAPES:
        for _ in range(_MAX_ATTEMPTS):
            errors = _compare_graphs(backend, network, batch_size, aspect_ratio, generator)
            if (difference := np.max(list(errors))) <= tolerance:
                break
        differences.append(difference)
    return float(np.max(differences))


def _compare_graphs(
    backend: Backend,
    network: nn.Module,
    batch_size: int,
    aspect_ratio: Size,
    generator: torch.Generator,
) -> Iterator[float]:
    card = backend.card
    inputs = get_signature(card).create_inputs(card, batch_size, aspect_ratio, generator)
    expected = call_network(network, card.task, inputs)
    yield from _compare_outputs(backend, inputs, expected)
    if "child_poses" in expected:
        inputs = create_actor_inputs(expected, 4 - batch_size, generator)
        yield from _compare_outputs(backend, inputs, call_network(network, card.task, inputs))


def _compare_outputs(backend: Backend, inputs: Tensors, expected: Tensors) -> Iterator[float]:
    arrays = {
        name: ((255 * tensor).round().byte().movedim(1, -1) if name in PIXEL_INPUTS else tensor)
        for name, tensor in inputs.items()
    }
    actual = backend.run({name: tensor.numpy() for name, tensor in arrays.items()})
    for name, tensor in expected.items():
        if actual[name].shape != tensor.shape:
            yield np.inf
        else:
            error = np.abs(actual[name] - tensor.numpy()).max()
            yield error / max(tensor.abs().max().item(), 1e-3)
