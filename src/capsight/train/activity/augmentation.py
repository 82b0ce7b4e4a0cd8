"""Random windows of a user's labeled tracks, with another timing, viewpoint and context."""

from collections.abc import Sequence

import numpy as np

from capsight.activity.features import SAMPLE_RATE, compute_features, resample_joints
from capsight.predict.analyze.spans import SpanTrack
from capsight.train.activity.clips import ANKLES, KNEES
from capsight.train.activity.sampler import SEQUENCE_LENGTH, mirror_joints
from capsight.train.lifter.errors_2d import sample_drift

# A clip begins with its activity, but in a long video another activity precedes and follows it.
_CONTEXT_PROBABILITY = 0.3
_MIN_CONTEXT_SAMPLES = 3


def sample_windows(
    tracks: Sequence[SpanTrack], indices: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return features [B, SEQUENCE_LENGTH, FEATURE_COUNT] for the tracks at `indices` [B], and
    whether each step [B, SEQUENCE_LENGTH / 2] is detected and inside the track's span."""
    windows = [_sample_window(tracks[index], tracks, rng) for index in indices]
    points, scores, is_labeled = map(np.array, zip(*windows, strict=True))
    features = compute_features(*_augment_joints(points, scores, rng))
    return features, (is_labeled & features.any(-1))[:, ::2]


def _sample_window(
    track: SpanTrack, others: Sequence[SpanTrack], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    span, times, joints = track
    interval = np.exp(rng.normal(0, 0.2)) / SAMPLE_RATE
    center = rng.uniform(max(span.start, times[0]), min(span.end, times[-1]))
    grid = center + (np.arange(SEQUENCE_LENGTH) - 0.6 * SEQUENCE_LENGTH) * interval
    points, scores = resample_joints(grid, times, joints)
    is_labeled = (grid >= span.start) & (grid < span.end) & scores.any(1)
    for direction in 1, -1:
        if rng.random() < _CONTEXT_PROBABILITY:
            other = others[int(rng.integers(len(others)))]
            _append_context(points[::direction], scores[::direction], other, direction)
    return points, scores, is_labeled


def _append_context(
    points: np.ndarray, scores: np.ndarray, other: SpanTrack, direction: int
) -> None:
    """In place: continue after the last detection with `other`, at the same position and size.

    With a `direction` of -1, the arrays are in reverse order, and `other` precedes the window.
    """
    start = len(scores) - scores.any(1)[::-1].argmax()
    if len(scores) - start < _MIN_CONTEXT_SAMPLES:
        return
    grid = other.times[::direction][0] + direction * np.arange(len(scores) - start) / SAMPLE_RATE
    added, scores[start:] = resample_joints(grid, other.times, other.joints)
    last = points[start - 1]
    scale = last.var(0).sum() ** 0.5 / (added[0].var(0).sum() ** 0.5 + 1e-6)
    points[start:] = last.mean(0) + (added - added[0].mean(0)) * scale


def _augment_joints(
    points: np.ndarray, scores: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return `points` [B, T, joints, 2] and `scores` [B, T, joints] with random changes."""
    batch_size, length, joint_count = scores.shape
    is_mirrored = rng.random(batch_size) < 0.5
    points[is_mirrored], scores[is_mirrored] = mirror_joints(
        points[is_mirrored], scores[is_mirrored]
    )
    # A linear map approximates another viewpoint.
    maps = np.eye(2) + rng.normal(0, [[0.18, 0.07], [0.08, 0.05]], (batch_size, 1, 2, 2))
    points = points @ maps
    sizes = np.ptp(points, axis=2).max(-1).mean(1).reshape(-1, 1, 1, 1)
    deviations = rng.uniform(0.003, 0.025, (batch_size, 1, 1, 1)) * (2 - scores[..., None])
    points += sizes * deviations * sample_drift(rng, points.shape, constant=0.7, white=0.05)
    points += sizes * 0.015 * sample_drift(rng, (batch_size, length, 1, 2), white=0.01)
    scores = scores ** np.exp(rng.normal(0, 0.4, (batch_size, 1, joint_count)))
    scores *= rng.random((batch_size, 1, joint_count)) > 0.03
    scores[..., KNEES + ANKLES] *= rng.random((batch_size, 1, 1)) > 0.15
    return points, scores
