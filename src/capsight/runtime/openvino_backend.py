"""Inference of an int8 graph in OpenVINO, on the CPU and without PyTorch."""

import functools
import hashlib
import os
import threading
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, override

import numpy as np

from capsight.errors import CapsightError
from capsight.runtime.backend import Arrays, Backend, format_error_cause
from capsight.runtime.int8_graph import Int8Graph
from capsight.runtime.model_cache import CompiledBlob, read_cached_model, write_cached_model
from capsight.runtime.openvino_import import import_openvino
from capsight.weights.card import Card

_MAX_STREAMS = 8
_CACHE_FORMAT = 1  # increase it when `build_openvino_model` changes its result
_MAX_INT8, _MAX_INT7 = 127, 63
CPU_CONFIG = {
    # Operators without quantized inputs would otherwise run in bfloat16 or on dynamic int8.
    "INFERENCE_PRECISION_HINT": "f32",
    "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
    # Pinning would change the affinity of the caller's thread, and stack processes on one core.
    "ENABLE_CPU_PINNING": False,
    "SNIPPETS_MODE": "DISABLE",  # its code generation takes longer than it saves
}


class OpenVinoBackend(Backend):
    """Runs the images of a batch as separate requests.

    With a static input shape, as for pose crops, each core runs its own requests. With a dynamic
    one, as for the detector, all cores share each request.
    """

    precision = "int8"

    def __init__(
        self, weights_path: Path, card: Card, graph: Int8Graph, tensors: Mapping[str, np.ndarray]
    ) -> None:
        self.card, self._weights_path = card, weights_path
        thread_count = _get_thread_count()
        stream_count = 1 if card.task == "detector" else min(thread_count, _MAX_STREAMS)
        config = {"INFERENCE_NUM_THREADS": thread_count, "NUM_STREAMS": stream_count}
        compiled, self._output_names = _load_compiled_model(graph, tensors, CPU_CONFIG | config)
        # Two requests for each stream, so that one is queued while the other's outputs are copied.
        self._requests = [compiled.create_infer_request() for _ in range(2 * stream_count)]
        self._lock = threading.Lock()

    @override
    def get_network(self) -> Any:
        from capsight.weights.file import load_weights

        return load_weights(self._weights_path)[0]

    @override
    def _compute_outputs(
        self, inputs: Mapping[str, np.ndarray], outputs: Collection[str] | None
    ) -> Arrays:
        images = inputs["images"]
        names = [name for name in self._output_names if outputs is None or name in outputs]
        try:
            with self._lock:
                rows = self._run_requests(images, names)
        except RuntimeError as error:
            cause = format_error_cause(error)
            raise CapsightError(f"the model cannot run on {[*images.shape]}: {cause}") from error
        return {name: np.concatenate([row[name] for row in rows]) for name in names}

    def _run_requests(self, images: np.ndarray, names: list[str]) -> list[Arrays]:
        rows, request_count = [], len(self._requests)
        for index in range(len(images) + request_count):
            request = self._requests[index % request_count]
            if index >= request_count:
                request.wait()
                rows.append({name: request.get_tensor(name).data.copy() for name in names})
            if index < len(images):
                request.start_async([images[index : index + 1]])
        return rows


@functools.cache
def get_openvino_core() -> Any:
    return import_openvino().Core()


def _load_compiled_model(
    graph: Int8Graph, tensors: Mapping[str, np.ndarray], config: Mapping[str, object]
) -> tuple[Any, list[str]]:
    """Return the compiled model, from the cache if possible, and the names of its outputs."""
    core, key = get_openvino_core(), _compute_cache_key(graph)
    if blob := read_cached_model(key):
        with suppress(RuntimeError):
            # Importing a tensor, which this copies into, is twice as fast as importing a stream.
            content = import_openvino().Tensor(np.frombuffer(blob.content, np.uint8))
            return core.import_model(content, "CPU", config), blob.output_names
    model = build_openvino_model(graph, tensors, _has_int8_saturation())
    # Read before compilation, which adds the names of fused operators to an output.
    names = [output.get_any_name() for output in model.outputs]
    compiled = core.compile_model(model, "CPU", config)
    write_cached_model(key, lambda: CompiledBlob(names, compiled.export_model().getvalue()))
    return compiled, names


def _compute_cache_key(graph: Int8Graph) -> str:
    """Hash all that a compiled model depends on. Different machines may share a home directory."""
    properties = "FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES"
    processor = [get_openvino_core().get_property("CPU", name) for name in properties]
    software = _CACHE_FORMAT, CPU_CONFIG, import_openvino().get_version()
    description = software, processor, _has_int8_saturation(), graph.weights_checksum
    digest = hashlib.sha256(repr(description).encode() + graph.xml + graph.constants)
    for array in *graph.scales.values(), *graph.values.values():
        digest.update(array.tobytes())
    return digest.hexdigest()


def build_openvino_model(
    graph: Int8Graph, tensors: Mapping[str, np.ndarray], seven_bit_weights: bool
) -> Any:
    """Replace the weight parameters of `graph` by constants, and return the `openvino.Model`."""
    openvino = import_openvino()
    ops = openvino.opset13
    model = get_openvino_core().read_model(graph.xml, graph.constants)
    all_values = {**tensors, **graph.values}
    for parameter in model.get_parameters():
        if (name := parameter.get_friendly_name()) not in graph.scales:
            continue
        values, scale = all_values[name], graph.scales[name]
        if seven_bit_weights:
            values = np.rint(values * np.float32(_MAX_INT7 / _MAX_INT8)).astype(np.int8)
            scale = scale * np.float32(_MAX_INT8 / _MAX_INT7)
        weight = ops.multiply(ops.convert(ops.constant(values), "f32"), ops.constant(scale))
        for consumer in parameter.output(0).get_target_inputs():
            consumer.replace_source_output(weight.output(0))
        model.remove_parameter(parameter)
    return model


@functools.cache
def _has_int8_saturation() -> bool:
    """Test whether int8 convolutions saturate on this CPU.

    Without VNNI, x86 adds pairs of 8-bit products in 16 bits, which only 7-bit weights never
    overflow. A test also covers instruction sets that a virtual machine or oneDNN has disabled.
    """
    openvino, channel_count = import_openvino(), 16
    ops = openvino.opset13
    pixels = ops.parameter([1, channel_count, 4, 4], np.float32)
    low, high, scale = (np.array(value, np.float32) for value in (0, 255, 1 / _MAX_INT8))
    values = np.full((channel_count, channel_count, 3, 3), _MAX_INT8, np.int8)
    weight = ops.multiply(ops.convert(ops.constant(values), "f32"), scale)
    quantized = ops.fake_quantize(pixels, low, high, low, high, 256)
    convolution = ops.convolution(quantized, weight, [1, 1], [0, 0], [0, 0], [1, 1])
    config = CPU_CONFIG | {"INFERENCE_NUM_THREADS": 1}
    run = get_openvino_core().compile_model(openvino.Model([convolution], [pixels]), "CPU", config)
    actual = run([np.full(pixels.shape, high)])[0]
    return not np.allclose(actual, high * values[0].size, rtol=0.01)


def _get_thread_count() -> int:
    """Return OMP_NUM_THREADS, which PyTorch also obeys, or else the number of usable cores."""
    requested, core_count = os.environ.get("OMP_NUM_THREADS", ""), os.process_cpu_count() or 1
    return min(int(requested) or core_count, core_count) if requested.isdecimal() else core_count
