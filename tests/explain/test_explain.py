import json
import sys

import numpy as np
import pytest
from PIL import Image

from capsight.data.recognise import open_data
from capsight.explain.dimensions import FACTORS, CapsuleProbe
from capsight.explain.latent import compute_cluster_metrics
from capsight.explain.masks import ClassMasks
from capsight.explain.panel import draw_panel
from capsight.models import build
from capsight.predict import create_predictor, load
from capsight.structures.skeleton import BODY
from capsight.train.recipe import read_recipe
from capsight.weights.card import PoseCard


def test_action_model_writes_factor_plots_and_masks(capsight, tmp_path, monkeypatch):
    for factor in "speed", "size", "rotation", "zoom":  # each takes a second
        monkeypatch.delitem(FACTORS, factor)
    status, out, _ = capsight("explain", "motion", "--out", tmp_path, "--samples", 2)
    assert status == 0
    assert sorted(path.name for path in tmp_path.glob("[!.]*")) == ["direction.png", "masks.png"]
    metrics = json.loads(out)
    assert metrics["capsule"] == "linear"
    assert 0 < metrics["mask_agreement"] <= 1


def test_sweep_is_standardized_by_reference_poses():
    probe = CapsuleProbe(load("motion"), None, sample_count=2)
    sweep = probe.sweep_factor("size")
    assert sweep.shape == (len(FACTORS["size"].values), 2, 16)
    assert abs(sweep.mean()) < 0.7
    assert 0.5 < sweep.std() < 2


def test_pose_model_writes_panel_and_latent_plot(capsight, tmp_path):
    status, out, _ = capsight("explain", "pose", "--out", tmp_path, "--samples", 3)
    assert status == 0
    assert sorted(path.name for path in tmp_path.glob("[!.]*")) == ["latent.png", "panel.png"]
    assert -1 <= json.loads(out)["silhouette"] <= 1


def test_panel_tiles_depend_on_model_outputs_and_labels():
    recipe = read_recipe("miniature-pose", ["model.heads.maps=depth"])
    card = PoseCard(
        config=recipe.model, preprocessing=recipe.preprocessing, skeleton=BODY, predicts_3d=False
    )
    predictor = create_predictor(build(recipe.model).eval(), card)
    figure = draw_panel(predictor, open_data("synthetic:figure").splits["test"][0], BODY)
    titles = [axes.get_title() for axes in figure.axes]
    assert titles == ["input", "depth", "predicted 2D", "true 2D", "true 3D"]


def test_cluster_metrics_separate_clustered_from_random_poses():
    mixed = np.random.default_rng(0).normal(size=(30, 4, 16))
    assert abs(compute_cluster_metrics(mixed)["silhouette"]) < 0.1
    assert compute_cluster_metrics(mixed + 50 * np.arange(4)[:, None])["nearest_is_same_joint"] == 1


def test_mask_iou_is_relative_to_most_active_class():
    masks = np.array([[1, 0, 0], [1, 1, 0], [0, 0, 0]], bool)[:, None, None]
    class_masks = ClassMasks(Image.new("RGB", (3, 1)), np.array([0.1, 0.9, 0.2]), masks)
    assert class_masks.compute_ious().tolist() == [0.5, 1, 0]


def test_the_input_is_never_overwritten(capsight, tmp_path):
    Image.new("RGB", (40, 60)).save(image_path := tmp_path / "panel.png")
    before = image_path.read_bytes()
    status, _, lines = capsight("explain", "pose", image_path, "--out", tmp_path, "--only", "panel")
    assert (status, image_path.read_bytes()) == (1, before)
    assert "is the input" in lines[-1]


def test_missing_package_error_gives_install_command(capsight, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn", None)
    status, _, (line,) = capsight("explain", "pose", "--out", tmp_path)
    assert status == 1
    assert "pip install scikit-learn" in line


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--only", "latent"], "choose from masks, dimensions"),
        (["--capsule", "lineal"], "did you mean 'linear'"),
        (["--data", "synthetic:figure"], "cannot explain a model for action"),
        (["--show", 2000], "from 0 to 1999"),
        (["missing.mp4"], "missing.mp4"),
    ],
)
def test_invalid_arguments_give_one_line_error(capsight, tmp_path, arguments, message):
    status, _, (line,) = capsight("explain", "motion", "--out", tmp_path, *arguments)
    assert status == 1
    assert message in line
