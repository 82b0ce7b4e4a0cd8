"""Edge cases on which the authors' layers fail, and the layers' other guarantees."""

import copy

import pytest
import torch
from torch import nn

from capsight.capsules import Capsules, ClassCapsules, ConvCapsules, PrimaryCapsules, VBRouting

LAYER_FACTORIES = {
    "conv": lambda options, types: ConvCapsules(4, types, (3, 3), 2, **options),
    "pool": lambda options, types: ConvCapsules(4, types, (3, 3), pool=True, **options),
    "shared": lambda options, types: ConvCapsules(4, types, (3, 3), shared=True, **options),
    "class": lambda options, types: ClassCapsules(4, types, **options),
}


ROUTING_OPTIONS = {
    "em": {},
    "normalized em": {"normalise": True, "variance_floor": 0.1},
    "vb": {"routing": "vb"},
}


@pytest.fixture(
    params=[(kind, routing) for kind in LAYER_FACTORIES for routing in ROUTING_OPTIONS], ids=str
)
def create_layer(request):
    kind, routing = request.param
    return lambda types=5: LAYER_FACTORIES[kind](ROUTING_OPTIONS[routing], types)


def create_children(batch=2, space=(7, 7), scale=1.0):
    return Capsules(scale * torch.randn(batch, *space, 4, 4, 4), torch.rand(batch, *space, 4))


def assert_finite(layer, capsules):
    inputs = [tensor.clone().requires_grad_() for tensor in capsules]
    outputs = layer(Capsules(*inputs))
    sum((output * torch.randn_like(output)).sum() for output in outputs).backward()
    for tensor in *outputs, *(leaf.grad for leaf in (*inputs, *layer.parameters())):
        assert tensor.isfinite().all()


EDGE_CASES = {
    "batch of one": lambda: create_children(batch=1),
    "no activations": lambda: create_children()._replace(activation=torch.zeros(2, 7, 7, 4)),
    "all zero": lambda: Capsules(torch.zeros(2, 7, 7, 4, 4, 4), torch.zeros(2, 7, 7, 4)),
    "zero poses": lambda: create_children(scale=0),
    "30 times": lambda: create_children(scale=30),
    "1000 times": lambda: create_children(scale=1000),
    "not square": lambda: create_children(space=(5, 9)),
    "one row": lambda: create_children(space=(3, 9)),
    "one position of one sample": lambda: create_children(batch=1, space=(3, 3)),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("case", EDGE_CASES)
def test_edge_cases_stay_finite(create_layer, case, training, dtype):
    assert_finite(
        create_layer().train(training).to(dtype), [part.to(dtype) for part in EDGE_CASES[case]()]
    )


@pytest.mark.parametrize("scale", [1, 1000])
def test_identical_votes_stay_finite(create_layer, scale):
    layer = create_layer()
    layer.weight.detach().copy_(torch.randn(4, 4))
    assert_finite(
        layer, create_children()._replace(pose=scale * torch.randn(4, 4).expand(2, 7, 7, 4, 4, 4))
    )


def test_one_class_stays_finite(create_layer):
    assert_finite(create_layer(types=1), create_children())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("scale", [1, 1000])
def test_autocast_routes_in_float32(create_layer, dtype, scale):
    layer, inputs = (
        create_layer(),
        Capsules(*(part.to(dtype) for part in create_children(scale=scale))),
    )
    with torch.autocast("cpu", dtype):
        assert_finite(layer, inputs)
        under_autocast = layer(inputs)
    torch.testing.assert_close(under_autocast, layer(Capsules(*(part.float() for part in inputs))))


def test_new_size_and_deepcopy_after_a_forward_pass(create_layer):
    layer = create_layer()
    layer(create_children())
    clone, larger = copy.deepcopy(layer), create_children(batch=3, space=(9, 11))
    torch.testing.assert_close(clone(larger), layer(larger))
    assert_finite(clone, larger)


def test_a_sample_does_not_depend_on_its_batch(create_layer):
    layer, batch = create_layer(), create_children(batch=5)
    layer(batch)
    batch.pose[1:] *= 50
    batched, single = layer.eval()(batch), layer(Capsules(*(part[:1] for part in batch)))
    torch.testing.assert_close(
        single, Capsules(*(part[:1] for part in batched)), atol=1e-5, rtol=1e-4
    )


def test_vb_routing_is_normalized_by_default():
    batch = create_children(batch=8, scale=5)
    pose = ConvCapsules(4, 5, (3, 3), routing="vb")(batch).pose.movedim(-3, 0).flatten(1)
    torch.testing.assert_close(pose.mean(1), torch.zeros(5), atol=1e-4, rtol=0)
    torch.testing.assert_close(pose.std(1), torch.ones(5), atol=0.1, rtol=0)
    unnormalized = ConvCapsules(4, 5, (3, 3), routing="vb", normalise=False)
    torch.testing.assert_close(unnormalized(batch).pose, unnormalized.route(batch).pose)


def test_routing_finds_the_parent_whose_votes_agree():
    votes = torch.randn(1, 50, 3, 4, 4)
    votes[:, :, 1] = 0.5 + 0.01 * votes[:, :, 1]
    pose, logit = VBRouting(3)(votes, torch.ones(1, 50))
    assert logit.argmax() == 1
    torch.testing.assert_close(pose[0, 1], torch.full((4, 4), 0.5), atol=0.02, rtol=0)


@pytest.mark.parametrize("axes", [1, 2, 3, 4, 5])
def test_a_network_on_any_number_of_axes(axes):
    network = nn.Sequential(
        PrimaryCapsules(2, 3, (2,) * axes, normalise=True),
        ConvCapsules(3, 4, (2,) * axes, routing="vb"),
        ClassCapsules(4, 5),
    )
    pose, activation = network(torch.randn(2, 2, *(4,) * axes))
    assert (pose.shape, activation.shape) == ((2, 5, 4, 4), (2, 5))
    assert pose.isfinite().all()


def test_primary_capsules_on_four_axes_agree_with_three():
    layer_3d, layer_4d = (
        PrimaryCapsules(2, 3, (2, 3, 2), 2, 1),
        PrimaryCapsules(2, 3, (1, 2, 3, 2), (1, 2, 2, 2), (0, 1, 1, 1)),
    )
    layer_4d.conv.weight.detach().copy_(layer_3d.conv.weight.unsqueeze(2))
    features = torch.randn(2, 2, 4, 5, 6)
    torch.testing.assert_close(layer_4d(features.unsqueeze(2)).pose[:, 0], layer_3d(features).pose)


@pytest.mark.parametrize(
    ("shape", "message"),
    [((2, 7, 7, 3), "expected poses"), ((2, 2, 7, 4), "does not fit"), ((2, 7, 4), "does not fit")],
)
def test_invalid_shapes_raise(shape, message):
    with pytest.raises(ValueError, match=message):
        ConvCapsules(4, 5, (3, 3))(Capsules(torch.randn(*shape, 4, 4), torch.rand(shape)))
