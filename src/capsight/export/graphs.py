"""Conversion of a network to ONNX graphs with named inputs and outputs."""

import base64
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from onnx import ModelProto, numpy_helper
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn

from capsight.export.operators import OnnxOperatorMode
from capsight.export.signatures import DynamicAxes, create_actor_inputs, get_signature
from capsight.runtime.onnx_backend import ACTORS_KEY
from capsight.runtime.torch_backend import Tensors, call_network
from capsight.weights.card import CARD_KEY, Card

_OPSET = 20


@torch.no_grad()
def build_onnx_model(network: nn.Module, card: Card) -> ModelProto:
    """Trace `network`, and store `card` in the metadata of the result."""
    signature, generator = get_signature(card), torch.Generator().manual_seed(0)
    # The exporter specializes an axis whose example length is 1 or equals that of another axis.
    inputs = signature.create_inputs(card, 2, (3, 2), generator)
    model = trace_graph(network, card, inputs, signature.dynamic_axes)
    if "allowed" in inputs:  # an initializer, so that `clips` is the only required input
        del model.graph.input[1]
        allowed = np.ones(len(inputs["allowed"]), bool)
        model.graph.initializer.append(numpy_helper.from_array(allowed, "allowed"))
    if any(output.name == "child_poses" for output in model.graph.output):
        clip_outputs = call_network(network, card.task, inputs | {"clips": inputs["clips"][:1]})
        actor_inputs = create_actor_inputs(clip_outputs, 3, generator)
        actor_graph = trace_graph(network, card, actor_inputs, signature.dynamic_axes)
        encoded_graph = base64.b64encode(actor_graph.SerializeToString())
        model.metadata_props.add(key=ACTORS_KEY, value=encoded_graph)
    model.metadata_props.add(key=CARD_KEY, value=card.model_dump_json())
    return model


class _TracedCall(nn.Module):
    def __init__(self, network: nn.Module, task: str, input_names: list[str]) -> None:
        super().__init__()
        self.network, self.task, self.input_names = network, task, input_names

    def forward(self, *inputs: Tensor) -> Tensors:
        with OnnxOperatorMode():
            named_inputs = dict(zip(self.input_names, inputs, strict=True))
            return call_network(self.network, self.task, named_inputs)


def trace_graph(
    network: nn.Module, card: Card, inputs: Tensors, dynamic_axes: DynamicAxes
) -> ModelProto:
    """Trace the method of `network` that takes the example `inputs`."""
    dynamic_shapes = tuple(
        dict.fromkeys(dynamic_axes.get(name, ()), torch.export.Dim.DYNAMIC) for name in inputs
    )
    with _suppress_warnings():
        traced = torch.export.export(
            _TracedCall(network, card.task, [*inputs]).eval(),
            tuple(inputs.values()),
            dynamic_shapes=(dynamic_shapes,),
        )
        program = torch.onnx.export(
            traced,
            input_names=[*inputs],
            output_names=traced.call_spec.out_spec.context,
            opset_version=_OPSET,
            verbose=False,
        )
        assert program is not None
        program.rename_axes(
            {
                str(value.shape[axis]): axis_name
                for value in program.model.graph.inputs
                for axis, axis_name in dynamic_axes.get(value.name or "", {}).items()
                if value.shape
            }
        )
        ClearMetadataAndDocStringPass()(program.model)  # stack traces contain the user's paths
        model = program.model_proto
    for value in *model.graph.output, *model.graph.value_info:
        for axis in value.type.tensor_type.shape.dim:
            if axis.dim_param and not axis.dim_param.isidentifier():  # a symbolic expression
                axis.ClearField("dim_param")
    return model


@contextmanager
def _suppress_warnings() -> Iterator[None]:
    """Hide the exporter's warnings, which address PyTorch's developers."""
    previous_level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(previous_level)
