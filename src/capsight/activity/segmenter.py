"""One track's detections to segments, in blocks of bounded memory."""

from collections.abc import Sequence

import numpy as np

from capsight.activity.decoder import LabelDecoder
from capsight.activity.features import (
    SAMPLE_RATE,
    compute_features,
    measure_wrist_speeds,
    resample_joints,
)
from capsight.activity.model import ActivityModel
from capsight.activity.network import FUTURE_STEPS, PAST_STEPS, STEP_RATE, compute_probabilities
from capsight.structures.segments import UNKNOWN_LABEL, Segment

_BLOCK_STEPS = 5
_PAST_STEPS, _FUTURE_STEPS = PAST_STEPS + 1, FUTURE_STEPS + 1  # one more for smoothing
# From the end of a segment to the detection that makes it final.
MAX_DELAY_SECONDS = (_BLOCK_STEPS + _FUTURE_STEPS + 1) / STEP_RATE
_MIN_TRACK_SECONDS = 0.4  # a shorter track shows no motion, and is unknown
# The network takes some raised hands for a wave, also when they are still.
_MIN_WAVING_SPEED = 0.5  # body radii per second


class TrackSegmenter:
    """Takes one person's detections in order, with gaps of at most MAX_GAP_SECONDS."""

    _decoder: LabelDecoder  # from the first detection on

    def __init__(self, model: ActivityModel, person_id: int) -> None:
        self._model, self._person_id = model, person_id
        self._times: list[float] = []
        self._joints: list[np.ndarray] = []

    def update(self, time: float, joints: np.ndarray) -> list[Segment]:
        """Add a result of `pack_joints` at `time` in seconds; return the segments that ended."""
        if not self._times:
            self._decoder = LabelDecoder(self._model.card, self._person_id, time)
        self._times.append(time)
        self._joints.append(joints)
        segments = []
        while time >= self._decoder.get_time(self._decoder.step + _BLOCK_STEPS + _FUTURE_STEPS):
            segments += self._process_block(_BLOCK_STEPS)
        return segments

    def finish(self, end: float) -> list[Segment]:
        """End the track at the time `end`, after at least one `update`; return the rest."""
        start = self._decoder.get_time(0)
        if (duration := self._times[-1] - start) < _MIN_TRACK_SECONDS:
            return [Segment(self._person_id, UNKNOWN_LABEL, 1.0, start, round(end, 6))]
        segments = self._process_block(int(duration * STEP_RATE) + 1 - self._decoder.step)
        return [*segments, self._decoder.create_segment(end)]

    def _process_block(self, step_count: int) -> list[Segment]:
        decoder, times = self._decoder, np.array(self._times)
        first_row = min(decoder.step, _PAST_STEPS)
        sample_count = 2 * (first_row + step_count + _FUTURE_STEPS)
        grid = decoder.get_time(decoder.step - first_row) + np.arange(sample_count) / SAMPLE_RATE
        points, scores = resample_joints(grid, times, np.array(self._joints))
        features = compute_features(points[None], scores[None])[0]
        steps, pose_scores = classify_steps(self._model, features), scores.mean(1)
        segments = [
            segment
            for row in range(first_row, first_row + step_count)
            for segment in decoder.add_step(steps[row], pose_scores[2 * row])
        ]
        context_start = decoder.get_time(decoder.step - _PAST_STEPS)
        expired_count = max(int(times.searchsorted(context_start)) - 1, 0)
        del self._times[:expired_count], self._joints[:expired_count]
        return segments


def classify_steps(model: ActivityModel, features: np.ndarray) -> list[np.ndarray | None]:
    """Return each step's smoothed probabilities, or None if too few joints are detected."""
    is_detected = features.reshape(len(features) // 2, -1).any(1)
    probabilities = compute_probabilities(model.weights, features) * is_detected[:, None]
    if "waving" in (classes := model.card.classes):
        is_still = measure_wrist_speeds(features)[::2] < _MIN_WAVING_SPEED
        probabilities[is_still, classes.index("waving")] *= 1e-6
    smoothed = 2 * probabilities
    smoothed[1:] += probabilities[:-1]
    smoothed[:-1] += probabilities[1:]
    smoothed /= smoothed.sum(1, keepdims=True) + 1e-30
    return [row if is_valid else None for row, is_valid in zip(smoothed, is_detected, strict=True)]


def segment_track(
    model: ActivityModel, times: Sequence[float], joints: np.ndarray, end: float, person_id: int = 1
) -> list[Segment]:
    """Segment a whole track: `times` [N], and results of `pack_joints` [N, joints, 3]."""
    segmenter = TrackSegmenter(model, person_id)
    updates = map(segmenter.update, times, joints, strict=True)
    return [segment for segments in updates for segment in segments] + segmenter.finish(end)
