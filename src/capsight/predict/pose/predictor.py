"""Pose prediction on images and videos."""

import copy
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Self, cast

from capsight.errors import CapsightError, create_unknown_name_error
from capsight.media.frame import Frame
from capsight.media.selected_frames import read_selected_frames
from capsight.media.sources import Source
from capsight.predict.base import BasePredictor
from capsight.predict.pose.detector import Detector, create_detector
from capsight.predict.pose.estimator import PoseEstimator
from capsight.predict.pose.given_boxes import (
    Boxes,
    Finder,
    estimate_in_boxes,
    estimate_whole_frames,
    get_boxes_path,
    resolve_boxes,
)
from capsight.predict.pose.still_image import estimate_image_poses
from capsight.predict.pose.video import VideoPosePipeline, create_person_tracker
from capsight.predict.selection import predict_selected_poses
from capsight.results import PoseResult, SourceRecorder
from capsight.structures.full_skeleton import FULL, SKELETONS, SkeletonName
from capsight.structures.poses import PoseFrame
from capsight.structures.selection import SELECT_ALL, Selection
from capsight.tracking.shots import split_into_shots
from capsight.tracking.smoothing import PoseSmoother
from capsight.weights.card import PoseCard

if TYPE_CHECKING:
    from capsight.models.capsulepose.network import CapsulePose  # noqa: F401

__all__ = ["Finder", "PosePredictor", "get_boxes_path"]

# A batch is limited by how far boxes can be extrapolated, and by memory.
_MAX_BATCH_SECONDS, _MAX_BATCH_FRAMES, _MAX_BATCH_PIXELS = 0.3, 12, 70_000_000


class PosePredictor(BasePredictor["CapsulePose", PoseCard]):
    """Detects and tracks people, and estimates their poses.

    `card.skeleton` names the joints of every result. It can be a part of the network's skeleton,
    which is `backend.card.skeleton`.
    """

    _joint_indices: list[int] | None = None  # into the network's joints; None selects all

    def select_skeleton(self, name: SkeletonName | None) -> Self:
        """Return a predictor that shares this one's network and returns the joints of `name`.

        None selects "body" if the network has the "full" skeleton, and otherwise all its joints.
        """
        predictor = self.select_all_joints()
        available = predictor.card.skeleton
        if name is None and available != FULL:
            return predictor
        if name is not None and name not in SKELETONS:
            raise create_unknown_name_error("skeleton", name, SKELETONS)
        skeleton = SKELETONS[name or "body"]
        if missing := [joint for joint in skeleton.joints if joint not in available.joints]:
            raise CapsightError(
                f"{self.model_name}: the skeleton {name!r} needs joints that this model lacks: "
                f"{', '.join(missing)}"
            )
        predictor = copy.copy(predictor)
        predictor.card = predictor.card.model_copy(update={"skeleton": skeleton})
        predictor._joint_indices = available.get_indices(*skeleton.joints)
        return predictor

    def select_all_joints(self) -> Self:
        """Return a predictor that shares this one's network and returns all its joints."""
        if self._joint_indices is None:
            return self
        predictor = copy.copy(self)
        predictor.card, predictor._joint_indices = cast(PoseCard, self.backend.card), None
        return predictor

    def predict(
        self,
        source: Source,
        boxes: Boxes = "detect",
        fps: float | None = None,
        *,
        smooth: bool = True,
        heatmaps: bool = False,
        live: bool | None = None,
        selection: Selection = SELECT_ALL,
    ) -> Iterator[PoseFrame]:
        """Yield one result for each frame of `source`, computed on demand.

        Args:
            source: Anything that `read_frames` accepts.
            boxes: "detect" runs the person detector, and "whole" takes each frame as a loose crop
                of one person. Otherwise boxes [N, 4] as (x1, y1, x2, y2) for every frame, the path
                of a COCO file or an earlier result, or a function from a frame to {id: box}.
            fps: If given, frame `index` is at `index / fps` seconds, also in a video file.
            smooth: Filter each person's joints over time.
            heatmaps: Fill `Person.heatmaps`.
            live: Never read ahead, which prevents batching. By default it is true for a camera
                or a live stream, and for an iterator.
            selection: A time range, stride, region or person. With the "largest" person, the first
                result follows the last frame, unless `live` is true.
        """
        frames = read_selected_frames(source, fps, selection)
        return self._predict_frames(frames, source, boxes, smooth, heatmaps, live, selection)

    def predict_result(
        self,
        source: Source,
        boxes: Boxes = "detect",
        fps: float | None = None,
        *,
        smooth: bool = True,
        heatmaps: bool = False,
        live: bool = False,
        selection: Selection = SELECT_ALL,
    ) -> PoseResult:
        """As `predict`, but read `source` to its end and return the complete result."""
        recorder = SourceRecorder(source, fps, selection)
        frames = recorder.read_frames()
        pose_frames = tuple(
            self._predict_frames(frames, source, boxes, smooth, heatmaps, live, selection)
        )
        return PoseResult(
            model=self.model_name,
            source=recorder.get_info(),
            skeleton=self.card.skeleton,
            frames=pose_frames,
            units=self.card.units,
            has_3d=self.card.predicts_3d,
        )

    def load_detector(self) -> Detector:
        """Return the person detector. Its network is loaded once."""
        return create_detector(self.detector_backend)

    def _predict_frames(
        self,
        frames: Iterator[Frame],
        source: Source,
        boxes: Boxes,
        smooth: bool,
        heatmaps: bool,
        live: bool | None,
        selection: Selection,
    ) -> Iterator[PoseFrame]:
        """Not a generator, so that invalid `boxes` raise at the call."""
        if live is None and isinstance(source, Iterator):
            live = True
        estimator = PoseEstimator(self.backend, cast(PoseCard, self.backend.card), heatmaps)
        finder = resolve_boxes(boxes, source)

        def estimate_frames(
            frames: Iterator[Frame], finder: Finder, live: bool
        ) -> Iterator[PoseFrame]:
            return self._estimate_frames(estimator, frames, finder, smooth, live)

        pose_frames = predict_selected_poses(estimate_frames, frames, finder, live, selection)
        return (self._select_joints(frame) for frame in pose_frames)

    def _select_joints(self, frame: PoseFrame) -> PoseFrame:
        if self._joint_indices is None:
            return frame
        people = tuple(person.select_joints(self._joint_indices) for person in frame.people)
        return dataclasses.replace(frame, people=people)

    def _estimate_frames(
        self,
        estimator: PoseEstimator,
        frames: Iterator[Frame],
        finder: Finder,
        smooth: bool,
        live: bool,
    ) -> Iterator[PoseFrame]:
        first_frames = [] if live else list(itertools.islice(frames, 2))
        is_still = len(first_frames) == 1
        if is_still and finder == "detect":
            (frame,) = first_frames
            people = estimate_image_poses(estimator, self.load_detector(), frame.image)
            yield PoseFrame(frame.index, frame.time, people)
            return

        tracker = create_person_tracker()
        for shot in split_into_shots(itertools.chain(first_frames, frames), live):
            # No track, detection schedule, batch or filter state crosses a shot boundary.
            process_batch: Callable[[Sequence[Frame]], Iterator[PoseFrame]]
            if finder == "detect":
                tracker.reset()
                detector = self.load_detector()
                process_batch = VideoPosePipeline(estimator, detector, tracker).process_batch
            elif finder == "whole":
                process_batch = partial(estimate_whole_frames, estimator, flip_test=is_still)
            else:
                process_batch = partial(estimate_in_boxes, estimator, finder, flip_test=is_still)
            batches = split_into_batches(shot, 1 if live else _MAX_BATCH_FRAMES)
            pose_frames = itertools.chain.from_iterable(map(process_batch, batches))
            yield from map(PoseSmoother().update, pose_frames) if smooth else pose_frames


def split_into_batches(frames: Iterable[Frame], max_frame_count: int) -> Iterator[list[Frame]]:
    """Group consecutive frames, reading no frame beyond the batch that is yielded."""
    batch: list[Frame] = []
    for frame in frames:
        batch.append(frame)
        capacity = min(max_frame_count, _MAX_BATCH_PIXELS / (frame.size[0] * frame.size[1]))
        duration = frame.time + frame.duration - batch[0].time
        if len(batch) >= capacity or duration >= _MAX_BATCH_SECONDS - 1e-4:
            yield batch
            batch = []
    if batch:
        yield batch
