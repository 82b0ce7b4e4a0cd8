"""Every variant of every shipped experiment builds, takes a step, and matches its name."""

import pytest
import torch
from torch.utils.data import default_collate

from capsight.data.recognise import open_data
from capsight.errors import CapsightError
from capsight.experiment.plan import EXPERIMENT_DIRECTORY, read_experiment
from capsight.formats.settings import list_settings_names
from capsight.models import build
from capsight.train.optimizer import create_optimizer
from capsight.train.recipe import read_recipe
from capsight.train.setup import prepare_task

RUNS = {
    f"{name}: {run.variant}": run
    for name in list_settings_names(EXPERIMENT_DIRECTORY)
    for run in read_experiment(name, {"seeds": 1}).list_runs()
}


def run_training_step(recipe, source, cache_directory):
    """Return the loss terms, and the names of the parameters that changed."""
    task = prepare_task(recipe, [recipe.subset.apply(open_data(source))], [], cache_directory)
    objective = task.objective
    before = {name: weight.clone() for name, weight in objective.named_parameters()}
    settings = recipe.optimizer.model_copy(update={"weight_decay": 0})
    optimizer = create_optimizer(objective, objective.network, settings)
    losses = objective(default_collate([task.sampler[0], task.sampler[1]]), 0.5)
    losses["loss"].backward()
    optimizer.step()
    updated = {
        name for name, weight in objective.named_parameters() if (weight != before[name]).any()
    }
    assert all(weight.isfinite().all() for weight in objective.parameters())
    return losses, updated


def count_parameters(run):
    with torch.device("meta"):
        return sum(weight.numel() for weight in build(run.recipe.model).parameters())


@pytest.mark.parametrize("name", RUNS)
def test_variant_takes_a_step(name, tmp_path):
    losses, updated = run_training_step(RUNS[name].recipe, RUNS[name].data, tmp_path)
    assert all(loss.isfinite() for loss in losses.values())
    assert any(weight.startswith("network.encoder.layers.0") for weight in updated)


@pytest.mark.parametrize(
    ("name", "trained", "untrained"),
    [
        ("action-ablations: Lc", "class_capsules", "decoder"),
        ("action-ablations: Lc + Lr", "to_clip", "to_mask"),
        ("pose-ablations: 3D", "to_3d", "to_2d"),
        ("pose-ablations: 3D + 2D", "to_2d", "to_heatmaps"),
    ],
)
def test_disabled_loss_does_not_train_its_head(name, trained, untrained, tmp_path):
    _, updated = run_training_step(RUNS[name].recipe, RUNS[name].data, tmp_path)
    assert any(trained in weight for weight in updated)
    assert not any(untrained in weight for weight in updated)


def test_mask_loss_can_be_the_only_loss(tmp_path):
    run = RUNS["action-ablations: Ls"]
    losses, _ = run_training_step(run.recipe, run.data, tmp_path)
    assert losses["loss"].item() == pytest.approx(run.recipe.mask_weight * losses["mask"].item())


@pytest.mark.parametrize(
    "pair",
    [
        ("action-ablations: Full", "action-ablations: No capsules"),
        ("viewpoints: Capsules", "viewpoints: Convolutions"),
    ],
)
def test_convolutional_baseline_has_an_equal_parameter_count(pair):
    assert count_parameters(RUNS[pair[1]]) == pytest.approx(
        count_parameters(RUNS[pair[0]]), rel=0.01
    )


def test_overrides_match_table_2_of_the_paper():
    def read_config(override):
        return read_recipe("paper-ucf101-24", [override]).model

    skips = [stage.skip for stage in read_config("model.extra_skips=true").get_decoder_stages()]
    assert skips == ["secondary", "primary", 3, 1, 0]  # Conv4, Conv2 and Conv1
    four, eight = (
        read_config(f"model.encoder.depth={depth}").encoder.get_layer_shapes() for depth in (4, 8)
    )
    assert four == [(64, 1), (128, 2), (256, 1), (256, 2)]
    assert eight == [*four, *[(512, 1)] * 4]


@pytest.mark.parametrize(
    ("recipe", "override", "message"),
    [
        ("miniature-action", "model.encoder.depth=3", "would drop a layer that has a stride"),
        ("shipped-action", "model.extra_skips=true", "extra_skips"),
        ("miniature-pose", "tasks=[]", "tasks: "),
        ("miniature-pose", "subset.share=0", "subset.share: "),
    ],
)
def test_invalid_variant_raises(recipe, override, message):
    with pytest.raises(CapsightError, match=message):
        read_recipe(recipe, [override])
