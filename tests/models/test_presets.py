"""One contract for every preset, and the papers' shapes and sizes."""

import copy

import pytest
import torch
from torch.nn import functional

from benchmarks.plain import use_plain_pytorch
from capsight.errors import CapsightError
from capsight.models import PRESETS, CapsulePose, build
from capsight.models.capsulepose.encoders import _apply_dropout
from capsight.models.detector import PersonDetector

# Small, non-square input shapes.
SHAPES = {
    "videocapsulenet-paper": (3, 5, 52, 60),
    "videocapsulenet-resnet18": (3, 4, 64, 96),
    "videocapsulenet-dinov2": (3, 4, 56, 84),
    "capsulepose-dinov2": (3, 96, 128),
    "videocapsulenet-tiny": (3, 8, 48, 64),
    "videocapsulenet-miniature": (3, 8, 24, 32),
    "capsulepose-miniature": (3, 48, 64),
    "capsulepose-paper": (3, 128, 160),
    "capsulepose-resnet18": (3, 96, 128),
    "person-detector": (3, 64, 96),
}
PAPER_SHAPES = {
    PRESETS["videocapsulenet-paper"]: (3, 8, 112, 112),
    PRESETS["capsulepose-paper"]: (3, 256, 256),
}


@pytest.fixture(scope="module", params=list(PRESETS))
def case(request):
    torch.manual_seed(0)
    return build(request.param), SHAPES[request.param]


def compute_outputs(network, inputs):
    if isinstance(network, CapsulePose):
        output = network(inputs, heatmaps=True)
        results = [output.joints_2d, output.joints_3d, output.heatmaps, output.capsules.activation]
        if output.visibility is not None:
            results += [output.visibility, network.heads.lift_joints(output.joints_2d.detach())]
        return results
    if isinstance(network, PersonDetector) or network.config.boxes is None:
        return list(network(inputs))
    encoding = network.encode(inputs)
    masks, actors = network.decode(encoding, 1)
    boxes = inputs.new_tensor([0.2, 0.1, 0.7, 0.9]).expand(len(inputs), inputs.shape[2], 4)
    return [*encoding.classes, masks, *actors, network.classify_actors(*encoding.secondary, boxes)]


def assert_finite_step(network, inputs):
    network.train().zero_grad()
    results = compute_outputs(network, inputs)
    sum(result.float().square().mean() for result in results).backward()
    assert all(result.isfinite().all() for result in results)
    for name, parameter in network.named_parameters():
        assert not parameter.requires_grad or parameter.grad.isfinite().all(), name


def test_one_black_frame_stays_finite(case):
    network, shape = case
    assert_finite_step(network, torch.zeros(1, *shape))
    assert all(
        out.isfinite().all() for out in compute_outputs(network.eval(), torch.zeros(1, *shape))
    )


@pytest.mark.parametrize(
    "dtype", [torch.bfloat16, pytest.param(torch.float16, marks=pytest.mark.slow)]
)
def test_autocast_stays_finite(case, dtype):
    network, shape = case
    with torch.autocast("cpu", dtype):
        assert_finite_step(network, torch.rand(1, *shape))


@torch.no_grad()
def test_deep_copy_output_is_independent_of_the_batch(case):
    network, shape = case
    batch = torch.rand(2, *shape)
    batched_outputs = compute_outputs(network.eval(), batch)
    for single_output, combined in zip(
        compute_outputs(copy.deepcopy(network), batch[1:]), batched_outputs, strict=True
    ):
        assert (single_output - combined[1:]).abs().max() <= 1e-4 * combined.abs().max()


@torch.no_grad()
def test_the_fast_paths_stay_within_1e_4_of_plain_pytorch(case):
    network, shape = case
    inputs = torch.rand(1, *PAPER_SHAPES.get(network.config, shape))
    fast = compute_outputs(network.eval(), inputs)
    with use_plain_pytorch():
        for actual, expected in zip(fast, compute_outputs(network, inputs), strict=True):
            assert (actual - expected).abs().max() <= 1e-4 * expected.abs().max()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_cuda_agrees_with_the_cpu_and_trains(case):
    network, shape = case
    inputs, on_gpu = torch.rand(2, *shape), copy.deepcopy(network).cuda()
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        pairs = zip(
            compute_outputs(on_gpu.eval(), inputs.cuda()),
            compute_outputs(network.eval(), inputs),
            strict=True,
        )
    for actual, expected in pairs:
        assert (actual.cpu() - expected).abs().max() <= 1e-4 * expected.abs().max()
    for dtype in torch.float16, torch.bfloat16:
        with torch.autocast("cuda", dtype):
            assert_finite_step(on_gpu, inputs.cuda())


@torch.no_grad()
def test_chunked_forward_keeps_each_clips_class():
    network, clips = build("videocapsulenet-tiny").eval(), torch.rand(12, 3, 8, 64, 64)
    classes = torch.arange(12) % 4
    expected = network.decode(network.encode(clips), classes).mask_logits
    torch.testing.assert_close(network(clips, classes).mask_logits, expected, atol=1e-5, rtol=1e-4)


def test_dropout_keeps_70_percent_and_the_mean():
    dropped = _apply_dropout(torch.ones(4, 7, 99, 101), 0.3)
    assert dropped.count_nonzero() / dropped.numel() == pytest.approx(0.7, abs=0.005)
    assert dropped.mean() == pytest.approx(1, abs=0.01)


@torch.no_grad()
def test_residual_equals_a_parallel_1x1_convolution():
    layer, features = (
        build("capsulepose-paper").encoder.layers[3].eval(),
        torch.rand(2, 128, 32, 32),
    )
    for _ in range(2):
        combined = functional.conv2d(features, layer.weight, None, 3, 7)
        combined += functional.conv2d(features, layer.residual, None, 3, 3)
        expected = functional.instance_norm(functional.gelu(combined))
        torch.testing.assert_close(layer(features), expected, atol=1e-4, rtol=1e-4)
        layer.residual.data.neg_()


def get_layer_shapes(network, names, inputs):
    """The shape of each named layer's output: channels or capsule types last, without the batch."""
    shapes = {}
    for name in names:

        def record_shape(module, arguments, output, name=name):
            tensor = output.movedim(1, -1) if torch.is_tensor(output) else output.activation
            shapes[name] = tuple(tensor.shape[1:])

        network.get_submodule(name).register_forward_hook(record_shape)
    with torch.no_grad():
        return network.eval()(inputs), shapes


def count_parameters(module):
    return sum(parameter.numel() for parameter in module.parameters())


def test_videocapsulenet_shapes_match_table_8():
    table = {
        "encoder.layers.0": (8, 112, 112, 64),
        "encoder.layers.1": (8, 56, 56, 128),
        "encoder.layers.2": (8, 56, 56, 256),
        "encoder.layers.3": (8, 28, 28, 256),
        "encoder.layers.4": (8, 28, 28, 512),
        "encoder.layers.5": (8, 28, 28, 512),
        "primary": (6, 20, 20, 32),
        "secondary": (4, 8, 8, 32),
        "class_capsules": (24,),
        "decoder.0": (4, 8, 8, 256),
        "decoder.1": (6, 20, 20, 256),
        "decoder.2": (8, 28, 28, 256),
        "decoder.3": (8, 56, 56, 256),
        "decoder.4": (8, 112, 112, 256),
    }
    network = build("videocapsulenet-paper")
    output, shapes = get_layer_shapes(network, table, torch.rand(1, 3, 8, 112, 112))
    assert shapes == table
    assert output.mask_logits.shape == (1, 8, 112, 112)
    assert count_parameters(network) == 103_137_113


def test_capsulepose_shapes_match_algorithm_1():
    table = {
        "encoder.layers.0": (128, 128, 32),
        "encoder.layers.1": (64, 64, 64),
        "encoder.layers.2": (32, 32, 128),
        "encoder.layers.3": (13, 13, 64),
        "primary": (13, 13, 8),
        "convolutional.0": (6, 6, 16),
        "convolutional.1": (4, 4, 16),
        "class_capsules": (17,),
    }
    network, images = build("capsulepose-paper"), torch.rand(1, 3, 256, 256)
    output, shapes = get_layer_shapes(network, table, images)
    assert shapes == table
    assert (output.joints_2d.shape, output.joints_3d.shape) == ((1, 17, 2), (1, 17, 3))
    assert output.heatmaps is None
    assert network(images, heatmaps=True).heatmaps.shape == (1, 17, 256, 256)
    assert network.train()(images).heatmaps.shape == (1, 17, 256, 256)
    assert count_parameters(network) - count_parameters(network.heads.to_heatmaps) == 6_519_447


@torch.no_grad()
def test_only_the_chosen_class_reaches_the_mask():
    network, clips = build("videocapsulenet-tiny").eval(), torch.rand(2, 3, 8, 64, 64)
    output, encoding = network(clips), network.encode(clips)
    assert torch.equal(
        output.mask_logits, network(clips, output.activations.argmax(-1)).mask_logits
    )
    class_2_logits = network(clips, 2).mask_logits
    assert not torch.equal(class_2_logits, network(clips, 1).mask_logits)
    encoding.classes.pose[:, [0, 1, 3]] = 9
    assert torch.equal(class_2_logits, network.decode(encoding, 2).mask_logits)


def test_misspelled_preset_raises_with_suggestion():
    with pytest.raises(CapsightError, match="did you mean 'capsulepose-paper'"):
        build("capsulepose-papr")
