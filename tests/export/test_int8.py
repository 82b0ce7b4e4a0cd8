import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from capsight.capsules import Capsules, ClassCapsules, ConvCapsules
from capsight.export.compact_routing import use_compact_routing
from capsight.runtime import load_backend
from capsight.runtime.loading import supports_int8
from capsight.weights.file import build_untrained
from capsight.weights.header import get_weights_path

requires_int8 = pytest.mark.skipif(not supports_int8(), reason="int8 needs an x86-64 CPU")


@given(
    st.integers(3, 7), st.integers(3, 7), st.integers(1, 2), st.integers(1, 3), st.floats(0.1, 3)
)
@torch.no_grad()
def test_compact_routing_matches_the_layers(height, width, stride, iterations, scale):
    torch.manual_seed(0)
    options = {"routing": "vb", "iterations": iterations}
    network = nn.Sequential(
        ConvCapsules(3, 8, (3, 2), stride, **options), ClassCapsules(8, 9, **options)
    ).eval()
    for layer in network:
        layer.routing.beta_a.normal_()
    grid = 1, height, width, 3
    children = Capsules(scale * torch.randn(*grid, 4, 4), torch.rand(grid))
    compact = use_compact_routing(network)
    assert all("route" in vars(layer) for layer in compact)
    for layer, compact_layer in zip(network, compact, strict=True):
        actual, children = compact_layer(children), layer(children)
        torch.testing.assert_close(actual, children, atol=3e-3, rtol=3e-3)


@requires_int8
def test_quantized_graph_reuses_stored_weights_and_accepts_other_image_sizes():
    from capsight.export.quantization import openvino, ops, quantize_model
    from capsight.runtime.openvino_backend import OpenVinoBackend, get_openvino_core

    rng = np.random.default_rng(0)
    stored = rng.integers(-127, 128, (16, 16, 3, 3), np.int8)
    weights = rng.normal(size=(16, 3, 3, 3)), stored * rng.normal(size=(16, 1, 1, 1)) / 127
    features = images = ops.parameter([1, 3, -1, -1], np.float32)
    for weight in weights:
        geometry = [1, 1], [1, 1], [1, 1], [1, 1]
        features = ops.relu(ops.convolution(features, weight.astype(np.float32), *geometry))
    features.output(0).set_names({"scores"})
    model = openvino.Model([features], [images])
    config = {"INFERENCE_PRECISION_HINT": "f32"}
    reference = get_openvino_core().compile_model(model.clone(), "CPU", config)

    tensors = {"other": stored[::-1].copy(), "stored": stored}
    graph = quantize_model(model, rng.integers(256, size=(8, 32, 32, 3), dtype=np.uint8), tensors)
    assert graph.scales.keys() - graph.values.keys() == {"stored"}
    backend = OpenVinoBackend(None, build_untrained("person-detector")[1], graph, tensors)
    for size in (16, 24), (40, 8):
        pixels = rng.integers(256, size=(1, *size, 3), dtype=np.uint8)
        expected = reference([np.moveaxis(pixels, -1, 1) / np.float32(255)])[0]
        errors = np.abs(backend.run({"images": pixels})["scores"] - expected)
        assert 0 < errors.mean() < 0.03 * expected.mean()


@requires_int8
@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        ("motion", "synthetic:figure", "not for action"),
        ("pose", "synthetic:motion", "expected a pose data set"),
    ],
)
def test_unsupported_calibration_gives_one_line_error(capsight, tmp_path, model, data, message):
    status, _, (line,) = capsight("export", model, "--out", tmp_path / "a.int8.npz", "--data", data)
    assert (status, [*tmp_path.iterdir()]) == (1, [])
    assert message in line


@requires_int8
@pytest.mark.slow
def test_calibrated_weights_file_loads_in_int8(capsight, tmp_path):
    path = shutil.copy(get_weights_path("pose"), tmp_path / "model.safetensors")
    arguments = "--out", tmp_path / "model.int8.npz", "--data", "synthetic:figure"
    assert capsight("export", path, *arguments)[0] == 0
    assert load_backend(path, "cpu", "int8").precision == "int8"
