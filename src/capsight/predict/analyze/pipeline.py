"""The stream of pose frames, through each track's activity classifier and skeleton fit."""

import dataclasses
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from capsight.activity.decoder import MAX_GAP_SECONDS
from capsight.activity.features import pack_joints
from capsight.activity.model import ActivityModel
from capsight.activity.segmenter import TrackSegmenter
from capsight.errors import CapsightError
from capsight.kinematics import TrackAnalyzer
from capsight.media.frame import DEFAULT_FPS
from capsight.structures.crop import Size
from capsight.structures.kinematics import FittedPose, TrackSummary
from capsight.structures.poses import Person, PoseFrame
from capsight.structures.segments import Segment
from capsight.structures.skeleton import BODY, Skeleton
from capsight.tracking.smoothing import PoseSmoother

type AnalysisEvent = PoseFrame | Segment | TrackSummary

_BODY_JOINTS, _HEAD_JOINTS = slice(len(BODY.joints)), BODY.get_indices("neck", "head")


@dataclass
class _Track:
    analyzer: TrackAnalyzer
    poses: deque[FittedPose] = field(default_factory=deque)  # fitted, and not yet in a frame
    last_time: float = 0.0
    end: float | None = None  # the time of the first frame after `last_time`


class AnalysisPipeline:
    """Analyzes the frames of one input.

    Args:
        model: The activity classifier.
        image_size: (width, height) in pixels.
        height: Each person's height in meters, if it is known.
        smooth: Filter `joints_2d` in the output. The analysis uses the unfiltered joints.
    """

    def __init__(
        self, model: ActivityModel, image_size: Size, height: float | None, smooth: bool
    ) -> None:
        self._model, self._image_size, self._height = model, image_size, height
        self._smoother = PoseSmoother() if smooth else None
        self._tracks: dict[int, _Track] = {}
        self._segmenters: dict[int, TrackSegmenter] = {}  # of the tracks that have not ended
        self._pending_frames = deque[PoseFrame]()

    def process_frames(self, frames: Iterable[PoseFrame]) -> Iterator[AnalysisEvent]:
        """Yield each frame and each segment as soon as it is final, and then the summaries."""
        time, interval = None, 1 / DEFAULT_FPS
        for frame in frames:
            interval, time = interval if time is None else frame.time - time, frame.time
            for person_id in [*self._segmenters]:
                track = self._tracks[person_id]
                track.end = time if track.end is None else track.end
                if time - track.last_time > MAX_GAP_SECONDS:
                    yield from self._end_track(person_id, track.end)
            for person in frame.people:
                yield from self._add_detection(person, time)
            self._pending_frames.append(self._smoother.update(frame) if self._smoother else frame)
            yield from self._pop_fitted_frames()
        for person_id in [*self._segmenters]:
            track = self._tracks[person_id]
            yield from self._end_track(person_id, track.end or track.last_time + interval)
        yield from self._pop_fitted_frames()
        for _, track in sorted(self._tracks.items()):
            track.analyzer.finish()
            yield track.analyzer.summary

    def _add_detection(self, person: Person, time: float) -> list[Segment]:
        if person.id not in self._tracks:
            self._tracks[person.id] = _Track(
                TrackAnalyzer(person.id, self._image_size, self._height)
            )
        if person.id not in self._segmenters:
            self._segmenters[person.id] = TrackSegmenter(self._model, person.id)
        track = self._tracks[person.id]
        track.last_time, track.end = time, None
        joints = person.joints_2d[_BODY_JOINTS], person.joint_scores[_BODY_JOINTS]
        track.poses += track.analyzer.update(time, *joints)
        return self._segmenters[person.id].update(time, pack_joints(*joints))

    def _end_track(self, person_id: int, end: float) -> list[Segment]:
        track = self._tracks[person_id]
        track.poses += track.analyzer.flush()
        # A long interval between two frames is no evidence of the activity.
        return self._segmenters.pop(person_id).finish(min(end, track.last_time + MAX_GAP_SECONDS))

    def _pop_fitted_frames(self) -> Iterator[PoseFrame]:
        pending, tracks = self._pending_frames, self._tracks
        while pending and all(tracks[person.id].poses for person in pending[0].people):
            frame = pending.popleft()
            people = (_apply_fit(each, tracks[each.id].poses.popleft()) for each in frame.people)
            yield dataclasses.replace(frame, people=tuple(people))


def check_skeleton(skeleton: Skeleton, model_name: str) -> None:
    """Raise CapsightError unless `skeleton` starts with BODY's joints."""
    if skeleton.joints[_BODY_JOINTS] != BODY.joints:
        raise CapsightError(
            f"{model_name}: the joints are {', '.join(skeleton.joints)}; "
            f"activities need a model whose first joints are {', '.join(BODY.joints)}"
        )


def _apply_fit(person: Person, pose: FittedPose) -> Person:
    joints_3d = pose.joints_3d
    if len(person.joint_scores) > len(joints_3d):  # the face joints move with the head
        face = np.zeros((len(person.joint_scores) - len(joints_3d), 3))
        if person.joints_3d is not None:
            face = person.joints_3d[len(joints_3d) :] - person.joints_3d[_HEAD_JOINTS].mean(0)
        joints_3d = np.vstack([joints_3d, joints_3d[_HEAD_JOINTS].mean(0) + face])
    return dataclasses.replace(person, joints_3d=joints_3d, kinematics=pose.kinematics)
