"""The confidence that a detection is a person, from both networks."""

import numpy as np

from capsight.structures.boxes import get_longer_side
from capsight.structures.crop import Size

# A box is distant if its longer side is below both these pixels and this fraction of the image's
# shorter side. Most false detections are.
_DISTANT_BOX_SIDE, _DISTANT_BOX_FRACTION = 140, 0.3
_MIN_SIZE_FACTOR = 0.5


def compute_confidences(boxes: np.ndarray, scores: np.ndarray, image_size: Size) -> np.ndarray:
    """Return `scores` [N], the products of detection and pose scores, reduced for distant boxes."""
    distant_side = min(_DISTANT_BOX_SIDE, _DISTANT_BOX_FRACTION * min(image_size))
    return scores * (get_longer_side(boxes) / distant_side).clip(_MIN_SIZE_FACTOR, 1)
