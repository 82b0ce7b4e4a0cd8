"""The public entry points of analysis."""

import dataclasses
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from capsight.activity.model import load_activity_model
from capsight.errors import CapsightError
from capsight.kinematics.analyzer import validate_height
from capsight.media.frame import peek_is_live
from capsight.media.sources import Source
from capsight.predict import load_pose
from capsight.predict.analyze.pipeline import AnalysisEvent, AnalysisPipeline, check_skeleton
from capsight.predict.pose.given_boxes import Boxes, resolve_boxes
from capsight.results import PoseResult, SourceRecorder
from capsight.runtime import Precision
from capsight.structures.full_skeleton import SkeletonName
from capsight.structures.kinematics import TrackSummary
from capsight.structures.poses import PoseFrame
from capsight.structures.results import SourceInfo
from capsight.structures.segments import Segment
from capsight.structures.selection import SELECT_ALL, Selection
from capsight.weights.header import ACTIVITY_MODEL, ModelName, is_activity_model


@dataclass
class EventCollector:
    """Separates the frames of an analysis from its segments and summaries."""

    segments: list[Segment] = field(default_factory=list)
    tracks: list[TrackSummary] = field(default_factory=list)

    def select_frames(self, events: Iterable[AnalysisEvent]) -> Iterator[PoseFrame]:
        for event in events:
            match event:
                case Segment():
                    self.segments.append(event)
                case TrackSummary():
                    self.tracks.append(event)
                case _:
                    yield event


class Analyzer:
    """The models of `analyze`, loaded once for any number of inputs.

    Args:
        model: A pose model, as for `load`. Activity weights here stand for `activity_model`.
        activity_model: "activity", or a file that `capsight train activity` wrote.
        skeleton: The joints to return, as for `load`; so are `device` and `precision`.
    """

    def __init__(
        self,
        model: ModelName = "pose",
        activity_model: ModelName = ACTIVITY_MODEL,
        *,
        skeleton: SkeletonName | None = None,
        device: str = "auto",
        precision: Precision = "auto",
    ) -> None:
        if is_activity_model(model):
            if activity_model != ACTIVITY_MODEL:
                raise CapsightError(f"{model}: these weights are for activity, not pose")
            model, activity_model = "pose", model
        self.model_name, self.activity_model_name = os.fspath(model), os.fspath(activity_model)
        self.activity_model = load_activity_model(activity_model)
        selected = load_pose(model, device, precision, skeleton=skeleton)
        self.skeleton, self.predictor = selected.card.skeleton, selected.select_all_joints()
        check_skeleton(self.predictor.card.skeleton, self.model_name)

    def predict(
        self,
        source: Source,
        boxes: Boxes = "detect",
        fps: float | None = None,
        *,
        height: float | None = None,
        smooth: bool = True,
        live: bool | None = None,
        selection: Selection = SELECT_ALL,
    ) -> Iterator[AnalysisEvent]:
        """Yield each PoseFrame and Segment when it is final, and last each TrackSummary.

        `height` is each person's height in meters. The other arguments are those of
        `PosePredictor.predict`.
        """
        if live is None and isinstance(source, Iterator):
            live = True
        return self._start_analysis(source, boxes, fps, height, smooth, live, selection)[0]

    def predict_result(
        self,
        source: Source,
        boxes: Boxes = "detect",
        fps: float | None = None,
        *,
        height: float | None = None,
        smooth: bool = True,
        selection: Selection = SELECT_ALL,
    ) -> PoseResult:
        """As `predict`, but read `source` to its end and return the complete result."""
        events, recorder = self._start_analysis(
            source, boxes, fps, height, smooth, False, selection
        )
        collector = EventCollector()
        frames = tuple(collector.select_frames(events))
        return self.create_result(recorder.get_info(), frames, collector)

    def analyze_poses(
        self,
        frames: Iterator[PoseFrame],
        recorder: SourceRecorder,
        height: float | None,
        smooth: bool,
    ) -> Iterator[AnalysisEvent]:
        """Analyze the unsmoothed output of `predictor` on the frames that `recorder` records."""
        first_frames = list(itertools.islice(frames, 1))  # after which the size is known
        pipeline = AnalysisPipeline(self.activity_model, recorder.size, height, smooth)
        indices = self.predictor.card.skeleton.get_indices(*self.skeleton.joints)
        for event in pipeline.process_frames(itertools.chain(first_frames, frames)):
            if isinstance(event, PoseFrame) and self.skeleton != self.predictor.card.skeleton:
                people = tuple(person.select_joints(indices) for person in event.people)
                yield dataclasses.replace(event, people=people)
            else:
                yield event

    def create_result(
        self, source: SourceInfo, frames: Sequence[PoseFrame], collector: EventCollector
    ) -> PoseResult:
        return PoseResult(
            model=self.model_name,
            source=source,
            skeleton=self.skeleton,
            frames=frames,
            activity_model=self.activity_model_name,
            segments=tuple(sorted(collector.segments, key=lambda each: (each.start, each.person))),
            tracks=tuple(collector.tracks),
        )

    def _start_analysis(
        self,
        source: Source,
        boxes: Boxes,
        fps: float | None,
        height: float | None,
        smooth: bool,
        live: bool | None,
        selection: Selection,
    ) -> tuple[Iterator[AnalysisEvent], SourceRecorder]:
        """Not a generator, so that invalid arguments raise at the call."""
        validate_height(height)
        recorder, finder = SourceRecorder(source, fps, selection), resolve_boxes(boxes, source)
        frames = recorder.read_frames()

        def predict_poses() -> Iterator[PoseFrame]:
            is_live, all_frames = peek_is_live(frames)
            yield from self.predictor.predict(
                all_frames,
                finder,
                smooth=False,
                live=is_live if live is None else live,
                selection=selection.drop_time_range(),
            )

        return self.analyze_poses(predict_poses(), recorder, height, smooth), recorder


def analyze(
    source: Source,
    boxes: Boxes = "detect",
    fps: float | None = None,
    *,
    model: ModelName = "pose",
    activity_model: ModelName = ACTIVITY_MODEL,
    skeleton: SkeletonName | None = None,
    height: float | None = None,
    smooth: bool = True,
    selection: Selection = SELECT_ALL,
    device: str = "auto",
    precision: Precision = "auto",
) -> PoseResult:
    """Return each person's poses, segments and kinematics. `Analyzer` describes the arguments."""
    analyzer = Analyzer(
        model, activity_model, skeleton=skeleton, device=device, precision=precision
    )
    return analyzer.predict_result(
        source, boxes, fps, height=height, smooth=smooth, selection=selection
    )
