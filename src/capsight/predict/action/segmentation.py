"""Temporal segmentation of actors' trajectories into actions."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from capsight.predict.action.linking import MIN_ACTIONNESS, Trajectory
from capsight.weights.card import ActorHead

# An actor is active while the score exceeds the lower of an absolute threshold and a fraction of
# the trajectory's maximum.
_ACTIVE_SCORE, _ACTIVE_RELATIVE_SCORE = 0.35, 0.55
_ACTIVITY_SWITCH_COST = 0.04  # score-seconds
_LABEL_SWITCH_COST = 2.0  # nat-seconds
_DURATION_TIME_CONSTANT_SECONDS = 0.25  # the score of a shorter segment is discounted
# A segment concurrent with a higher-scoring one is a bystander or a duplicate if its actionness is
# below either an absolute threshold or a fraction of the other's.
_MIN_CONCURRENT_ACTIONNESS, _MIN_CONCURRENT_RELATIVE_ACTIONNESS = 0.45, 0.6


class Segment(NamedTuple):
    """The part of a trajectory that is one action."""

    trajectory: Trajectory
    actionness: float  # class-agnostic score
    class_scores: np.ndarray  # one for each of the observations' `log_probabilities`


def segment_trajectories(
    trajectories: Iterable[Trajectory], interval: float, video_duration: float
) -> list[Segment]:
    """Split trajectories into actions, and suppress weak actions concurrent with strong ones.

    Args:
        trajectories: Those of one shot, with `log_probabilities`.
        interval: Seconds between sampled frames.
        video_duration: In seconds. The discount on short segments is smaller in a short video.
    """
    time_constant = min(_DURATION_TIME_CONSTANT_SECONDS, video_duration / 4)
    segments = [
        segment
        for trajectory in trajectories
        for segment in _split_trajectory(trajectory, interval, time_constant)
    ]
    starts = np.array([segment.trajectory[0].time for segment in segments])
    ends = np.array([segment.trajectory[-1].time + interval for segment in segments])
    actionness = np.array([segment.actionness for segment in segments])

    def is_suppressed(index: int) -> bool:
        overlaps = np.minimum(ends, ends[index]) - np.maximum(starts, starts[index])
        maximum = actionness[overlaps > (ends[index] - starts[index]) / 2].max()
        threshold = max(_MIN_CONCURRENT_ACTIONNESS, _MIN_CONCURRENT_RELATIVE_ACTIONNESS * maximum)
        return bool(actionness[index] < min(maximum, threshold))

    return [segment for index, segment in enumerate(segments) if not is_suppressed(index)]


def rank_labels(
    segment: Segment, labels: Sequence[str], head: ActorHead | None
) -> list[tuple[str, float]]:
    """Return `labels` with their scores in descending order, or none if `head` rejects `segment`.

    With a `head`, the best label must outscore no action, and reach `head.min_probability`.
    """
    scores = segment.class_scores.tolist()
    min_score = max(scores.pop(), head.min_probability * segment.actionness) if head else 0
    ranking = sorted(zip(labels, scores, strict=True), key=lambda item: -item[1])
    return ranking if ranking[0][1] >= min_score else []


def _split_trajectory(
    trajectory: Trajectory, interval: float, time_constant: float
) -> Iterator[Segment]:
    """Split where the actor becomes inactive or the label changes."""
    scores = np.array([observation.score for observation in trajectory])
    margins = (scores - min(_ACTIVE_SCORE, _ACTIVE_RELATIVE_SCORE * scores.max())) * interval
    active = decode_viterbi(np.stack([np.zeros_like(margins), margins], 1), _ACTIVITY_SWITCH_COST)
    log_probabilities = np.array([observation.log_probabilities for observation in trajectory])
    labels = decode_viterbi(
        log_probabilities * (scores * interval)[:, None], _LABEL_SWITCH_COST * scores.mean()
    )
    boundaries = np.flatnonzero(np.diff(active * (labels + 1))) + 1
    for indices in np.split(np.arange(len(trajectory)), boundaries):
        if not active[indices[0]]:
            continue
        actionness = scores[indices].mean() * -np.expm1(-len(indices) * interval / time_constant)
        if actionness >= MIN_ACTIONNESS:
            probabilities = np.average(np.exp(log_probabilities[indices]), 0, scores[indices])
            observations = trajectory[indices[0] : indices[-1] + 1]
            yield Segment(observations, actionness, actionness * probabilities)


def decode_viterbi(gains: np.ndarray, switch_cost: float) -> np.ndarray:
    """Return the states [T] that maximize total `gains` [T, S] minus `switch_cost` per change."""
    totals = gains.astype(float)
    for step in range(1, len(totals)):
        totals[step] += np.maximum(totals[step - 1], totals[step - 1].max() - switch_cost)
    path = totals.argmax(1)
    for step in range(len(totals) - 2, -1, -1):
        if totals[step, path[step + 1]] >= totals[step].max() - switch_cost:
            path[step] = path[step + 1]
    return path
