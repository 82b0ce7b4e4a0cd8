"""Detection and pose estimation combined, for a still image."""

import dataclasses

from PIL.Image import Image

from capsight.predict.pose.confidence import compute_confidences
from capsight.predict.pose.detector import Detector
from capsight.predict.pose.estimator import PoseEstimator, create_regions
from capsight.predict.pose.nms import pose_nms
from capsight.structures.poses import Person

_MIN_DETECTION_SCORE, _MIN_POSE_SCORE = 0.2, 0.35
_MIN_BEST_CONFIDENCE = 0.25  # an image has people only if one of them reaches this


def estimate_image_poses(
    estimator: PoseEstimator, detector: Detector, image: Image
) -> tuple[Person, ...]:
    """Return the people in a still image with their detection boxes, and ids from left to right."""
    detections = detector.detect(image, _MIN_DETECTION_SCORE)
    boxes = detections.boxes
    max_count = estimator.card.preprocessing.max_flip_test_count
    flip_test = max_count is None or len(boxes) <= max_count
    poses = estimator.estimate_poses(create_regions(image, boxes), flip_test)
    scores = detections.scores * [person.score for person in poses]
    if not (compute_confidences(boxes, scores, image.size) >= _MIN_BEST_CONFIDENCE).any():
        return ()
    people = [
        dataclasses.replace(person, box=tuple(box))
        for person, box in zip(poses, boxes.round(2).tolist(), strict=True)
        if person.score >= _MIN_POSE_SCORE
    ]
    people = sorted((people[index] for index in pose_nms(people)), key=lambda person: person.box[0])
    return tuple(
        dataclasses.replace(person, id=person_id) for person_id, person in enumerate(people, 1)
    )
