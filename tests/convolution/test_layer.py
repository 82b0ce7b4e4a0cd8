import copy
import pickle
from unittest.mock import patch

import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from torch import nn

from capsight.convolution import Convolution, spectral, tiled
from capsight.convolution.winograd import make_winograd_convolution


def draw_triples(low, high):
    return st.tuples(*[st.integers(low, high)] * 3)


def create_reference_layer(layer):
    geometry = layer.geometry
    layer_class = nn.ConvTranspose3d if geometry.transposed else nn.Conv3d
    channels = layer.weight.shape[:2] if geometry.transposed else layer.weight.shape[1::-1]
    reference = layer_class(*channels, geometry.kernel, geometry.stride, geometry.padding)
    reference.load_state_dict(layer.state_dict())
    return reference.double()


def assert_close(actual, expected, tolerance=1e-5):
    assert actual.shape == expected.shape
    assert (actual - expected).abs().max() <= tolerance * expected.abs().max()


@given(
    draw_triples(1, 5),
    draw_triples(1, 2),
    draw_triples(0, 5),
    draw_triples(0, 2),
    st.booleans(),
    st.sampled_from([None, 0, 1, 2]),
)
def test_direct_and_spectral_forms_match_pytorch(
    kernel, stride, extra_lengths, padding, transposed, axis
):
    torch.manual_seed(0)
    stride = tuple(1 if index == axis else step for index, step in enumerate(stride))
    padding = tuple(min(pad, size - 1) for pad, size in zip(padding, kernel, strict=True))
    space = tuple(size + extra for size, extra in zip(kernel, extra_lengths, strict=True))
    layer = Convolution(3, 4, kernel, stride, padding, transposed=transposed)
    assume(min(layer.geometry.compute_output_space(space)) > 0)
    nn.init.normal_(layer.bias)
    reference, features = (
        create_reference_layer(layer),
        torch.randn(2, 3, *space, requires_grad=True),
    )
    expected = reference(features.double())
    with patch.object(spectral, "select_axis", lambda *_: axis):
        with torch.no_grad():
            assert_close(layer(features), expected)
        assert_close(actual := layer(features), expected)
    gradients = [
        torch.autograd.grad(result.sin().sum(), [features, *module.parameters()])
        for result, module in [(actual, layer), (expected, reference)]
    ]
    for actual_gradient, expected_gradient in zip(*gradients, strict=True):
        assert_close(actual_gradient, expected_gradient, 1e-4)


def test_spectral_form_of_3x9x9_layer_has_41_components():
    geometry = Convolution(1, 1, (3, 9, 9)).geometry
    features, weight = torch.empty(1, 512, 8, 28, 28), torch.empty(544, 512, 3, 9, 9, device="meta")
    axis = spectral.select_axis(geometry, features, weight, training=False)
    assert len(spectral.build_transform(geometry, axis, 28).taps) == 41


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    ("kernel", "padding", "space"),
    [
        ((3, 9, 9), (0, 0, 0), (4, 28, 19)),
        ((2, 9, 9), (1, 4, 2), (2, 18, 31)),
        ((3, 3, 3), (1, 1, 1), (2, 16, 9)),
        ((3, 3, 3), (0, 2, 0), (3, 5, 13)),
    ],
)
@torch.no_grad()
def test_tiled_form_matches_pytorch(kernel, padding, space, transposed, monkeypatch):
    monkeypatch.setattr(tiled, "_MIN_CHANNELS", 1)
    layer = Convolution(5, 7, kernel, 1, padding, transposed=transposed)
    nn.init.normal_(layer.bias)
    features = torch.randn(2, 5, *space)
    assert tiled.select_transform(layer.geometry, features, layer.weight) is not None
    expected = create_reference_layer(layer)(features.double())
    assert_close(layer(features), expected)
    assert_close(layer(features[1:]), expected[1:])
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(layer(features), expected, 2e-2)


@pytest.mark.parametrize(("stride", "transposed"), [(1, False), (2, False), (1, True)])
@torch.no_grad()
def test_single_output_channel_matches_pytorch(stride, transposed):
    layer = Convolution(128, 1, (1, 3, 2), stride, (0, 1, 0), transposed=transposed)
    nn.init.normal_(layer.bias)
    features = torch.randn(2, 128, 2, 5, 6)
    assert_close(layer(features), create_reference_layer(layer)(features.double()))


def train_one_step(layer):
    layer.weight.grad = torch.ones_like(layer.weight)
    torch.optim.AdamW([layer.weight], 0.1, fused=True).step()


WEIGHT_MUTATIONS = {
    "optimizer": train_one_step,
    "in place": lambda layer: layer.weight.detach().mul_(2),
    "one value through .data": lambda layer: layer.weight.data[5, 3, 1, 2, 2].add_(0.01),
    "flipped through .data": lambda layer: layer.weight.data.copy_(layer.weight.data.flip(-1)),
    "replaced": lambda layer: setattr(layer, "weight", nn.Parameter(-layer.weight.contiguous())),
    "loaded": lambda layer: layer.load_state_dict(Convolution(8, 8, (3, 3, 3)).state_dict()),
    "bias": lambda layer: layer.bias.data.add_(1),
}


@pytest.mark.parametrize("axis", [None, 0])
@pytest.mark.parametrize("mutation", WEIGHT_MUTATIONS)
def test_weight_cache_is_invalidated_by_mutation(mutation, axis, monkeypatch):
    monkeypatch.setattr(spectral, "select_axis", lambda *_: axis)
    layer, features = Convolution(8, 8, (3, 3, 3)), torch.randn(1, 8, 5, 6, 7)
    with torch.inference_mode():
        layer(features)
        first_entry = layer.weight_cache.entry
        layer(features)
    assert layer.weight_cache.entry is first_entry
    WEIGHT_MUTATIONS[mutation](layer)
    with torch.no_grad():
        assert_close(layer(features), create_reference_layer(layer)(features.double()))


@torch.no_grad()
def test_weight_cache_handles_copies_shapes_and_dtypes():
    layer, features = Convolution(8, 8, (3, 3, 3)), torch.randn(1, 8, 5, 6, 7)
    expected = layer(features)
    for clone in copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)):
        assert torch.equal(clone(features), expected)
    assert_close(layer(features[..., :5]), expected[..., :3])
    assert_close(layer(features.expand(3, -1, -1, -1, -1))[2:], expected)
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(layer(features), expected, 2e-2)
    assert torch.equal(layer(features), expected)
    with pytest.raises(RuntimeError, match="channels"):
        layer(features[:, :5])


@given(st.integers(1, 3), st.integers(1, 40), st.integers(1, 40), st.sampled_from([1, 2]))
@torch.no_grad()
def test_winograd_matches_pytorch(batch_size, height, width, scale):
    torch.manual_seed(0)
    weight, bias = torch.randn(64 * scale, 16 * scale, 9, 9), torch.randn(64 * scale)
    features = torch.randn(batch_size, 16 * scale, height, width)
    expected = nn.functional.conv2d(features, weight, bias, stride=2, padding=4)
    assert_close(make_winograd_convolution(weight)(features, bias), expected, 5e-5)


@torch.no_grad()
def test_layer_that_qualifies_for_winograd_matches_pytorch():
    layer, features = Convolution(16, 64, (9, 9), 2, 4), torch.randn(2, 16, 130, 70)
    expected = nn.functional.conv2d(features, layer.weight, layer.bias, stride=2, padding=4)
    assert_close(layer(features), expected, 5e-5)
