"""The interface between the training loop and a task. `setup.py` lists the implementations."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor, nn

from capsight.capsules import compile_routing
from capsight.data.samples import ActionData, PoseData
from capsight.errors import CapsightError
from capsight.models.presets import Network
from capsight.runtime.backend import FloatPrecision
from capsight.runtime.device import has_native_bfloat16
from capsight.train.recipe import Recipe
from capsight.train.validation import Metrics, are_metrics_close, compute_validation_metrics
from capsight.weights.card import Card
from capsight.weights.header import read_card

TILE_SIZE = 360, 240  # of one prediction in samples.jpg

type Datasets = Sequence[PoseData | ActionData]
type TrainingSample = dict[str, np.ndarray]


class Sampler(Protocol):
    """An infinite sequence of samples. Each depends only on its index and the recipe's seed."""

    def __getitem__(self, index: int, /) -> TrainingSample: ...


@runtime_checkable
class BatchSampler(Protocol):
    """Makes whole batches on the training device. Each depends only on its arguments and seed."""

    def prepare_device(self, device: torch.device, worker_count: int) -> None: ...

    def sample_batch(self, first_index: int, count: int) -> dict[str, Tensor]: ...


class Task(ABC):
    """Everything that the training loop needs of one task.

    The constructor of a subclass takes `(recipe, datasets, background_paths, cache_directory)`.
    """

    network: Network
    card: Card
    sampler: Sampler | BatchSampler
    # Owns the network. `objective(batch, progress)` returns named scalars, with "loss" first.
    objective: nn.Module
    labeled_datasets: Datasets  # those with this task's labels, for validation and epoch size

    def compile_modules(self) -> None:
        """Apply `torch.compile` in place to the parts of a training step that gain from it."""
        compile_routing(self.network)

    def compute_metrics(self, precision: FloatPrecision = "float32") -> Metrics:
        """Evaluate the network on the validation splits, and leave it in eval mode."""
        return compute_validation_metrics(self.network, self.card, self.labeled_datasets, precision)

    def create_final_card(self, metrics: Metrics | None = None) -> Card:
        """Return the card with `bfloat16_safe` and the float32 `metrics`, computed if None."""
        metrics = metrics or self.compute_metrics()
        is_safe = (
            bool(metrics)
            and has_native_bfloat16(next(self.network.parameters()).device)
            and are_metrics_close(self.compute_metrics("bfloat16"), metrics)
        )
        return self.card.model_copy(update={"metrics": metrics, "bfloat16_safe": is_safe})

    @abstractmethod
    def draw_predictions(self, samples: Sequence[Any]) -> Iterator[Image]:
        """Draw the network's prediction on each of the `samples` of `labeled_datasets`."""


def select_datasets[T](datasets: Datasets, dataset_type: type[T]) -> list[T]:
    """Return `datasets`, or raise CapsightError if one is not a `dataset_type`."""
    for dataset in datasets:
        if not isinstance(dataset, dataset_type):
            raise CapsightError(f"{dataset.name} cannot train this recipe: it is for another task")
    return [dataset for dataset in datasets if isinstance(dataset, dataset_type)]


def get_common_card_fields(recipe: Recipe, datasets: Datasets) -> dict[str, Any]:
    """Return the card's `preprocessing`, `recipe` and `training_data`."""
    settings = recipe.model_dump(mode="json", exclude={"model", "preprocessing"})
    # The card is published with the weights, so it must not contain local directory names.
    for key in "start", "teacher", "pretrained":
        if settings.get(key) and Path(settings[key]).is_file():
            settings[key] = PurePath(settings[key]).name
    if settings.get("silhouettes"):
        settings["silhouettes"] = [PurePath(name).name for name in settings["silhouettes"]]
    inherited = read_card(recipe.initial_model).training_data if recipe.initial_model else ()
    credits = dict.fromkeys([*(dataset.credit for dataset in datasets), *inherited])
    return {"preprocessing": recipe.preprocessing, "recipe": settings, "training_data": [*credits]}
