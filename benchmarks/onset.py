"""The step at which a classifier leaves chance."""

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import torch
from torch.utils.data import default_collate

from capsight.data.recognise import open_data
from capsight.train.action.sampler import ActionSampler
from capsight.train.optimizer import compute_learning_rate_factor, create_optimizer
from capsight.train.recipe import Recipe, read_recipe
from capsight.train.setup import prepare_task
from capsight.train.shared_sampler import SharedSampler

_ONSET_ACCURACY = 0.4  # chance is 0.2 for the polycubes, and 0.25 for the motions
_RECIPE_WINDOW = 25


def find_onset(accuracies: Iterable[float], window: int) -> int | None:
    """The center of the first `window` steps whose mean accuracy reaches 0.4, or None."""
    history = []
    for accuracy in accuracies:
        history.append(accuracy)
        if sum(history[-window:]) >= window * _ONSET_ACCURACY:
            return len(history) - window // 2
    return None


def count_recipe_onset_steps(seed: int) -> Iterator[int | None]:
    """The onsets of `miniature-action` with capsules and with convolutions, on the same clips."""
    sampler = SharedSampler()
    for routing in "em", "plain":
        recipe = read_recipe("miniature-action", [f"seed={seed}", f"model.routing={routing}"])
        yield find_onset(_train_recipe(recipe, sampler), _RECIPE_WINDOW)


def _train_recipe(recipe: Recipe, sampler: SharedSampler) -> Iterator[float]:
    """Yield each batch's accuracy, which the training log has only as means over many steps."""
    torch.manual_seed(recipe.seed)
    with tempfile.TemporaryDirectory() as directory:
        task = prepare_task(recipe, [open_data("synthetic:motion")], [], Path(directory))
    assert isinstance(task.sampler, ActionSampler)
    sampler.set_sampler(task.sampler, recipe, [])
    objective, settings, step_count = task.objective, recipe.optimizer, recipe.steps
    assert step_count is not None
    optimizer = create_optimizer(objective, task.network, settings)
    for step in range(step_count):
        factor = compute_learning_rate_factor(settings, step / step_count, step_count)
        for group in optimizer.param_groups:
            group["lr"] = factor * group["initial_lr"]
        indices = range(step * recipe.batch_size, (step + 1) * recipe.batch_size)
        terms = objective(default_collate([sampler[index] for index in indices]), step / step_count)
        optimizer.zero_grad()
        terms["loss"].backward()
        if settings.max_gradient_norm:
            torch.nn.utils.clip_grad_norm_(objective.parameters(), settings.max_gradient_norm)
        optimizer.step()
        yield terms["accuracy"].item()
