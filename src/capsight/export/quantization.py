"""Post-training quantization of an OpenVINO graph.

Convolutions get 8-bit inputs with one range for each tensor, and 8-bit weights with one scale for
each output channel. Routing, softmax, dense layers and coordinates are computed in float32.
"""

import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from capsight.runtime.int8_graph import Int8Graph, compute_weights_checksum
from capsight.runtime.openvino_backend import CPU_CONFIG, get_openvino_core
from capsight.runtime.openvino_import import import_openvino

openvino = import_openvino()
ops = openvino.opset13

# A convolution with fewer output channels is a prediction layer, and stays in float32.
_MIN_OUTPUT_CHANNELS = 16
# The quantile, over the calibration images, of a tensor's maximum that becomes its range.
_RANGE_QUANTILE = 0.95
_MAX_INT8 = 127


def quantize_model(
    model: Any, images: Iterable[np.ndarray], tensors: Mapping[str, np.ndarray]
) -> Int8Graph:
    """Quantize `model` in place.

    Args:
        model: An `openvino.Model` whose input is float32 [1, 3, H, W] from 0 to 1.
        images: Calibration images, each uint8 [H, W, 3].
        tensors: The contents of the weights file. Its int8 tensors are referred to, not copied.
    """
    _take_uint8_images(model)
    _move_relu_before_pooling(model)
    convolutions = [
        node
        for node in _find_nodes(model, "Convolution")
        if _get_constant_weight(node) is not None
        and node.input_value(1).shape[0] >= _MIN_OUTPUT_CHANNELS
    ]
    _quantize_activations(model, convolutions, images)
    scales, values = _extract_weights(model, convolutions, tensors)
    with tempfile.TemporaryDirectory() as directory:
        xml_path, bin_path = Path(directory, "graph.xml"), Path(directory, "graph.bin")
        openvino.serialize(model, xml_path, bin_path)
        xml, constants = xml_path.read_bytes(), bin_path.read_bytes()
    return Int8Graph(xml, constants, scales, values, compute_weights_checksum(tensors))


def _find_nodes(model: Any, *type_names: str) -> list[Any]:
    return [node for node in model.get_ordered_ops() if node.get_type_name() in type_names]


def _get_constant_weight(node: Any) -> np.ndarray | None:
    source = node.input_value(1).get_node()
    return source.get_data() if source.get_type_name() == "Constant" else None


def _redirect_inputs(consumers: Iterable[Any], node: Any) -> None:
    for consumer in consumers:
        consumer.replace_source_output(node.output(0))


def _take_uint8_images(model: Any) -> None:
    (previous,) = model.get_parameters()
    batch, channels, height, width = previous.get_partial_shape()
    shape = openvino.PartialShape([batch, height, width, channels])
    images = ops.parameter(shape, np.uint8, name="pixels")
    channels_first = ops.convert(ops.transpose(images, [0, 3, 1, 2]), "f32")
    scaled = ops.multiply(channels_first, np.array(1 / 255, np.float32))
    _redirect_inputs(previous.output(0).get_target_inputs(), scaled)
    model.add_parameters([images])
    model.remove_parameter(previous)


def _move_relu_before_pooling(model: Any) -> None:
    """The two commute. In this order the convolution fuses with the ReLU, and writes 8 bits."""
    for relu in _find_nodes(model, "Relu"):
        pooling = relu.input_value(0).get_node()
        if pooling.get_type_name() == "MaxPool" and len(pooling.output(0).get_target_inputs()) == 1:
            _redirect_inputs([pooling.input(0)], ops.relu(pooling.input_value(0)))
            _redirect_inputs(relu.output(0).get_target_inputs(), pooling)


def _quantize_activations(model: Any, layers: list[Any], images: Iterable[np.ndarray]) -> None:
    sources = {}
    for layer in layers:
        source = layer.input_value(0)
        if source.get_node().get_type_name() == "MaxPool":  # it preserves quantized values
            source = source.get_node().input_value(0)
        sources[source.get_node().get_name(), source.get_index()] = source
    quantized_names = {layer.get_name() for layer in layers}
    ranges = _measure_ranges(model, list(sources.values()), images)
    for source, (minimum, maximum) in zip(sources.values(), ranges, strict=True):
        # Symmetric if signed: a zero point would need a correction at every padded border.
        high = np.array(max(maximum, -minimum, 1e-6), np.float32)
        low = np.array(0 if minimum >= 0 else -high * 128 / _MAX_INT8, np.float32)
        consumers = [
            consumer
            for consumer in source.get_target_inputs()
            if (node := consumer.get_node()).get_name() in quantized_names
            or node.get_type_name() in ("MaxPool", "ShapeOf")
            or (node.get_type_name() == "Add" and minimum >= 0)  # a residual connection
        ]
        _redirect_inputs(consumers, ops.fake_quantize(source, low, high, low, high, 256))


def _measure_ranges(model: Any, sources: list[Any], images: Iterable[np.ndarray]) -> np.ndarray:
    """Return the calibrated minimum and maximum [len(sources), 2]."""
    extrema = [
        reduce(source, list(range(source.get_partial_shape().rank.get_length())))
        for source in sources
        for reduce in (ops.reduce_min, ops.reduce_max)
    ]
    observer = openvino.Model(extrema, model.get_parameters()).clone()
    run = get_openvino_core().compile_model(observer, "CPU", CPU_CONFIG)
    samples = np.array([run([image[None]]).to_tuple() for image in images]).reshape(
        -1, len(sources), 2
    )
    minima = np.quantile(samples[..., 0], 1 - _RANGE_QUANTILE, axis=0)
    return np.stack([minima, np.quantile(samples[..., 1], _RANGE_QUANTILE, axis=0)], -1)


def _extract_weights(
    model: Any, convolutions: list[Any], tensors: Mapping[str, np.ndarray]
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Replace weights by parameters. Return their scales, and the values that `tensors` lacks."""
    scales, values = {}, {}
    candidates = {name: tensor for name, tensor in tensors.items() if tensor.dtype == np.int8}
    convolution_names = {node.get_name() for node in convolutions}
    for index, node in enumerate(_find_nodes(model, "Convolution", "MatMul")):
        if (weight := _get_constant_weight(node)) is None:
            continue
        if match := _find_stored_weight(weight, candidates):
            name, scale = match
            del candidates[name]
        elif node.get_name() in convolution_names:
            name, row_axes = f"layer{index}", tuple(range(1, weight.ndim))
            scale = np.abs(weight).max(row_axes, keepdims=True).clip(1e-20) / _MAX_INT8
            values[name] = np.rint(weight / scale).astype(np.int8)
        else:
            continue
        scales[name] = scale.astype(np.float32)
        parameter = ops.parameter(list(weight.shape), np.float32, name=name)
        _redirect_inputs([node.input(1)], parameter)
        model.add_parameters([parameter])
    return scales, values


def _find_stored_weight(
    weight: np.ndarray, candidates: Mapping[str, np.ndarray]
) -> tuple[str, np.ndarray] | None:
    """Find the int8 tensor of which each row of `weight` is a multiple, and those multiples.

    Folding batch norm into a layer only scales its rows, so such a tensor usually exists.
    """
    row_axes = tuple(range(1, weight.ndim))
    for name, candidate in candidates.items():
        if candidate.shape == weight.shape:
            rows = candidate.astype(np.float64)
            norms = np.square(rows).sum(row_axes, keepdims=True).clip(1)
            scale = (weight * rows).sum(row_axes, keepdims=True) / norms
            if np.allclose(rows * scale, weight, rtol=1e-4, atol=1e-12):
                return name, scale
    return None
