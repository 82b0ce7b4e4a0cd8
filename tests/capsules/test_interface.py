"""The loss, routing coefficients, "same" padding, `repr`, backend selection and `torch.func`."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from capsight.capsules import (
    Capsules,
    ClassCapsules,
    ConvCapsules,
    PrimaryCapsules,
    set_routing_backend,
    spread_loss,
)


def create_children(*shape):
    return Capsules(torch.randn(*shape, 4, 4), torch.rand(shape))


def test_spread_loss_values():
    activation, target = torch.tensor([[0.9, 0.8, 0.1], [0.5, 0.2, 0.4]]), torch.tensor([0, 1])
    expected = torch.tensor([0.1**2, 0.5**2 + 0.4**2])
    torch.testing.assert_close(spread_loss(activation, target, 0.2, "none"), expected)
    torch.testing.assert_close(spread_loss(activation, target, 0.2, "sum"), expected.sum())
    torch.testing.assert_close(spread_loss(activation, target), expected.mean())
    with pytest.raises(ValueError, match=r"got \[2, 3\] and \[1\]"):
        spread_loss(activation, target[:1])


@pytest.mark.parametrize("iterations", [1, 3])
@pytest.mark.parametrize("kind", ["conv", "shared", "pool", "class"])
def test_coefficients_reproduce_parent_poses(kind, iterations):
    children = pose, activation = create_children(2, 3, 4, 5)
    if kind == "class":
        layer = ClassCapsules(5, 6, coordinates=False, iterations=iterations)
    else:  # one window, which covers the grid
        options = {"pool": kind == "pool", "shared": kind == "shared", "iterations": iterations}
        layer = ConvCapsules(5, 6, (3, 4), **options)
    coefficients = layer.compute_coefficients(children)
    if kind != "class":
        coefficients = coefficients[:, 0, 0]
    if kind == "pool":
        pose, activation = pose.mean((1, 2)), activation.mean((1, 2))
    assert coefficients.shape == (*activation.shape, 6)
    torch.testing.assert_close(coefficients.sum(-1), torch.ones_like(activation))
    weights = (coefficients * activation[..., None]).flatten(1, -2)[..., None, None]
    votes = (pose.unsqueeze(-3) @ layer.weight).flatten(1, -4)
    expected = (weights * votes).sum(1) / (weights.sum(1) + 1e-7)
    torch.testing.assert_close(layer.route(children).pose.view_as(expected), expected)


def test_vb_coefficients_of_a_child_sum_to_one_over_its_windows():
    layer = ConvCapsules(4, 3, (2,), routing="vb")
    totals = layer.compute_coefficients(create_children(2, 3, 4)).sum(-1)  # [B, window, offset, T]
    torch.testing.assert_close(totals[:, 0, 1] + totals[:, 1, 0], torch.ones(2, 4))


@given(
    kernel=st.tuples(st.integers(1, 4), st.integers(1, 4)),
    space=st.tuples(st.integers(1, 5), st.integers(1, 5)),
    stride=st.integers(1, 3),
)
def test_same_padding_equals_explicit_padding(kernel, space, stride):
    torch.manual_seed(0)
    widths = [n for size in reversed(kernel) for n in ((size - 1) // 2, size // 2)]
    features, children = torch.randn(1, 2, *space), create_children(1, *space, 2)
    padded_children = Capsules(
        nn.functional.pad(children.pose, [0] * 6 + widths),
        nn.functional.pad(children.activation, [0] * 2 + widths),
    )
    for layer_class, inputs, padded_inputs in [
        (PrimaryCapsules, features, nn.functional.pad(features, widths)),
        (ConvCapsules, children, padded_children),
    ]:
        layer, unpadded = (layer_class(2, 3, kernel, stride, padding) for padding in ("same", 0))
        unpadded.load_state_dict(layer.state_dict())
        outputs = layer(inputs)
        assert outputs.activation.shape[1:3] == tuple(math.ceil(n / stride) for n in space)
        torch.testing.assert_close(outputs, unpadded(padded_inputs))


def test_repr_shows_configuration():
    assert "4, 5, kernel=(2, 2), stride=(1, 1), padding='same', pool=True" in repr(
        ConvCapsules(4, 5, (2, 2), padding="same", pool=True)
    )
    text = repr(ClassCapsules(4, 5, iterations=2))
    assert "4, 5, coordinates='index'" in text
    assert "EMRouting(5, iterations=2, variance_floor=0.0)" in text
    assert "Convolution(3, 34, kernel=(1,), stride=(1,))" in repr(PrimaryCapsules(3, 2, (1,)))


def test_invalid_options_raise():
    with pytest.raises(ValueError, match="got 'full'"):
        ConvCapsules(4, 5, (3,), padding="full")
    layer = ClassCapsules(4, 5).double()
    with pytest.raises(ValueError, match="got 'cuda'"):
        set_routing_backend(layer, "cuda")
    set_routing_backend(layer, "numba")
    with pytest.raises(ValueError, match="expected float32"):
        layer(create_children(1, 4))


@pytest.mark.parametrize("routing", ["em", "vb"])
def test_per_sample_gradients_with_torch_func(routing):
    options = {"routing": routing, "variance_floor": 0.01}
    network = nn.Sequential(
        PrimaryCapsules(2, 4, (2, 2)),
        ConvCapsules(4, 4, (2, 2), **options),
        ConvCapsules(4, 4, (2, 2), pool=True, **options),
        ClassCapsules(4, 3, **options),
    ).eval()
    images, targets = torch.randn(3, 2, 5, 5), torch.arange(3)
    parameters = dict(network.named_parameters())

    def compute_loss(parameters, image, target):
        pose, activation = torch.func.functional_call(network, parameters, image[None])
        return spread_loss(activation[0], target) + pose.sin().sum()

    actual = torch.func.vmap(torch.func.grad(compute_loss), (None, 0, 0))(
        parameters, images, targets
    )
    for index in range(3):
        loss = compute_loss(parameters, images[index], targets[index])
        gradients = torch.autograd.grad(loss, [*parameters.values()])
        expected = torch.cat([gradient.flatten() for gradient in gradients])
        mapped = torch.cat([actual[name][index].flatten() for name in parameters])
        assert (mapped - expected).norm() <= 1e-3 * expected.norm()
