"""Labelled actors for the actor head, detected by the same pipeline as in prediction."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from capsight.data.samples import ActionSample
from capsight.media.frame import Frame
from capsight.predict.action.actor_head import ActorClip
from capsight.predict.action.linking import MIN_ACTIONNESS
from capsight.predict.action.pipeline import ActionPipeline
from capsight.runtime.backend import Backend
from capsight.structures.boxes import box_iou
from capsight.train.action_calibration.clips import read_excerpt
from capsight.train.action_calibration.negatives import NO_ACTION_NAME, Negative
from capsight.weights.card import ActionCard

_MIN_IOU = 0.4  # of a positive with the ground truth, on average
_MIN_FRAME_COUNT = 2
_MIN_NEGATIVE_SCORE = 0.75 * MIN_ACTIONNESS  # so that actors near the threshold are included


class Example(NamedTuple):
    source: str  # the name of the video
    actor: ActorClip
    is_possible: np.ndarray  # [K + 1]; the last is no action


def collect_positives(
    backend: Backend, card: ActionCard, samples: Iterable[ActionSample]
) -> Iterator[Example]:
    """Yield the actors that match a ground-truth track, in an excerpt of each sample."""
    for sample in samples:
        frames = list(read_excerpt(sample, card.preprocessing))
        indices = {frame.time: frame.index for frame in frames}
        for actor in _detect_actors(backend, card, frames):
            for track in sample.tracks:
                targets = [track.get_box(indices[time]) for time in actor.times]
                ious = [
                    0.0 if target is None else float(box_iou(box, target))
                    for box, target in zip(actor.boxes, targets, strict=True)
                ]
                if np.mean(ious) >= _MIN_IOU:
                    yield Example(sample.name, actor, _encode_classes(card, [track.label]))
                    break


def collect_negatives(
    backend: Backend, card: ActionCard, negatives: Iterable[Negative]
) -> Iterator[Example]:
    """Yield every actor that could become a tube."""
    for name, classes, frames in negatives:
        for actor in _detect_actors(backend, card, frames):
            if actor.scores.mean() >= _MIN_NEGATIVE_SCORE:
                yield Example(name, actor, _encode_classes(card, classes))


def _detect_actors(backend: Backend, card: ActionCard, frames: Iterable[Frame]) -> list[ActorClip]:
    actors = []

    def record_actor(actor: ActorClip) -> np.ndarray:
        actors.append(actor)
        return np.append(actor.log_probabilities, 0)

    ActionPipeline(backend, card, [*range(len(card.classes))], record_actor).track_actors(frames)
    return [actor for actor in actors if len(actor.times) >= _MIN_FRAME_COUNT]


def _encode_classes(card: ActionCard, classes: Sequence[str]) -> np.ndarray:
    return np.isin([*card.classes, NO_ACTION_NAME], classes)
