import numpy as np
import pytest

from capsight.metrics.oks import ImageKeypoints, compute_oks_metrics

AREA = 10_000.0
SIGMAS = {"nose": 0.026, "left_eye": 0.025, "left_wrist": 0.062, "right_hip": 0.107}


def create_image(targets, detections, is_crowd=False):
    """One joint for each person, with boxes of 100 x 100 pixels at the origin."""
    count = len(targets)
    return ImageKeypoints(
        np.reshape(targets, (count, 1, 2)).astype(float),
        np.tile([0.0, 0, 100, 100], (count, 1)),
        np.full(count, AREA),
        np.full(count, is_crowd),
        np.reshape(detections, (-1, 1, 2)).astype(float),
        np.ones(len(detections)),
    )


@pytest.mark.parametrize("joint", SIGMAS)
def test_each_joint_uses_its_coco_sigma(joint):
    distance = np.sqrt(-2 * AREA * (2 * SIGMAS[joint]) ** 2 * np.log(0.72))  # an OKS of 0.72
    metrics = compute_oks_metrics([create_image([(0, 0)], [(distance, 0)])], [joint])
    assert metrics == pytest.approx({"oks_ap": 0.5, "oks_ap_50": 1, "oks_ap_75": 0, "oks_ar": 0.5})


@pytest.mark.parametrize(("is_crowd", "expected"), [(False, 2 / 3), (True, 1)])
def test_unlabelled_person_absorbs_one_detection_and_crowd_all(is_crowd, expected):
    ignored = create_image([(np.nan, np.nan)], [(50, 50), (60, 60)], is_crowd)
    exact = create_image([(5, 5)], [(5, 5)])
    assert compute_oks_metrics([ignored, exact, exact], ["nose"])["oks_ap"] == pytest.approx(
        expected
    )


def test_ap_is_zero_without_detections_and_undefined_without_targets(capsys):
    assert compute_oks_metrics([create_image([(5, 5)], [])], ["nose"])["oks_ap"] == 0
    assert compute_oks_metrics([create_image([], [(5, 5)])], ["nose"]) == {}
    assert capsys.readouterr().out == ""
