import pytest
import torch

from capsight.runtime.optimize import optimize_for_inference
from capsight.weights.file import load_weights


@pytest.mark.parametrize("name", ["pose", "action"])
@torch.no_grad()
def test_optimized_copy_matches_the_network_and_leaves_it_unchanged(name):
    network, _ = load_weights(name)
    inputs = torch.rand(1, 3, 96, 96) if name == "pose" else torch.rand(1, 3, 4, 56, 70)
    expected = network(inputs)[1]
    actual = optimize_for_inference(network, False)(inputs)[1]
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    assert torch.equal(network(inputs)[1], expected)
