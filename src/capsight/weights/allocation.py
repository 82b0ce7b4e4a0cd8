"""Allocate a network to load weights into, without drawing random numbers.

`torch.device("meta")` does the same, but its lazy imports add seconds to the start of prediction.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from capsight.models.presets import Config, Network, build

_FACTORY_FUNCTIONS = torch.empty, torch.zeros, torch.ones, torch.randn
_INITIALIZERS = (
    Tensor.uniform_,
    Tensor.normal_,
    nn.init.uniform_,
    nn.init.normal_,
    nn.init.kaiming_uniform_,
)


def build_uninitialized(config: Config, max_elements: int) -> Network:
    """Build a network, or raise before its tensors would exceed `max_elements` in total."""
    with _SkipInitialization(max_elements):
        return build(config)


class _SkipInitialization(TorchFunctionMode):
    def __init__(self, remaining_elements: int) -> None:
        super().__init__()
        self.remaining_elements = remaining_elements

    def __torch_function__(
        self, function: Callable, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function in _INITIALIZERS:
            return args[0] if args else kwargs["tensor"]
        if function in _FACTORY_FUNCTIONS:
            self.remaining_elements -= torch.empty(*args, device="meta").numel()
            if self.remaining_elements < 0:
                raise ValueError("the network has more weights than the file")
            function = torch.zeros if function is torch.randn else function
        return function(*args, **kwargs)
