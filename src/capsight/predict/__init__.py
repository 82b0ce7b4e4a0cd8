"""From files, arrays and frames to results."""

import os
from typing import TYPE_CHECKING, Any

from capsight.errors import CapsightError
from capsight.predict.action.predictor import ActionPredictor
from capsight.predict.pose.predictor import PosePredictor
from capsight.runtime import Backend, Precision, load_backend
from capsight.runtime.backend import FloatPrecision
from capsight.structures.full_skeleton import SkeletonName
from capsight.weights.card import Card

if TYPE_CHECKING:
    from torch import nn

Predictor = PosePredictor | ActionPredictor

__all__ = [
    "ActionPredictor",
    "PosePredictor",
    "Predictor",
    "create_predictor",
    "load",
    "load_action",
    "load_pose",
]

_PREDICTOR_TYPES: dict[str, type[Predictor]] = {"pose": PosePredictor, "action": ActionPredictor}


def load(
    model: str | os.PathLike[str],
    device: str = "auto",
    precision: Precision = "auto",
    *,
    skeleton: SkeletonName | None = None,
) -> Predictor:
    """Load the predictor of a model.

    Args:
        model: The name of a shipped model, a weights file or an ONNX file.
        device: A PyTorch device name, or "auto" for the accelerator if there is one.
        precision: "auto" is the fastest precision that the hardware and the model allow.
        skeleton: The joints that a pose model returns: "body" (17), "coco" (COCO's 17) or "full"
            (22). By default "body" for a model with the "full" skeleton, and else the model's own.
    """
    predictor = _load_for_tasks(tuple(_PREDICTOR_TYPES), model, device, precision)
    if isinstance(predictor, PosePredictor):
        return predictor.select_skeleton(skeleton)
    if skeleton is not None:
        raise CapsightError(f"{model}: skeleton is {skeleton!r}, but an action model has no joints")
    return predictor


def load_pose(
    model: str | os.PathLike[str] = "pose",
    device: str = "auto",
    precision: Precision = "auto",
    *,
    skeleton: SkeletonName | None = None,
) -> PosePredictor:
    """As `load`, but raise CapsightError unless `model` is a pose model."""
    return _load_for_tasks(("pose",), model, device, precision).select_skeleton(skeleton)


def load_action(
    model: str | os.PathLike[str] = "action", device: str = "auto", precision: Precision = "auto"
) -> ActionPredictor:
    """As `load`, but raise CapsightError unless `model` is an action model."""
    return _load_for_tasks(("action",), model, device, precision)


def create_predictor(
    network: nn.Module, card: Card, precision: FloatPrecision = "auto"
) -> Predictor:
    """Create the predictor of a network in eval mode, on the device that holds its parameters.

    A pose predictor returns all the joints of `card`.
    """
    from capsight.runtime.torch_backend import TorchBackend

    backend = TorchBackend(network, card, precision)
    return _PREDICTOR_TYPES[card.task](backend, card.task, str(backend.device), precision)


def _load_for_tasks(
    tasks: tuple[str, ...], model: str | os.PathLike[str], device: str, precision: Precision
) -> Any:
    backend: Backend = load_backend(model, device, precision)
    if (task := backend.card.task) not in tasks:
        raise CapsightError(f"{model}: these weights are for {task}, not {' or '.join(tasks)}")
    return _PREDICTOR_TYPES[task](backend, os.fspath(model), device, precision)
