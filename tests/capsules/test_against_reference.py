import copy
import functools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from capsight.capsules import Capsules, ClassCapsules, ConvCapsules, set_routing_backend
from tests.capsules import reference


def compute_outputs_and_gradients(route, layer, pose, activation):
    """Outputs, and the gradients of a fixed random projection of them."""
    pose, activation = pose.clone().requires_grad_(), activation.clone().requires_grad_()
    outputs = route(layer, pose, activation)
    generator = torch.Generator().manual_seed(1)
    loss = sum(
        (output * torch.randn(output.shape, generator=generator).to(output)).sum()
        for output in outputs
    )
    return [*outputs, *torch.autograd.grad(loss, [pose, activation, *layer.parameters()])]


def route_with_package(layer, pose, activation):
    return layer.route(Capsules(pose, activation))


def assert_matches_reference(layer, shape, dtype, tolerance, device="cpu", backend="auto"):
    pose, activation = torch.randn(*shape, 4, 4), torch.rand(shape) * 0.9 + 0.1
    float64_layer = copy.deepcopy(layer).double()
    expected = compute_outputs_and_gradients(
        reference.route_layer, float64_layer, pose.double(), activation.double()
    )
    set_routing_backend(layer, backend)
    inputs = pose.to(device, dtype), activation.to(device, dtype)
    for actual, expected_tensor in zip(
        compute_outputs_and_gradients(route_with_package, layer.to(device, dtype), *inputs),
        expected,
        strict=True,
    ):
        assert actual.shape == expected_tensor.shape
        assert (actual.cpu() - expected_tensor).norm() <= tolerance * expected_tensor.norm() + 1e-9


LAYERS = {
    "CapsulePose 1": (functools.partial(ConvCapsules, 8, 16, (3, 3), 2), (2, 13, 13, 8)),
    "CapsulePose 2": (functools.partial(ConvCapsules, 16, 16, (3, 3)), (2, 6, 6, 16)),
    "CapsulePose classes": (functools.partial(ClassCapsules, 16, 17), (2, 4, 4, 16)),
    "VideoCapsuleNet pooled": (
        functools.partial(ConvCapsules, 32, 32, (3, 5, 5), (1, 2, 2), pool=True),
        (1, 4, 9, 11, 32),
    ),
    "VideoCapsuleNet classes": (functools.partial(ClassCapsules, 32, 24), (1, 4, 8, 8, 32)),
    "shared": (functools.partial(ConvCapsules, 7, 3, (3, 2), shared=True), (3, 5, 4, 7)),
    "floored": (functools.partial(ClassCapsules, 5, 3, variance_floor=0.01), (2, 6, 5)),
    "padded": (functools.partial(ConvCapsules, 9, 5, (5,), 2, 1), (3, 12, 9)),
}
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("routing", ["em", "vb"])
@pytest.mark.parametrize("name", LAYERS)
def test_float32_backends_match_reference(name, routing, device):
    create_layer, shape = LAYERS[name]
    assert_matches_reference(create_layer(routing=routing), shape, torch.float32, 1e-4, device)


@given(data=st.data(), routing=st.sampled_from(["em", "vb"]), iterations=st.integers(1, 4))
def test_convolutional_capsules_on_any_axes(data, routing, iterations):
    torch.manual_seed(0)
    axes = data.draw(st.integers(1, 4))
    kernel, stride, extra_lengths = (
        data.draw(st.lists(st.integers(1, 2), min_size=axes, max_size=axes)) for _ in range(3)
    )
    options = data.draw(st.sampled_from([{}, {"pool": True}, {"shared": True}]))
    layer = ConvCapsules(24, 3, kernel, stride, routing=routing, iterations=iterations, **options)
    space = [size + extra - 1 for size, extra in zip(kernel, extra_lengths, strict=True)]
    assert_matches_reference(layer, (2, *space, 24), torch.float64, 1e-5)


@given(
    space=st.lists(st.integers(1, 3), max_size=4),
    routing=st.sampled_from(["em", "vb"]),
    coordinates=st.sampled_from(["index", "scaled", False]),
)
def test_class_capsules_on_any_axes(space, routing, coordinates):
    torch.manual_seed(0)
    layer = ClassCapsules(24, 3, routing=routing, coordinates=coordinates)
    assert_matches_reference(layer, (2, *space, 24), torch.float64, 1e-5)


@pytest.mark.parametrize("kind", ["conv", "class"])
def test_large_mean_does_not_cancel_variance(kind):
    layer = ConvCapsules(1, 3, (200,)) if kind == "conv" else ClassCapsules(1, 3)
    layer.weight.detach().copy_(torch.eye(4) * torch.tensor([1.0, 2.0, 3.0]).view(3, 1, 1))
    pose, activation = 300 + torch.randn(1, 200, 1, 4, 4), torch.rand(1, 200, 1)
    expected = reference.route_layer(
        copy.deepcopy(layer).double(), pose.double(), activation.double()
    )
    for actual, expected_tensor in zip(
        route_with_package(layer, pose, activation), expected, strict=True
    ):
        assert (actual - expected_tensor).norm() <= 1e-4 * expected_tensor.norm()


@pytest.mark.parametrize("routing", ["em", "vb"])
def test_more_parents_than_vector_lanes(routing):
    layer = ConvCapsules(40, 37, (3,), routing=routing, variance_floor=0.01)
    assert_matches_reference(layer, (2, 5, 40), torch.float32, 1e-4)


@pytest.mark.parametrize("backend", ["auto", "triton"])
def test_em_gradients_where_parents_have_single_children(backend, request):
    """Variances collapse: stored float32 votes are off by 0.6%, and `matmul` by far over 100%."""
    device = request.getfixturevalue("triton_device") if backend == "triton" else "cpu"
    layer = ClassCapsules(3, 6, coordinates="scaled")
    assert_matches_reference(layer, (2, 2, 3), torch.float32, 2e-2, device, backend)


def test_triton_backend_with_shared_weights_and_padding(triton_device):
    layer = ConvCapsules(2, 3, (3,), 2, 1, routing="vb", shared=True, iterations=2)
    assert_matches_reference(layer, (2, 6, 2), torch.float32, 1e-4, triton_device, "triton")
