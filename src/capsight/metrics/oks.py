"""COCO's keypoint AP, computed by pycocotools. N counts people and J joints."""

import contextlib
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval, Params

# In COCO's order, which is that of pycocotools' sigmas.
FACE_JOINTS = ("nose", "left_eye", "right_eye", "left_ear", "right_ear")
LIMB_JOINTS = tuple(
    f"{side}_{joint}"
    for joint in ("shoulder", "elbow", "wrist", "hip", "knee", "ankle")
    for side in ("left", "right")
)
COCO_JOINTS = FACE_JOINTS + LIMB_JOINTS
_STATISTIC_INDICES = {"oks_ap": 0, "oks_ap_50": 1, "oks_ap_75": 2, "oks_ar": 5}  # of COCOeval.stats
_CATEGORY_ID = 1


@dataclass(frozen=True)
class ImageKeypoints:
    """The ground truth and the detections of one image, in pixels."""

    target_joints: np.ndarray  # [N, J, 2]; NaN if unlabelled
    target_boxes: np.ndarray  # [N, 4], (x1, y1, x2, y2)
    target_areas: np.ndarray  # [N]
    is_crowd: np.ndarray  # [N] of bool
    detected_joints: np.ndarray  # [D, J, 2]
    scores: np.ndarray  # [D]


def compute_oks_metrics(
    images: Sequence[ImageKeypoints], joints: Sequence[str]
) -> dict[str, float]:
    """Return AP and AR over `joints`, a subset of COCO_JOINTS; nothing without ground truth."""
    sigmas = Params("keypoints").kpt_oks_sigmas[[COCO_JOINTS.index(name) for name in joints]]
    with contextlib.redirect_stdout(io.StringIO()):  # pycocotools prints its progress
        targets = _create_dataset([_convert_targets(image) for image in images])
        detections = _create_dataset([_convert_detections(image) for image in images])
        evaluation = COCOeval(targets, detections, "keypoints")
        evaluation.params.kpt_oks_sigmas = sigmas
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    metrics = {name: float(evaluation.stats[index]) for name, index in _STATISTIC_INDICES.items()}
    return {name: value for name, value in metrics.items() if value >= 0}  # -1 is "undefined"


def _create_dataset(annotations_by_image: list[Iterator[dict[str, Any]]]) -> COCO:
    annotations = [
        annotation | {"image_id": image_id, "category_id": _CATEGORY_ID}
        for image_id, image_annotations in enumerate(annotations_by_image, start=1)
        for annotation in image_annotations
    ]
    dataset = COCO()
    dataset.dataset = {
        "images": [{"id": index + 1} for index in range(len(annotations_by_image))],
        "categories": [{"id": _CATEGORY_ID}],
        # Ids start at 1, because COCOeval uses 0 for "unmatched".
        "annotations": [entry | {"id": index + 1} for index, entry in enumerate(annotations)],
    }
    dataset.createIndex()
    return dataset


def _convert_targets(image: ImageKeypoints) -> Iterator[dict[str, Any]]:
    columns = image.target_joints, image.target_boxes, image.target_areas, image.is_crowd
    for joints, (x1, y1, x2, y2), area, is_crowd in zip(*columns, strict=True):
        is_labelled = np.isfinite(joints).all(-1)
        yield {
            "keypoints": np.column_stack([np.nan_to_num(joints), is_labelled]).ravel(),
            "num_keypoints": int(is_labelled.sum()),  # COCOeval ignores a person with none
            "bbox": [x1, y1, x2 - x1, y2 - y1],
            "area": area,
            "iscrowd": int(is_crowd),
        }


def _convert_detections(image: ImageKeypoints) -> Iterator[dict[str, Any]]:
    for joints, score in zip(image.detected_joints, image.scores, strict=True):
        yield {
            "keypoints": np.column_stack([joints, np.ones(len(joints))]).ravel(),
            "area": np.ptp(joints, axis=0).prod(),
            "score": score,
        }
