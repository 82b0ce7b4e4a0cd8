"""From an action network's outputs to detections. Boxes are normalized to the frame size."""

import numpy as np
import scipy
from PIL import Image

from capsight.structures.boxes import box_area, box_iou
from capsight.structures.detections import Detections, box_nms

_PATCH_SIDE = 40
_PATCH_LEVELS_PER_LOGIT = 16  # the scale of the int8 quantization
_MAX_ACTOR_COUNT = 16
_MIN_CENTER_SCORE = 0.1
_MIN_BOX_AREA = 1e-9
_NMS_IOU = 0.35
_VOTING_IOU = 0.6  # cells whose boxes overlap a peak's by more contribute to its box
_MIN_RELATIVE_REGION_MASS = 0.2  # of the largest sum of logits over a region
_ACTIVATION_EPSILON = 1e-6


def decode_centers(centers: np.ndarray, boxes: np.ndarray, mask_logits: np.ndarray) -> Detections:
    """Detect an actor at each peak of one frame's center map, with NMS and box voting.

    Args:
        centers: [h, w], the probability that a cell is an actor's center.
        boxes: [h, w, 4], each cell's box.
        mask_logits: [H, W], the mask of all actors.
    """
    is_candidate = centers > _MIN_CENTER_SCORE
    cells = Detections(boxes[is_candidate].clip(0, 1), centers[is_candidate])
    is_peak = (centers == scipy.ndimage.maximum_filter(centers, 3))[is_candidate]
    is_peak &= box_area(cells.boxes) > _MIN_BOX_AREA
    peaks = box_nms(cells[is_peak], _NMS_IOU, _MAX_ACTOR_COUNT)
    weights = cells.scores**2 * (box_iou(peaks.boxes[:, None], cells.boxes) > _VOTING_IOU)
    voted_boxes = weights @ cells.boxes / weights.sum(1, keepdims=True)
    patches = [_extract_patch(mask_logits, box) for box in voted_boxes]
    return Detections(voted_boxes, peaks.scores, mask_patches=np.array(patches))


def decode_mask(mask_logits: np.ndarray) -> Detections:
    """Detect an actor in each large connected region of `mask_logits` [H, W].

    This serves a network without a box head.
    """
    labels, _ = scipy.ndimage.label(mask_logits > 0)
    masses = np.bincount(labels.ravel(), mask_logits.clip(0).ravel())[1:]
    region_slices = scipy.ndimage.find_objects(labels)
    boxes, scores, patches = [], [], []
    for index in np.argsort(-masses)[:_MAX_ACTOR_COUNT]:
        if masses[index] < _MIN_RELATIVE_REGION_MASS * masses.max():
            break
        (rows, columns), in_region = region_slices[index], labels == index + 1
        # One cell of padding, since the upsampled mask's edge falls between two cells.
        box = np.array([columns.start - 1, rows.start - 1, columns.stop + 1, rows.stop + 1])
        boxes.append((box / (mask_logits.shape[::-1] * 2)).clip(0, 1))
        scores.append(scipy.special.expit(mask_logits[in_region]).mean())
        region_logits = np.where(in_region | (labels == 0), mask_logits, -mask_logits)
        patches.append(_extract_patch(region_logits, boxes[-1]))
    return Detections(np.reshape(boxes, (-1, 4)), np.array(scores), mask_patches=np.array(patches))


def decode_activations(activations: np.ndarray) -> np.ndarray:
    """Convert class capsule activations [..., K] to log-probabilities [..., K].

    The logits are those of the network's `class_logits`, which needs PyTorch.
    """
    clipped = activations.clip(_ACTIVATION_EPSILON, 1 - _ACTIVATION_EPSILON)
    return scipy.special.log_softmax(2 * scipy.special.logit(clipped), -1)


def _extract_patch(mask_logits: np.ndarray, box: np.ndarray) -> np.ndarray:
    pixel_box = tuple(box.clip(0, 1) * (mask_logits.shape[::-1] * 2))
    size = _PATCH_SIDE, _PATCH_SIDE
    patch = Image.fromarray(mask_logits).resize(size, Image.Resampling.BILINEAR, pixel_box)
    return np.rint(np.asarray(patch) * _PATCH_LEVELS_PER_LOGIT).clip(-127, 127).astype(np.int8)
