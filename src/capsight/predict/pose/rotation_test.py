"""The rotation test: a person who lies is estimated more accurately in an upright crop."""

from collections.abc import Callable

import numpy as np

from capsight.runtime.backend import Arrays
from capsight.structures.poses import compute_pose_scores

_MIN_ASPECT_RATIO = 1.2  # width over height of the box of a person who may be lying
_MAX_POSE_SCORE = 0.9  # a more certain pose is not estimated again
_MIN_SCORE_GAIN = 0.05  # over the unrotated crop


def apply_rotation_test(
    run: Callable[[np.ndarray], Arrays], images: np.ndarray, outputs: Arrays, aspects: np.ndarray
) -> Arrays:
    """Replace each uncertain pose in a wide box by a more certain one from a rotated crop.

    Args:
        run: Returns the outputs for a batch of crops.
        images: Square crops [B, S, S, 3].
        outputs: The result of `run(images)`.
        aspects: The width over the height [B] of each person's box.
    """
    scores = compute_pose_scores(outputs["joint_scores"])
    rows = np.flatnonzero((aspects >= _MIN_ASPECT_RATIO) & (scores < _MAX_POSE_SCORE))
    if not len(rows):
        return outputs
    outputs = {name: values.copy() for name, values in outputs.items()}
    best_scores = scores[rows] + _MIN_SCORE_GAIN
    for direction in 1, -1:
        rotated = run(np.ascontiguousarray(np.rot90(images[rows], direction, (1, 2))))
        rotated_scores = compute_pose_scores(rotated["joint_scores"])
        is_better = rotated_scores > best_scores
        best_scores = np.maximum(best_scores, rotated_scores)
        for name, values in rotate_outputs(rotated, -direction).items():
            outputs[name][rows[is_better]] = values[is_better]
    return outputs


def rotate_outputs(outputs: Arrays, direction: int) -> Arrays:
    """Rotate by 90 degrees: counterclockwise if `direction` is 1, and clockwise if it is -1."""
    matrix = np.array([[0, -direction, 0], [direction, 0, 0], [0, 0, 1]], np.float32)
    rotated: Arrays = {
        "joints_2d": (outputs["joints_2d"] - 0.5) @ matrix[:2, :2] + 0.5,
        "joints_3d": outputs["joints_3d"] @ matrix,
    }
    if "heatmaps" in outputs:
        rotated["heatmaps"] = np.rot90(outputs["heatmaps"], direction, (2, 3))
    return outputs | rotated
