"""The fused kernels of the int8 transformer against PyTorch."""

import math

import pytest
import torch
from torch.nn import functional

from capsight.cpu.transformer import exponentiate_rows, quantize_heads, quantize_layer_norm


@pytest.fixture(params=[1, 2], autouse=True)
def thread_count(request):
    previous_count = torch.get_num_threads()
    torch.set_num_threads(request.param)
    torch.manual_seed(0)
    yield
    torch.set_num_threads(previous_count)


def assert_levels_close(actual, expected):
    errors = actual.float() - expected.clamp(0, 255).floor()
    assert errors.abs().max() <= 1
    assert errors.count_nonzero() < 0.01 * errors.numel()
    assert (actual.min(), actual.max()) == (0, 255)


def test_layer_norm_is_clipped_and_truncated():
    tokens, weight, bias = 5 + torch.randn(3, 7, 70), 90 * torch.randn(70), 255 * torch.rand(70)
    expected = functional.layer_norm(tokens, (70,), weight, bias, 1e-6)
    assert_levels_close(quantize_layer_norm(tokens, weight, bias, 1e-6), expected)


@pytest.mark.parametrize(("mean", "deviation"), [(0, 3), (-500, 20), (0, 1000)])
def test_rows_are_exponentiated_to_a_softmax(mean, deviation):
    scores = (mean + deviation * torch.randn(5, 193)).bfloat16()
    expected = (scores.float() * math.log(2)).softmax(-1)
    sums = exponentiate_rows(scores)
    torch.testing.assert_close(scores / sums[:, None], expected, rtol=0.005, atol=1e-6)


def test_heads_are_normalized_and_concatenated():
    values, sums = torch.randn(3, 2, 5, 64).bfloat16(), 0.5 + torch.rand(3, 2, 5)
    gain, bias = 90 * torch.randn(128), 255 * torch.rand(128)
    expected = (values / sums[..., None]).transpose(1, 2).flatten(2) * gain + bias
    assert_levels_close(quantize_heads(values, sums, gain, bias), expected)
