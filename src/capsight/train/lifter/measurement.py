"""Measuring a pose model's 2D errors against COCO's labels."""

import json
from pathlib import Path

import numpy as np

from capsight.errors import CapsightError
from capsight.kinematics.features import INPUT_JOINTS
from capsight.predict import PosePredictor, load
from capsight.structures.skeleton import BODY
from capsight.train.lifter.errors_2d import ErrorModel

_MIN_BOX_SIDE = 110  # pixels


def measure_pose_errors(
    model: str, annotations_path: Path, image_directory: Path, person_count: int
) -> ErrorModel:
    """Measure the first `person_count` large people whose limb joints all have labels."""
    predictor = load(model)
    if not isinstance(predictor, PosePredictor):
        raise CapsightError(f"{model}: is an action model, expected a pose model")
    content = json.loads(annotations_path.read_bytes())
    file_names = {image["id"]: image["file_name"] for image in content["images"]}
    label_names = content["categories"][0]["keypoints"]
    columns = [
        column for column, joint in enumerate(INPUT_JOINTS) if BODY.joints[joint] in label_names
    ]
    rows = [label_names.index(BODY.joints[INPUT_JOINTS[column]]) for column in columns]
    distances: list[np.ndarray] = []
    scores: list[np.ndarray] = []
    for annotation in content["annotations"]:
        x, y, width, height = annotation["bbox"]
        labels = np.reshape(annotation["keypoints"], (-1, 3))[rows]
        if max(width, height) < _MIN_BOX_SIDE or not labels[:, 2].all():
            continue
        path = image_directory / file_names[annotation["image_id"]]
        (frame,) = predictor.predict(path, boxes=[(x, y, x + width, y + height)])
        (person,) = frame.people
        points = person.joints_2d[INPUT_JOINTS]
        errors = np.full(len(INPUT_JOINTS), np.nan)
        errors[columns] = np.linalg.norm(points[columns] - labels[:, :2], axis=1)
        distances.append(errors / np.ptp(points, axis=0).max())
        scores.append(person.joint_scores[INPUT_JOINTS])
        if len(scores) == person_count:
            break
    if not scores:
        raise CapsightError(
            f"{annotations_path}: no person has all limb joints and a box of {_MIN_BOX_SIDE} pixels"
        )
    return ErrorModel.from_measurements(np.array(distances), np.array(scores, float))
