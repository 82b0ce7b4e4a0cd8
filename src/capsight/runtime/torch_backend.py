"""Inference in PyTorch, on any device."""

from collections.abc import Collection, Mapping
from typing import Any, override

import numpy as np
import torch
from torch import Tensor, nn

from capsight.errors import CapsightError
from capsight.runtime.backend import (
    PIXEL_INPUTS,
    Arrays,
    Backend,
    Precision,
    format_error_cause,
)
from capsight.runtime.device import to_network_input, uses_bfloat16
from capsight.runtime.optimize import optimize_for_inference
from capsight.weights.card import Card

type Tensors = dict[str, Tensor]

# Released ONNX tensor names that differ from the Python field names.
_TENSOR_NAMES = {"centers": "centres"}


class TorchBackend(Backend):
    """Runs `network`, which is in eval mode, on the device that holds its parameters.

    The precision "int8" is for the transformer of an action model with `int8_ranges`, on a CPU.
    """

    def __init__(self, network: nn.Module, card: Card, precision: Precision = "auto") -> None:
        self.card, self._network = card, network
        self.device = next(network.parameters()).device
        float_precision = "auto" if precision == "int8" else precision
        self._bfloat16 = uses_bfloat16(float_precision, self.device, card.bfloat16_safe)
        int8_ranges = card.int8_ranges if precision == "int8" and card.task == "action" else None
        self.precision = "int8" if int8_ranges else "bfloat16" if self._bfloat16 else "float32"
        self._optimized = optimize_for_inference(network, self._bfloat16, int8_ranges)

    @override
    def get_network(self) -> nn.Module:
        return self._network

    @override
    @torch.inference_mode()
    def _compute_outputs(
        self, inputs: Mapping[str, np.ndarray], outputs: Collection[str] | None
    ) -> Arrays:
        # Routing capsules to classes, which takes no pixels, stays in float32.
        autocast = self._bfloat16 and any(name in inputs for name in PIXEL_INPUTS)
        try:
            tensors = {name: self._to_tensor(name, array) for name, array in inputs.items()}
            with torch.autocast(self.device.type, torch.bfloat16, autocast):
                results = call_network(self._optimized, self.card.task, tensors)
        except (RuntimeError, ValueError) as error:  # out of memory, or inconsistent card sizes
            shape = list(next(iter(inputs.values())).shape)
            cause = format_error_cause(error)
            raise CapsightError(f"the model cannot run on {shape}: {cause}") from error
        return {
            name: tensor.float().numpy(force=True)
            for name, tensor in results.items()
            if outputs is None or name in outputs
        }

    def _to_tensor(self, name: str, array: np.ndarray) -> Tensor:
        # PyTorch takes neither negative strides nor read-only memory.
        dtype = np.float32 if array.dtype.kind == "f" else array.dtype
        array = np.require(array, dtype, ["C", "W"])
        if name in PIXEL_INPUTS:
            return to_network_input(array, self.device)
        return torch.as_tensor(array, device=self.device)


def call_network(network: Any, task: str, inputs: Tensors) -> Tensors:
    """Call the method of `network` that takes `inputs`, and return its outputs by tensor name.

    Pixel inputs are floats from 0 to 1, channels first.
    """
    if "child_poses" in inputs:
        return {"activations": network.classify_actors(**inputs)}
    if "clips" in inputs:
        fields = network.predict_clips(**inputs)._asdict()
    elif task == "pose":
        fields = network(inputs["images"], heatmaps=True)._asdict()
        fields["poses"], fields["activations"] = fields.pop("capsules")
    else:
        fields = dict(zip(("scores", "boxes"), network(inputs["images"]), strict=True))
    return {
        _TENSOR_NAMES.get(name, name): tensor
        for name, tensor in fields.items()
        if tensor is not None
    }
