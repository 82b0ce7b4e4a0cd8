import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from capsight.metrics.poses import (
    align_procrustes,
    compute_aligned_errors,
    compute_mpjpe,
    compute_pck_hits,
    compute_torso_length,
)
from capsight.structures.skeleton import BODY, Skeleton

BIRD = Skeleton(("beak", "wing", "tail"), (), ())


@given(st.integers(0, 10**6), st.floats(0.1, 10))
def test_procrustes_inverts_similarity_but_not_reflection(seed, scale):
    rng = np.random.default_rng(seed)
    target = rng.normal(size=(2, 17, 3))
    transformed = scale * target @ Rotation.random(None, rng).as_matrix() + rng.normal(size=3)
    assert compute_mpjpe(align_procrustes(transformed, target), target) < 1e-9
    assert compute_mpjpe(align_procrustes(transformed * (1, 1, -1), target), target) > 0.1


def test_alignment_uses_only_the_labelled_joints():
    target = np.random.default_rng(0).normal(size=(17, 3))
    predicted = 2 * target + 5
    predicted[4], target[4] = 1000, np.nan
    errors = compute_aligned_errors(predicted, target)
    assert np.isnan(errors[4])
    assert np.delete(errors, 4).max() < 1e-9
    target[2:] = np.nan
    assert np.isnan(compute_aligned_errors(predicted, target)).all()


def test_pck_threshold_is_fifth_of_torso_and_unlabelled_joints_are_nan():
    target = np.zeros((17, 2))
    target[BODY.get_indices("left_shoulder")] = 30, 40
    predicted = target.copy()
    predicted[2:4, 0] = 9.9, 10.1
    target[5] = np.nan
    hits = compute_pck_hits(predicted, target, compute_torso_length(target, BODY, (0, 0, 600, 800)))
    np.testing.assert_array_equal(hits[2:6], [1, 0, 1, np.nan])


def test_torso_length_falls_back_to_box_diagonal():
    target = np.array([[10, 10], [np.nan, np.nan], [70, 90]])
    assert compute_torso_length(target, BIRD) == pytest.approx(33)
    assert compute_torso_length(target, BIRD, (0, 0, 120, 160)) == pytest.approx(66)
    body = np.full((17, 2), np.nan)
    body[:3] = target
    assert compute_torso_length(body, BODY) == pytest.approx(33)


@pytest.mark.parametrize("labelled_count", [0, 1])
def test_pck_is_nan_without_torso_length(labelled_count):
    target = np.full((3, 2), np.nan)
    target[:labelled_count] = 5
    assert np.isnan(
        compute_pck_hits(np.zeros((3, 2)), target, compute_torso_length(target, BIRD))
    ).all()
