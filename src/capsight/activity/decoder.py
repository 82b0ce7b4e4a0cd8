"""Class probabilities, one step at a time, to segments."""

import math

import numpy as np

from capsight.activity.model import ActivityCard
from capsight.activity.network import STEP_RATE
from capsight.structures.segments import ACTIVITY_LABELS, UNKNOWN_LABEL, Segment

# A label continues across a shorter absence of its person.
MAX_GAP_SECONDS = 2.0

# Hysteresis: a label starts at the card's min_probability, if it is _PERSISTENCE times as probable
# as the current one, which otherwise ends below _END_PROBABILITY.
_END_PROBABILITY, _PERSISTENCE = 0.25, 1.5
# The joints of a person on the floor are unreliable, so getting up needs more evidence, and a pose
# of which the model is certain.
_LYING_PRIOR, _MIN_RISING_POSE_SCORE = 8.0, 0.3
# Doubt between two labels of one posture is no reason for unknown, so their probabilities add up.
_POSTURES = ("standing", "walking"), ("sitting", "sitting_down")
# The pose model often fails during a fall, but nobody lies down this soon after being upright.
_MAX_FALL_STEPS, _CONFIRMATION_STEPS, _MIN_CONFIRMATION_SCORE = 8, 4, 0.7
_UPRIGHT_LABELS, _MIN_UPRIGHT_PROBABILITY = ("standing", "walking", "running"), 0.6


class LabelDecoder:
    """Decodes the steps of one track. Step i is at `origin` + i / STEP_RATE seconds."""

    def __init__(self, card: ActivityCard, person_id: int, origin: float) -> None:
        self._card, self._person_id, self._origin = card, person_id, origin
        self.step = 0  # the next one
        self._label, self._segment_step, self._score_sum = UNKNOWN_LABEL, 0, 0.0
        self._undetected_step_count = 0
        self._upright_step = -math.inf  # the last one, unless a fall has followed it
        is_shipped = card.classes == ACTIVITY_LABELS
        self._is_upright = np.isin(card.classes, _UPRIGHT_LABELS) & is_shipped
        self._is_down = np.isin(card.classes, ("falling", "lying")) & is_shipped
        self._postures = [np.isin(card.classes, labels) & is_shipped for labels in _POSTURES]

    def get_time(self, step: float) -> float:
        return self._origin + step / STEP_RATE

    def add_step(self, probabilities: np.ndarray | None, pose_score: float = 1.0) -> list[Segment]:
        """Return the segments that end before this step.

        Args:
            probabilities: [classes], or None without a detection.
            pose_score: The mean score of the joints.
        """
        step_count = self.step - self._segment_step
        if probabilities is None:
            self._undetected_step_count += 1
            is_gap = step_count and self._undetected_step_count <= MAX_GAP_SECONDS * STEP_RATE
            label = self._label if is_gap else UNKNOWN_LABEL
            score = self._score_sum / step_count if is_gap else 1.0
        else:
            self._undetected_step_count = 0
            label = self._select_label(probabilities)
            if self._is_down[self._card.classes.index(self._label)] and (
                pose_score < _MIN_RISING_POSE_SCORE and label != "falling"
            ):
                label = "lying"
            index, is_unknown = self._card.classes.index(label), label == UNKNOWN_LABEL
            score = float(1 - probabilities[:-1].max() if is_unknown else probabilities[index])
            if probabilities[self._is_upright].sum() >= _MIN_UPRIGHT_PROBABILITY:
                self._upright_step = self.step
        if label == "lying" and self._follows_unseen_fall():
            self._label = "falling"
        if self._label == "falling":
            self._upright_step = -math.inf
        segments = []
        if label != self._label:
            if step_count:
                segments.append(self.create_segment(self.get_time(self.step - 0.5)))
            self._label, self._segment_step, self._score_sum = label, self.step, 0.0
        self.step += 1
        self._score_sum += score
        return segments

    def create_segment(self, end: float) -> Segment:
        """Return the current segment, as if it ended at the time `end`."""
        return Segment(
            self._person_id,
            self._label,
            round(self._score_sum / (self.step - self._segment_step), 3),
            round(self.get_time(max(self._segment_step - 0.5, 0)), 6),
            round(end, 6),
        )

    def _select_label(self, probabilities: np.ndarray) -> str:
        classes = self._card.classes
        if self._is_down[classes.index(self._label)]:
            probabilities = probabilities * np.where(self._is_down, _LYING_PRIOR, 1)
            probabilities /= probabilities.sum()
        best, current = int(probabilities.argmax()), classes.index(self._label)
        support = probabilities.copy()
        for is_member in self._postures:
            support[is_member] = probabilities[is_member].sum()
        is_confident = support[best] >= self._card.min_probability
        if is_confident and probabilities[best] >= _PERSISTENCE * probabilities[current]:
            return classes[best]
        return self._label if support[current] >= _END_PROBABILITY else UNKNOWN_LABEL

    def _follows_unseen_fall(self) -> bool:
        return (
            self._label == "lying"
            and self.step - self._segment_step == _CONFIRMATION_STEPS
            and self._segment_step - self._upright_step <= _MAX_FALL_STEPS
            and self._score_sum >= _MIN_CONFIRMATION_SCORE * _CONFIRMATION_STEPS
        )
