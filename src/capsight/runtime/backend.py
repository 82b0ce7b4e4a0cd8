"""The interface of every inference backend: NumPy in, NumPy out.

Tensor names are those of an exported ONNX file. Pixels are uint8 RGB, channels last; every output
is float32. An output marked `?` exists only for some models.

pose      images [B, H, W, 3]
          -> joints_2d [B, J, 2], joints_3d [B, J, 3], joint_scores [B, J], visibility? [B, J],
             heatmaps [B, J, h, w], poses [B, J, 4, 4], activations [B, J]
detector  images [B, H, W, 3]
          -> scores [B, N], boxes [B, N, 4]
action    clips [B, F, H, W, 3], allowed [K] of bool
          -> activations [B, K], poses [B, K, 4, 4], mask_logits [B, F, H, W],
             centres? [B, F, h, w], boxes? [B, F, h, w, 4], child_poses?, child_activations?,
             features? [B, F, h', w', C]
          child_poses, child_activations, boxes [A, F, 4] (a model with a box head)
          -> activations [A, K]
"""

import platform
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import Any, Literal

import numpy as np

from capsight.errors import CapsightError
from capsight.weights.card import Card

FloatPrecision = Literal["auto", "float32", "bfloat16"]
Precision = Literal[FloatPrecision, "int8"]
type Arrays = dict[str, np.ndarray]

PIXEL_INPUTS = ("images", "clips")


class Backend(ABC):
    """A network that is ready to run, with its device and precision fixed."""

    card: Card
    precision: str  # the one in use, never "auto"
    max_callers = 1  # the number of threads, calling `run` at once, that increases throughput

    def run(
        self, inputs: Mapping[str, np.ndarray], outputs: Collection[str] | None = None
    ) -> Arrays:
        """Run the network on one batch.

        Args:
            inputs: Arrays by tensor name.
            outputs: The names to return; by default, all. Names that the model lacks are omitted.
        """
        arrays = self._compute_outputs(inputs, outputs)
        if outputs is not None:
            arrays = {name: arrays[name] for name in outputs if name in arrays}
        for name, array in arrays.items():
            if np.isnan(array).any():
                raise CapsightError(
                    f"the model's weights are damaged: the output {name} is not a number"
                )
        return arrays

    @abstractmethod
    def get_network(self) -> Any:
        """Return the float32 PyTorch module."""

    @abstractmethod
    def _compute_outputs(
        self, inputs: Mapping[str, np.ndarray], outputs: Collection[str] | None
    ) -> Arrays:
        """Return at least those of `outputs` that the model has."""


def format_error_cause(error: Exception) -> str:
    """Return the first line of a library's error message."""
    return str(error).strip().partition("\n")[0]


def is_x86_64() -> bool:
    return platform.machine().lower() in ("x86_64", "amd64")
