import json

import numpy as np
import pytest

from capsight.data.recognise import open_data
from capsight.experiment.plan import read_experiment
from capsight.experiment.table import format_markdown
from capsight.train.recipe import read_recipe
from capsight.train.setup import prepare_task
from capsight.train.shared_sampler import SharedSampler
from tests.data.write_published import write_lsp

QUICK_OPTIONS = "steps=1", "batch=2", "rounds=1", "precision=float32", "--samples", 3, "--seeds", 1


def test_finished_run_is_reused_only_with_the_same_settings(capsight, tmp_path):
    command = "experiment", "viewpoints", "--out", tmp_path, "--variant", "Capsules", *QUICK_OPTIONS
    status, table, _ = capsight(*command)
    metrics = json.loads((tmp_path / "capsules" / "seed-0" / "figures.json").read_text())
    assert status == 0
    assert "MPJPE, top" in table
    assert f"| {metrics['by_camera']['top']['mpjpe']:.1f} |" in table
    assert capsight(*command) == (0, table, [])
    status, _, (line,) = capsight(*command, "optimiser.rate=0.5")
    assert status == 1
    assert "other settings" in line

    # Another sample count replaces the metrics file, but only while it is unchanged.
    path = tmp_path / "capsules" / "seed-0" / "figures.json"
    assert capsight(*command[:-4], "--samples", 6, "--seeds", 1)[0] == 0
    assert json.loads(path.read_text())["samples"] == 6
    path.write_text("my notes")
    status, _, (line,) = capsight(*command)
    assert (status, path.read_text()) == (1, "my notes")
    assert "figures.json: refusing to replace" in line


def test_network_without_masks_reports_accuracy(capsight, tmp_path):
    status, table, _ = capsight(
        "experiment", "action-ablations", "--out", tmp_path, "--variant", "Lc", *QUICK_OPTIONS
    )
    assert status == 0
    assert table.splitlines()[0] == "| Variant | Accuracy | Parameters |"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["viewpoint"], "did you mean 'viewpoints'"),
        (["viewpoints", "--variant", "Capsule"], "did you mean 'Capsules'"),
        (["viewpoints", "--seeds", 0], "seeds: "),
        (["viewpoints", "--data", "synthetic:figure"], "names no cameras"),
        (["viewpoints", "--data", "synthetic:motion"], "synthetic:motion"),
        (["viewpoints", "stepz=1"], "did you mean 'steps'"),
    ],
)
def test_invalid_arguments_print_an_error_and_write_nothing(capsight, tmp_path, arguments, message):
    status, _, lines = capsight("experiment", *arguments, "--out", tmp_path / "runs")
    assert status == 1
    assert message in lines[-1]
    assert not (tmp_path / "runs").exists()


def test_depth_head_requires_depth_maps(capsight, tmp_path):
    lsp = write_lsp(tmp_path / "lsp", range(1, 6))
    status, _, lines = capsight(
        "train", "miniature-pose", "--data", lsp, "--out", tmp_path, "model.heads.maps=depth"
    )
    assert status == 1
    assert "no depth maps" in lines[-1]


def test_table_has_the_mean_and_deviation_over_seeds():
    results = [("Full", {"mpjpe": 100.0, "pck": 0.5}), ("Full", {"mpjpe": 104.0, "pck": 0.5})]
    results.append(("3D", {"mpjpe": 90.0, "pck": 0.1}))
    with pytest.warns(UserWarning, match="no run has the metric 'training/maps'"):
        table = format_markdown(read_experiment("pose-ablations"), results)
    assert table.splitlines()[2:] == [
        "| Full | 102.0 ± 2.8 | 0.500 ± 0.000 |",
        "| 3D | 90.0 | - |",
    ]


def test_shared_sampler_returns_identical_samples(tmp_path):
    shared, source = SharedSampler(), "synthetic:figure"
    changes = "seed=0", "model.routing=plain", "model.heads.maps=depth", "augment.turn=20", "seed=1"
    for change in changes:
        recipe, data = read_recipe("miniature-pose", [change]), open_data(source)
        sampler = prepare_task(recipe, [shared.cache_dataset(data, source)], [], tmp_path).sampler
        shared.set_sampler(sampler, recipe, [source])
        assert bool(shared.samples) == (change == "model.routing=plain")
        np.testing.assert_equal(shared[0], prepare_task(recipe, [data], [], tmp_path).sampler[0])
