"""State that the pose and action predictors share."""

import functools
from typing import TYPE_CHECKING, cast

from capsight.runtime import Backend, Precision, load_backend
from capsight.weights.card import ActionCard, PoseCard

if TYPE_CHECKING:
    import torch


class BasePredictor[Network, Card: (PoseCard, ActionCard)]:
    """A backend and its card. `device` and `precision` apply to the models that it also loads."""

    def __init__(
        self, backend: Backend, model_name: str, device: str, precision: Precision
    ) -> None:
        self.backend = backend
        self.model_name = model_name  # as given to `load`; otherwise the task
        self.card: Card = cast(Card, backend.card)
        self._device, self._precision = device, precision

    @functools.cached_property
    def network(self) -> Network:
        """The float32 PyTorch module. An ONNX file has none."""
        return self.backend.get_network()

    @functools.cached_property
    def detector_backend(self) -> Backend:
        """The shipped person detector, loaded on first use."""
        return load_backend("detector", self._device, self._precision)

    @functools.cached_property
    def device(self) -> torch.device:
        """The PyTorch device. Reading it imports PyTorch."""
        from capsight.runtime.device import resolve_device

        return resolve_device(self._device)
