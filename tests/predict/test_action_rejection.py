from pathlib import Path

import numpy as np
import pytest
from pydantic import ValidationError

from capsight.errors import CapsightError
from capsight.predict import load_action
from capsight.predict.action.actor_head import (
    ActorClassifier,
    ActorClip,
    compute_descriptor,
    pool_box_features,
)
from capsight.predict.action.segmentation import Segment, rank_labels
from capsight.weights.card import ActionCard, ActorHead
from capsight.weights.header import read_card
from capsight.weights.stored_array import OMIT_ARRAY_DATA, StoredArray

CASES = Path(__file__).parents[1] / "fixtures" / "cases"


def create_head(weight):
    stored = StoredArray.encode_array(weight)
    return ActorHead(weight=stored, bias=(0, 0, 1), capsule_weight=0.5, min_probability=0.2)


def create_actor(speed=0.0):
    times = np.linspace(0, 1, 8)
    boxes = np.array([0.4, 0.2, 0.6, 0.8]) + speed * times[:, None] * [1, 0, 1, 0]
    features = np.column_stack([np.ones(8), times])
    return ActorClip(times, boxes, np.full(8, 0.7), features, np.log([0.8, 0.2]))


@pytest.mark.parametrize(
    ("probabilities", "expected_labels"),
    [
        ([0.1, 0.6, 0.3], ["push", "walk"]),
        ([0.3, 0.1, 0.6], []),  # no action is more probable
        ([0.15, 0.05, 0.01], []),  # the rest belongs to classes that are not allowed
    ],
)
def test_label_must_outscore_no_action_and_reach_min_probability(probabilities, expected_labels):
    segment = Segment([], 0.5, 0.5 * np.array(probabilities))
    ranking = rank_labels(segment, ["walk", "push"], create_head(np.zeros((3, 1))))
    assert [label for label, _ in ranking] == expected_labels


def test_model_without_a_head_rejects_nothing():
    ranking = rank_labels(Segment([], 0.5, np.array([0.001, 0.002])), ["walk", "push"], None)
    assert ranking == [("push", 0.002), ("walk", 0.001)]


def test_features_are_pooled_by_covered_area():
    features = np.arange(8, dtype=np.float32).reshape(2, 4, 1)
    assert pool_box_features(features, np.array([0, 0.5, 0.375, 1])) == pytest.approx(13 / 3)
    assert pool_box_features(features, np.array([0.5, 0.5, 0.5, 0.5])) == 0


def test_descriptor_has_mean_and_slope_and_ignores_horizontal_direction():
    mean, slope, _, box_motion = compute_descriptor(create_actor(0.3))
    assert mean == pytest.approx([1, 0.5])
    assert slope == pytest.approx([0, 1], abs=0.06)
    assert box_motion == pytest.approx(compute_descriptor(create_actor(-0.3))[-1])
    assert box_motion[0] > 1 > compute_descriptor(create_actor())[-1][0]


def test_classifier_adds_capsule_log_probabilities_to_its_logits():
    weight = np.zeros((3, 19))
    weight[1, 0] = 2
    expected = np.array([0.8**0.5, 0.2**0.5 * np.e**2, np.e])
    actual = np.exp(ActorClassifier(create_head(weight))(create_actor()))
    assert actual == pytest.approx(expected / expected.sum())
    with pytest.raises(CapsightError, match="has 5 columns, expected 19"):
        ActorClassifier(create_head(weight[:, :5]))(create_actor())


@pytest.mark.parametrize(
    ("shape", "data", "message"),
    [((2,), "ADw=", "1 values, expected 2"), ((1,), "AHw=", "not finite"), ((1,), "?", "base64")],
)
def test_damaged_array_is_refused(shape, data, message):
    with pytest.raises(ValidationError, match=message):
        StoredArray(shape=shape, data=data)


def test_card_checks_the_shapes_of_its_arrays():
    card = read_card("action")
    assert len(card.model_dump_json(context=OMIT_ARRAY_DATA)) < 20_000
    for update in {"actor_head": create_head(np.zeros((3, 1)))}, {"int8_ranges": {}}:
        with pytest.raises(ValidationError, match=next(iter(update))):
            ActionCard.model_validate(card.model_dump() | update)


@pytest.mark.parametrize("classes", [None, ["sit"]])
def test_shipped_model_gives_no_tube_for_color_bars(classes):
    assert load_action(device="cpu").predict(CASES / "colour_bars.mp4", classes) == []
