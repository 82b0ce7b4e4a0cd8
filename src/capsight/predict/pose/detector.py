"""Person detection: a network's candidate boxes, filtered and merged."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np
from PIL.Image import Image

from capsight.media.warp import warp_image
from capsight.runtime.backend import Backend
from capsight.structures.boxes import box_area, get_longer_side
from capsight.structures.crop import Crop
from capsight.structures.detections import Detections, box_nms, vote_boxes
from capsight.weights.card import DetectorCard

_MAX_CANDIDATE_COUNT = 400
_MIN_BOX_SIDE = 32


class Detector(Protocol):
    @property
    def cost(self) -> float:
        """The time of one `detect` call, in units of the time of one pose crop."""

    def detect(self, image: Image, min_score: float) -> Detections:
        """Return the people in `image`, in its pixels, by decreasing score."""


@dataclass(frozen=True)
class PersonDetector:
    """A detection network with its postprocessing.

    Attributes:
        predict_candidates: Returns boxes in image pixels. A score estimates the IoU with a person.
        cost: The time of one `detect` call, in units of the time of one pose crop.
        min_box_side: The minimum longer side of a box in pixels. Below it, limbs are unresolved.
        nms_iou: The IoU above which two boxes are duplicates.
    """

    predict_candidates: Callable[[Image], Detections]
    cost: float = 2.5
    min_box_side: float = _MIN_BOX_SIDE
    nms_iou: float = 0.6

    def detect(self, image: Image, min_score: float) -> Detections:
        """Return the people in `image`, in its pixels, by decreasing score."""
        candidates = self.predict_candidates(image)
        rows = np.flatnonzero(candidates.scores >= min_score)
        rows = rows[np.argsort(-candidates.scores[rows], kind="stable")[:_MAX_CANDIDATE_COUNT]]
        boxes = candidates.boxes[rows].astype(float).clip(0, image.size * 2)
        candidates = Detections(boxes, candidates.scores[rows])[box_area(boxes) > 0]
        people = vote_boxes(box_nms(candidates, self.nms_iou), candidates, self.nms_iou)
        return people[get_longer_side(people.boxes) >= self.min_box_side]


def detect_in_orientations(detector: Detector, image: Image, min_score: float) -> Detections:
    """Return the best detection of `image`, and of its rotation by 90 degrees each way."""
    boxes, scores = [], []
    for degrees in 0, 90, -90:
        rotated = image.rotate(degrees, expand=True)
        best = detector.detect(rotated, min_score)[:1]
        crop = Crop(
            (image.width / 2, image.height / 2), rotated.size, rotated.size, -math.radians(degrees)
        )
        corners = crop.to_source(best.boxes.reshape(-1, 2, 2) / rotated.size)
        boxes.append(np.sort(corners, 1).reshape(-1, 4))
        scores.append(best.scores)
    return Detections(np.concatenate(boxes), np.concatenate(scores))


def create_detector(backend: Backend, min_box_side: float = _MIN_BOX_SIDE) -> PersonDetector:
    """Return the detector that runs a model with the task "detector"."""
    return PersonDetector(partial(_predict_cell_boxes, backend), min_box_side=min_box_side)


def _predict_cell_boxes(backend: Backend, image: Image) -> Detections:
    assert isinstance(backend.card, DetectorCard)
    crop = backend.card.preprocessing.get_crop(image.size)
    outputs = backend.run({"images": np.asarray(warp_image(image, crop))[None]})
    corners = crop.to_source(outputs["boxes"].reshape(-1, 2) / crop.size)
    return Detections(corners.reshape(-1, 4), outputs["scores"][0])
