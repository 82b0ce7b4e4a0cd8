import numpy as np
import pytest

from capsight.activity.decoder import LabelDecoder
from capsight.activity.model import ActivityCard
from capsight.structures.segments import ACTIVITY_LABELS


def decode_runs(*runs, classes=ACTIVITY_LABELS, pose_score=0.9):
    """Each run is a step count and the probabilities by label, or None without a detection."""
    decoder = LabelDecoder(ActivityCard(classes=classes, min_probability=0.6), 1, 0.0)
    segments = []
    for step_count, values in runs:
        row = values and np.array([values.get(label, 0.0) for label in classes])
        for _ in range(step_count):
            segments += decoder.add_step(row, pose_score)
    return [each.label for each in (*segments, decoder.create_segment(decoder.step / 5))]


STANDING, LYING = (10, {"standing": 1}), (10, {"lying": 1})


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        ([(5, None), LYING], ["falling", "lying"]),
        ([(4, {"bending": 1}), LYING], ["bending", "falling", "lying"]),
        ([(4, {"falling": 1}), LYING], ["falling", "lying"]),
        ([(12, {"sitting": 1}), LYING], ["sitting", "lying"]),
        ([(2, {"lying": 1}), STANDING], ["lying", "standing"]),
    ],
)
def test_lying_soon_after_standing_is_one_fall(runs, expected):
    assert decode_runs(STANDING, *runs) == ["standing", *expected]


@pytest.mark.parametrize(("probability", "expected"), [(0.7, []), (0.98, ["sitting"])])
def test_getting_up_after_fall_needs_strong_evidence(probability, expected):
    after = 10, {"sitting": probability, "lying": 1 - probability}
    assert decode_runs((4, {"falling": 1}), LYING, after) == ["falling", "lying", *expected]


def test_uncertain_pose_does_not_end_lying():
    assert decode_runs(LYING, (10, {"sitting": 1}), pose_score=0.2) == ["lying"]


def test_own_classes_get_no_inferred_fall():
    classes = "lying", "standing", "unknown"
    assert decode_runs(STANDING, LYING, classes=classes) == ["standing", "lying"]


@pytest.mark.parametrize(("other", "expected"), [("walking", "standing"), ("sitting", "unknown")])
def test_only_doubt_between_postures_is_unknown(other, expected):
    assert decode_runs((5, {"standing": 0.52, other: 0.48})) == [expected]


def test_label_persists_against_slightly_more_probable_one():
    assert decode_runs(STANDING, (5, {"standing": 0.45, "walking": 0.55})) == ["standing"]
