from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from capsight.data.samples import ImageSample, PoseSample
from capsight.errors import CapsightError
from capsight.evaluate import evaluate
from capsight.evaluate.report import full_report
from capsight.evaluate.text import format_tables
from capsight.metrics.oks import COCO_JOINTS, LIMB_JOINTS
from capsight.structures.skeleton import BODY, Skeleton
from tests.evaluate.stubs import StubPosePredictor, create_image, create_pose_data, create_splits

JOINTS_2D, JOINTS_3D = (np.random.default_rng(0).normal(size=(17, axes)) * 100 for axes in (2, 3))
BIRD = Skeleton(("beak", "spine", "tail"), (), ())


def test_pck_excludes_midpoints_and_pck_limbs_excludes_head():
    predicted = JOINTS_2D.copy()
    predicted[BODY.get_indices("pelvis", "head", "left_wrist")] += 1000
    data = create_pose_data(BODY, [PoseSample(create_image(predicted), JOINTS_2D)])
    report = full_report(StubPosePredictor(BODY), data)
    assert (report["pck"], report["pck_limbs"]) == (12 / 14, 11 / 12)
    assert (report["by_joint"]["head"], report["by_joint"]["neck"]) == ({"pck": 0}, {"pck": 1})
    assert not report.keys() & {"mpjpe", "by_activity", "by_camera"}


def test_3d_errors_by_activity_camera_and_joint():
    target = JOINTS_3D.copy()
    target[BODY.get_indices("head")] = np.nan
    samples = [
        PoseSample(
            create_image(JOINTS_2D, np.add(JOINTS_3D, (0, 0, offset))),
            JOINTS_2D,
            target,
            activity=activity,
            camera=camera,
        )
        for offset, activity, camera in [
            (10, "Eating", "1"),
            (30, "Eating", "2"),
            (80, "Sitting", "2"),
        ]
    ]
    report = full_report(StubPosePredictor(BODY), create_pose_data(BODY, samples))
    assert (report["mpjpe"], report["aligned_mpjpe"]) == pytest.approx((40, 0), abs=1e-9)
    errors = {
        name: row.get("mpjpe")
        for table in ("by_activity", "over_activities", "by_camera", "by_joint")
        for name, row in report[table].items()
    }
    expected = {"Eating": 20, "Sitting": 80, "mean": 50, "std": 30, "1": 10, "2": 55, "neck": 40}
    assert {name: errors[name] for name in expected} == pytest.approx(expected)
    assert errors["head"] is None
    rows = [line.split() for line in format_tables(report).splitlines()]
    assert ["(std)", "-", "0.0000", "0.0000", "30.0", "0.0"] in rows


def test_custom_skeleton_is_matched_by_joint_name():
    target, box = np.array([[0, 0], [30, 40], [np.nan, np.nan]]), (0, 0, 60, 80)
    model = StubPosePredictor(Skeleton(("tail", "wing", "spine", "beak"), (), ()))
    image = create_image(np.array([[9, 9], [9, 9], [30, 45], [0, 0]]))
    for sample_box, expected in (None, 0.5), (box, 1):
        data = create_pose_data(BIRD, [PoseSample(image, target, box=sample_box)])
        assert evaluate(model, data, "test") == {"samples": 1, "pck": expected}
    assert model.boxes == ["whole", [box]]
    with pytest.raises(CapsightError, match="lacks the joint 'beak'"):
        evaluate(StubPosePredictor(BODY), data, "test")


def create_coco_data(model_skeleton, offset=0.0, false_positive=False):
    """Two images with one exactly predicted person each, and one image without people."""
    skeleton = Skeleton(COCO_JOINTS, (), ())
    target = np.random.default_rng(0).uniform(0, 100, (17, 2))
    box, no_people = (0, 0, 100, 100), Image.new("RGB", (100, 100))
    image = create_image(target[skeleton.get_indices(*model_skeleton.joints)] + offset)
    no_people.info["predictions"] = ()
    if false_positive:
        no_people.info["predictions"] = (replace(image.info["predictions"][0], score=2.0),)
    labels = (
        np.array([box]),
        target[None],
        np.zeros((1, 17), bool),
        np.array([5e3]),
        np.array([False]),
    )
    images = [ImageSample(image, *labels)] * 2 + [ImageSample(no_people, *(x[:0] for x in labels))]
    data = create_pose_data(skeleton, [PoseSample(image, target, box=box)] * 2)
    return replace(data, images=create_splits(images, "test"))


def test_oks_ap_uses_the_detector_and_matches_joints_by_name():
    model = StubPosePredictor(Skeleton(COCO_JOINTS[::-1], (), ()))
    report = full_report(model, create_coco_data(model.card.skeleton))
    assert (report["images"], report["oks_joints"], report["notes"]) == (3, 17, [])
    assert report["oks_ap"] == report["oks_ar"] == pytest.approx(1)
    assert model.boxes.count("detect") == 3
    assert full_report(model, create_coco_data(model.card.skeleton, offset=100))["oks_ap"] == 0


def test_oks_ap_counts_detections_in_images_without_people():
    model = StubPosePredictor(Skeleton(COCO_JOINTS, (), ()))
    report = full_report(model, create_coco_data(model.card.skeleton, false_positive=True))
    assert (report["oks_ap"], report["oks_ar"]) == pytest.approx((2 / 3, 1))


def test_model_without_face_joints_is_evaluated_on_limbs_with_a_note():
    model = StubPosePredictor(Skeleton(LIMB_JOINTS, (), ()))
    report = full_report(model, create_coco_data(model.card.skeleton))
    assert (report["oks_joints"], report["oks_ap"], report["pck"]) == pytest.approx((12, 1, 1))
    assert report["by_joint"]["nose"] == {}
    assert "lacks nose, left_eye" in format_tables(report)
