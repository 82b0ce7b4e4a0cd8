"""Spatiotemporal action detection in videos."""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from capsight.errors import CapsightError, create_unknown_name_error
from capsight.media.frame import Frame
from capsight.media.selected_frames import read_selected_frames
from capsight.media.sources import Source
from capsight.predict.action.actor_head import ActorClassifier
from capsight.predict.action.linking import Trajectory
from capsight.predict.action.pipeline import ActionPipeline
from capsight.predict.action.segmentation import rank_labels, segment_trajectories
from capsight.predict.action.tube_frames import Timeline, TubeFrames
from capsight.predict.base import BasePredictor
from capsight.predict.selection import predict_selected_tubes
from capsight.results import ActionResult, SourceRecorder
from capsight.structures.selection import SELECT_ALL, Selection
from capsight.structures.tubes import Tube
from capsight.tracking.shots import limit_end_time, split_into_shots
from capsight.weights.card import ActionCard

if TYPE_CHECKING:
    from capsight.models.videocapsulenet.network import VideoCapsuleNet  # noqa: F401

_ALTERNATIVE_LABEL_COUNT = 4


class ActionPredictor(BasePredictor["VideoCapsuleNet", ActionCard]):
    """Detects and tracks actors, and classifies their actions."""

    def predict(
        self,
        source: Source,
        classes: Sequence[str] | None = None,
        min_score: float = 0.0,
        fps: float | None = None,
        *,
        selection: Selection = SELECT_ALL,
    ) -> list[Tube]:
        """Return a tube for each action of each actor, by decreasing score.

        Args:
            source: Anything that `read_frames` accepts.
            classes: The allowed labels; by default, all of the model's.
            min_score: The minimum score of a tube, from 0 to 1.
            fps: If given, frame `index` is at `index / fps` seconds, also in a video file.
            selection: A time range, stride, region or actor.
        """
        tubes = self.predict_lazily(source, classes, min_score, fps, selection=selection)
        return _load_tube_frames(tubes)

    def predict_lazily(
        self,
        source: Source,
        classes: Sequence[str] | None = None,
        min_score: float = 0.0,
        fps: float | None = None,
        *,
        selection: Selection = SELECT_ALL,
    ) -> list[Tube]:
        """As `predict`, but a tube's frames are computed on access. This is for long videos."""
        detect_tubes = partial(self._detect_tubes, classes=classes, min_score=min_score)
        return predict_selected_tubes(
            detect_tubes, read_selected_frames(source, fps, selection), selection
        )

    def predict_result(
        self,
        source: Source,
        classes: Sequence[str] | None = None,
        min_score: float = 0.0,
        fps: float | None = None,
        *,
        selection: Selection = SELECT_ALL,
    ) -> ActionResult:
        """As `predict`, but return the tubes with a description of the source and the model."""
        recorder = SourceRecorder(source, fps, selection)
        frames = recorder.read_frames()
        tubes = self.predict_lazily(
            frames, classes, min_score, selection=selection.drop_time_range()
        )
        return ActionResult(
            model=self.model_name,
            source=recorder.get_info(),
            tubes=tuple(_load_tube_frames(tubes)),
            classes=self.card.classes,
        )

    def validate_filters(self, classes: Sequence[str] | None, min_score: float) -> list[int]:
        """Raise CapsightError for invalid arguments, and return the indices of `classes`."""
        if not 0 <= min_score <= 1:
            raise CapsightError(f"min_score is {min_score}, expected a value from 0 to 1")
        class_names = self.card.classes
        if classes is None:
            return list(range(len(class_names)))
        if isinstance(classes, str) or not classes:
            raise CapsightError(f"classes is {classes!r}, expected a list of one or more names")
        for name in classes:
            if name not in class_names:
                raise create_unknown_name_error("class", name, class_names)
        return [class_names.index(name) for name in dict.fromkeys(classes)]

    def _detect_tubes(
        self, frames: Iterable[Frame], classes: Sequence[str] | None, min_score: float
    ) -> list[Tube]:
        class_indices = self.validate_filters(classes, min_score)
        labels = [self.card.classes[index] for index in class_indices]
        head = self.card.actor_head
        classifier = ActorClassifier(head) if head else None
        pipeline = ActionPipeline(self.backend, self.card, class_indices, classifier)
        shots = _track_shots(pipeline, frames)
        duration = sum(timeline.end - timeline.times[0] for timeline, _ in shots)
        tubes, interval = [], pipeline.sample_interval
        person_ids: dict[tuple[int, int], int] = {}  # by shot index and track id
        for shot_index, (timeline, trajectories) in enumerate(shots):
            segments = segment_trajectories(trajectories, interval, duration)
            segments.sort(key=lambda segment: segment.trajectory[0].track_id)
            for segment in segments:
                if not (ranking := rank_labels(segment, labels, head)):
                    continue
                trajectory = segment.trajectory
                key = shot_index, trajectory[0].track_id
                person = person_ids.setdefault(key, len(person_ids) + 1)
                tube_frames = TubeFrames(trajectory, timeline, interval, pipeline.has_box_head)
                tubes.append(_create_tube(tube_frames, ranking, person))
        tubes = [tube for tube in tubes if tube.score >= min_score]
        return sorted(tubes, key=lambda tube: -tube.score)


def _track_shots(
    pipeline: ActionPipeline, frames: Iterable[Frame]
) -> list[tuple[Timeline, list[Trajectory]]]:
    """Process each shot separately, so that no clip or track crosses a boundary."""
    shots = []
    for shot in split_into_shots(frames):
        timeline = Timeline()
        shots.append((timeline, pipeline.track_actors(map(timeline.record_frame, shot))))
    for (timeline, _), (next_timeline, _) in itertools.pairwise(shots):
        timeline.end = next_timeline.times[0]
    for timeline, _ in shots:
        timeline.end = limit_end_time(timeline.times, timeline.end)
    return shots


def _create_tube(frames: TubeFrames, ranking: Sequence[tuple[str, float]], person: int) -> Tube:
    (label, score), *alternatives = (
        (label, float(f"{score:.6g}")) for label, score in ranking[: 1 + _ALTERNATIVE_LABEL_COUNT]
    )
    return Tube(label, score, frames.start, frames.end, frames, dict(alternatives), person)


def _load_tube_frames(tubes: Iterable[Tube]) -> list[Tube]:
    return [dataclasses.replace(tube, frames=tuple(tube.frames)) for tube in tubes]
