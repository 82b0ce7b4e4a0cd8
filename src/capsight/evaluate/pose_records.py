"""The evaluation records of one person, and of one whole image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL.Image import Image

from capsight.data.samples import ImageSample, PoseSample
from capsight.metrics.oks import ImageKeypoints
from capsight.metrics.poses import (
    compute_aligned_errors,
    compute_joint_errors,
    compute_pck_hits,
    compute_torso_length,
)
from capsight.predict import PosePredictor
from capsight.structures.poses import Person
from capsight.structures.skeleton import Skeleton


@dataclass(frozen=True)
class PoseRecord:
    index: int
    by_joint: dict[str, np.ndarray]  # [J] for each metric; NaN for a joint that is not evaluated
    activity: str | None
    camera: str | None


def predict_people(
    predictor: PosePredictor, image: Image, boxes: Any, **options: Any
) -> Sequence[Person]:
    """Return the people in one image, with the joints of `predictor.card.skeleton`."""
    return next(predictor.predict(image, boxes=boxes, **options)).people


def create_pose_record(
    predictor: PosePredictor, skeleton: Skeleton, index: int, sample: PoseSample
) -> PoseRecord:
    """Compare by name over the joints of the data's `skeleton` that the model has."""
    (person,) = predict_people(
        predictor, sample.image, "whole" if sample.box is None else [sample.box]
    )
    model_skeleton = predictor.card.skeleton
    is_shared = np.isin(skeleton.joints, model_skeleton.joints)
    order = model_skeleton.get_indices(*np.compress(is_shared, skeleton.joints))
    torso_length = compute_torso_length(sample.joints_2d, skeleton, sample.box)
    metrics = {
        "pck": compute_pck_hits(person.joints_2d[order], sample.joints_2d[is_shared], torso_length)
    }
    if sample.joints_3d is not None and person.joints_3d is not None:
        joints_3d = person.joints_3d[order], sample.joints_3d[is_shared]
        metrics["mpjpe"] = compute_joint_errors(*joints_3d)
        metrics["aligned_mpjpe"] = compute_aligned_errors(*joints_3d)
    by_joint = {name: np.full(len(is_shared), np.nan) for name in metrics}
    for name, values in metrics.items():
        by_joint[name][is_shared] = values
    return PoseRecord(index, by_joint, sample.activity, sample.camera)


def create_image_record(
    predictor: PosePredictor, skeleton: Skeleton, joints: Sequence[str], sample: ImageSample
) -> ImageKeypoints:
    """Detect the people of a whole image with default settings, and keep the named `joints`."""
    people = predict_people(predictor, sample.image, "detect")
    order = predictor.card.skeleton.get_indices(*joints)
    return ImageKeypoints(
        target_joints=sample.joints_2d[:, skeleton.get_indices(*joints)],
        target_boxes=sample.boxes,
        target_areas=sample.areas,
        is_crowd=sample.is_crowd,
        detected_joints=np.reshape(
            [person.joints_2d[order] for person in people], (-1, len(joints), 2)
        ),
        scores=np.array([person.score for person in people]),
    )
