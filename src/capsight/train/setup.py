"""Resolve a recipe to its task, and initialize the task's network."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError

from capsight.errors import CapsightError, format_validation_error
from capsight.train.action.task import ActionTask
from capsight.train.detector.task import DetectorTask
from capsight.train.pose.task import PoseTask
from capsight.train.pretrained import load_pretrained, transfer_weights
from capsight.train.recipe import ActionRecipe, DetectorRecipe, PoseRecipe, Recipe
from capsight.train.task import Datasets, Task
from capsight.weights.file import load_weights

_TASK_BY_RECIPE_TYPE: dict[type[Recipe], Callable[[Any, Datasets, list[Path], Path], Task]] = {
    PoseRecipe: PoseTask,
    ActionRecipe: ActionTask,
    DetectorRecipe: DetectorTask,
}


def prepare_task(
    recipe: Recipe, datasets: Datasets, background_paths: list[Path], cache_directory: Path
) -> Task:
    """Create the recipe's task with a seeded, randomly initialized network.

    Args:
        recipe: The training settings.
        datasets: The training data, which determines the network's classes or joints.
        background_paths: Images without people.
        cache_directory: A private directory for decoded images.
    """
    for dataset in datasets:
        if not dataset.splits["train"]:
            raise CapsightError(f"{dataset.name} has no training samples")
    torch.manual_seed(recipe.seed)
    create_task = _TASK_BY_RECIPE_TYPE[type(recipe)]
    try:
        return create_task(recipe, datasets, background_paths, cache_directory)
    except ValidationError as error:
        raise CapsightError(f"invalid recipe: {format_validation_error(error)}") from error


def load_initial_weights(task: Task, recipe: Recipe) -> None:
    """Load the weights in the recipe's `start`, or else its `pretrained` backbone."""
    if recipe.initial_model:
        source, source_card = load_weights(recipe.initial_model)
        transfer_weights(source, source_card.output_names, task.network, task.card.output_names)
    elif recipe.pretrained:
        load_pretrained(task.network, recipe.pretrained)
