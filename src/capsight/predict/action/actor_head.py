"""The actor head: a linear classifier of an actor's encoder features, with a class for no action.

It is trained after the network, with negatives, and its logits are added to the class capsules'.
"""

from typing import NamedTuple

import numpy as np
import scipy

from capsight.errors import CapsightError
from capsight.weights.card import ActorHead

_SLOPE_RIDGE = 0.05  # seconds squared; it shrinks the slope of a short track to 0
_MIN_BOX_SIDE = 0.01
_VELOCITY_UNIT = 0.2  # box sizes per second


class ActorClip(NamedTuple):
    """One actor, in the N frames of a clip in which it was detected."""

    times: np.ndarray  # [N]
    boxes: np.ndarray  # [N, 4], normalized
    scores: np.ndarray  # [N]
    features: np.ndarray  # [N, C], the mean in each box
    log_probabilities: np.ndarray  # [K], from the class capsules


def pool_box_features(features: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Return the mean [C] of `features` [h, w, C] over a normalized `box`, weighted by area."""
    coverage_y, coverage_x = (
        np.diff(np.linspace(0, 1, cell_count + 1).clip(low, high))
        for cell_count, (low, high) in zip(features.shape, (box[1::2], box[::2]), strict=False)
    )
    weights = np.outer(coverage_y, coverage_x).ravel()
    weights = (weights / max(weights.sum(), 1e-12)).astype(features.dtype)
    return weights @ features.reshape(len(weights), -1)


def compute_descriptor(actor: ActorClip) -> list[np.ndarray]:
    """Return the features' mean, slope and deviation over time, and the motion of the box."""
    offsets = actor.times - actor.times.mean()
    slope_weights = offsets / (offsets @ offsets + _SLOPE_RIDGE)
    sizes = (actor.boxes[:, 2:] - actor.boxes[:, :2]).clip(_MIN_BOX_SIDE)
    x1, top, x2, bottom = actor.boxes.T / np.sqrt(sizes.prod(1)).mean()
    geometry = np.column_stack([(x1 + x2) / 2, top, bottom, np.log(sizes)])
    velocity = slope_weights @ geometry
    velocity[0] = abs(velocity[0])  # invariant to mirroring
    box_motion = np.r_[
        np.arcsinh(velocity / _VELOCITY_UNIT),
        np.log(geometry.std(0) + _MIN_BOX_SIDE),
        np.log(sizes).mean(0),
        actor.scores.mean(),
    ]
    features = actor.features
    return [features.mean(0), slope_weights @ features, features.std(0), box_motion]


class ActorClassifier:
    """Maps an actor to log-probabilities [K + 1], of which the last is that of no action."""

    def __init__(self, head: ActorHead) -> None:
        self._head, self._weight = head, head.weight.decode_array()

    def __call__(self, actor: ActorClip) -> np.ndarray:
        descriptor = np.concatenate(compute_descriptor(actor))
        if len(descriptor) != (expected := self._weight.shape[1]):
            raise CapsightError(
                f"actor_head.weight has {expected} columns, expected {len(descriptor)}"
            )
        logits = self._weight @ descriptor + self._head.bias
        logits[:-1] += self._head.capsule_weight * actor.log_probabilities
        return scipy.special.log_softmax(logits)
