"""Selection of the returned joints, on a 22-joint model with random weights."""

import json

import numpy as np
import pytest
import torch
from PIL import Image

from capsight import CapsightError, load, read_result
from capsight.data.samples import PoseSample
from capsight.evaluate.report import full_report
from capsight.models import build
from capsight.structures.full_skeleton import COCO, FULL
from capsight.structures.skeleton import BODY, Skeleton
from capsight.train.recipe import read_recipe
from capsight.weights.card import PoseCard
from capsight.weights.file import save_weights
from tests.evaluate.stubs import create_pose_data

IMAGE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (90, 70, 3), np.uint8))
BOXES = [(10, 10, 60, 80)]


def save_random_model(path, skeleton):
    torch.manual_seed(0)
    recipe = read_recipe("coco-pose")
    config = recipe.model.model_copy(update={"joints": len(skeleton.joints)})
    card = PoseCard(config=config, preprocessing=recipe.preprocessing, skeleton=skeleton)
    save_weights(path, build(config), card)
    return path


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    return save_random_model(tmp_path_factory.mktemp("models") / "full.safetensors", FULL)


@pytest.fixture(scope="module")
def predictor(model_path):
    return load(model_path)


@pytest.mark.parametrize(("name", "skeleton"), [(None, BODY), ("body", BODY), ("coco", COCO)])
def test_every_array_follows_the_skeleton_of_the_card(predictor, name, skeleton):
    selected, full = predictor.select_skeleton(name), predictor.select_skeleton("full")
    result = selected.predict_result(IMAGE, BOXES, heatmaps=True)
    assert (result.skeleton, selected.card.skeleton) == (skeleton, skeleton)
    assert (predictor.card.skeleton, full.card.skeleton) == (BODY, FULL)
    (actual,) = result.frames[0].people
    (expected,) = next(full.predict(IMAGE, BOXES, heatmaps=True)).people
    indices = FULL.get_indices(*skeleton.joints)
    for field in "joints_2d", "joints_3d", "joint_scores":
        assert np.array_equal(getattr(actual, field), getattr(expected, field)[indices])
    assert np.array_equal(actual.heatmaps.maps, expected.heatmaps.maps[indices])
    assert actual.score == expected.score


def test_command_writes_every_format_in_the_selected_skeleton(capsight, model_path, tmp_path):
    IMAGE.save(tmp_path / "a.png")
    options = "--boxes", "whole", "--skeleton", "coco", "--format", "csv,coco,trc", "--heatmaps"
    status, _, _ = capsight(
        "pose", tmp_path / "a.png", "--model", model_path, *options, "--out", tmp_path / "out"
    )
    assert status == 0
    path = tmp_path / "out" / "a.png.json"
    assert read_result(path).skeleton == COCO
    assert json.loads(path.read_text())["origin"] == "pelvis"
    assert "nose_x" in (tmp_path / "out" / "a.png.csv").read_text()


def test_evaluation_uses_the_face_joints_of_a_default_predictor(predictor):
    (person,) = next(predictor.select_skeleton("coco").predict(IMAGE, BOXES)).people
    data = create_pose_data(COCO, [PoseSample(IMAGE, person.joints_2d, box=BOXES[0])])
    report = full_report(predictor, data)
    assert "lacks" not in str(report)
    assert report["by_joint"]["nose"]["pck"] == 1


def test_custom_model_returns_its_own_skeleton_and_rejects_missing_joints(tmp_path):
    skeleton = Skeleton(("beak", "tail"), ((0, 1),), ())
    predictor = load(save_random_model(tmp_path / "bird.safetensors", skeleton))
    assert predictor.card.skeleton == skeleton
    with pytest.raises(CapsightError, match=r"'coco' needs joints that this model lacks: nose"):
        predictor.select_skeleton("coco")


def test_invalid_skeleton_argument_raises_capsight_error(predictor):
    with pytest.raises(CapsightError, match="did you mean 'coco'"):
        predictor.select_skeleton("cocoo")
    with pytest.raises(CapsightError, match="an action model has no joints"):
        load("motion", skeleton="coco")
