"""Pose estimation, from one input to its files."""

import dataclasses
import tempfile
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from capsight.batch.job import Job, Options, Task
from capsight.batch.spool import DiskSequence
from capsight.draw.heatmaps import draw_heatmaps
from capsight.draw.poses import draw_poses
from capsight.errors import CapsightError
from capsight.formats.boxes import CocoBoxes, ResultBoxes, read_boxes
from capsight.formats.result_json import format_pose_line
from capsight.media.frame import Frame, peek_is_live
from capsight.media.overlay import open_overlay_writer
from capsight.predict import PosePredictor, load_pose
from capsight.predict.pose.predictor import get_boxes_path
from capsight.predict.selection import find_largest_people, keep_people
from capsight.results import PoseResult
from capsight.results.file_formats import ANALYSIS_FORMATS, POSE_FORMATS, write_formats
from capsight.results.overlay import compute_downscale
from capsight.structures.full_skeleton import SkeletonName
from capsight.structures.poses import PoseFrame
from capsight.structures.results import SourceInfo


@dataclass(frozen=True, kw_only=True)
class PoseOptions(Options):
    """The options of `capsight pose`."""

    model: str = "pose"
    skeleton: SkeletonName | None = None
    boxes: str | Path = "detect"
    smooth: bool = True
    heatmaps: bool = False

    known_formats = POSE_FORMATS

    def create_task(self) -> Task:
        if names := ANALYSIS_FORMATS.intersection(self.formats):
            raise CapsightError(f"--format {min(names)} needs an analysis: use capsight analyze")
        boxes = self.read_boxes()
        predictor = load_pose(self.model, self.device, self.precision, skeleton=self.skeleton)
        if "trc" in self.formats and not predictor.card.predicts_3d:
            raise CapsightError(f"{self.model}: TRC needs 3D joints, and this model predicts none")
        if boxes == "detect":  # before the first input, so that a failure is reported once
            predictor.load_detector()
        return PoseTask(predictor, boxes, self.smooth, self.heatmaps)

    def read_boxes(self) -> str | CocoBoxes | ResultBoxes:
        return read_boxes(path) if (path := get_boxes_path(self.boxes)) else str(self.boxes)

    def list_files(self) -> list[Path]:
        return [path] if (path := get_boxes_path(self.boxes)) else []


@dataclass(frozen=True)
class PoseTask:
    predictor: PosePredictor
    boxes: str | CocoBoxes | ResultBoxes = "detect"  # or "whole"
    smooth: bool = True
    heatmaps: bool = False

    @property
    def max_concurrent_jobs(self) -> int:
        return self.predictor.backend.max_callers

    def write_outputs(self, job: Job) -> str:
        card = self.predictor.card
        with tempfile.TemporaryFile(dir=job.stem.parent) as spool:
            frames = DiskSequence(
                emit_lines(job, self.predict_frames(job, job.options.overlay)), spool
            )
            result = PoseResult(
                model=job.options.model,
                source=self.get_source_info(job),
                skeleton=card.skeleton,
                frames=frames,
                units=card.units,
                has_3d=card.predicts_3d,
            )
            names = sorted({"json", *job.options.formats})
            write_formats(job.stem, result, (result.formats[name] for name in names))
            person_count = len({person.id for frame in frames for person in frame.people})
        return {0: "nobody found", 1: "1 person"}.get(person_count, f"{person_count} people")

    def get_source_info(self, job: Job) -> SourceInfo:
        """Describe the job's input. Call it after the last frame."""
        source = job.recorder.get_info()
        if job.path is None or isinstance(self.boxes, str):
            return source
        return dataclasses.replace(source, image_ids=self.boxes.list_image_ids(job.path))

    def predict_frames(
        self, job: Job, overlay: bool, records_live: bool = False
    ) -> Iterator[PoseFrame]:
        """Yield the selected results, without heatmaps, and draw them. See `Job.read_frames`."""
        with closing(job.read_frames(records_live)) as frames:
            pairs = self._predict_pairs(job, frames, overlay or self.heatmaps)
            yield from self._draw_frames(job, pairs, overlay)

    def _predict_pairs(
        self, job: Job, frames: Iterator[Frame], is_drawn: bool
    ) -> Iterator[tuple[Frame | None, PoseFrame]]:
        """Pair each result with its frame if it is drawn, decoding only once where possible."""
        is_live, frames = peek_is_live(frames)
        selection = job.options.selection.drop_time_range()
        # The largest person is known only after the last frame, and a video may be long.
        is_deferred = selection.person == "largest" and not is_live
        pending_frames = deque[Frame]()  # read by the predictor, and not yet drawn

        def retain_frame(frame: Frame) -> Frame:
            if is_drawn and not is_deferred:
                pending_frames.append(frame)
            return frame

        pose_frames = self.predictor.predict(
            map(retain_frame, frames),
            self.boxes if isinstance(self.boxes, str) else self.boxes.create_finder(job.path),
            smooth=self.smooth,
            heatmaps=self.heatmaps,
            live=is_live,
            selection=dataclasses.replace(selection, person=None) if is_deferred else selection,
        )
        if not is_deferred:
            yield from ((pending_frames.popleft() if is_drawn else None, f) for f in pose_frames)
            return
        with tempfile.TemporaryFile(dir=job.stem.parent) as spool:
            all_frames = DiskSequence(pose_frames, spool)
            pose_frames = keep_people(all_frames, find_largest_people(all_frames))
            frames = job.reread_frames()
            yield from ((next(frames, None) if is_drawn else None, f) for f in pose_frames)

    def _draw_frames(
        self, job: Job, pairs: Iterable[tuple[Frame | None, PoseFrame]], overlay: bool
    ) -> Iterator[PoseFrame]:
        card = self.predictor.card
        with ExitStack() as stack:
            writers = {
                kind: stack.enter_context(open_overlay_writer(job.get_media_path(kind)))
                for kind, is_on in (("overlay", overlay), ("heatmaps", self.heatmaps))
                if is_on
            }
            for frame, pose_frame in pairs:
                people = pose_frame.people
                if frame and (write_image := writers.get("overlay")):
                    downscale = 1 if job.is_still else compute_downscale(frame.size)
                    image = draw_poses(
                        frame.image, people, card.skeleton, card.predicts_3d, downscale
                    )
                    write_image(image, frame)
                if frame and (write_image := writers.get("heatmaps")):
                    write_image(draw_heatmaps(frame.image, people, card.skeleton), frame)
                    people = tuple(dataclasses.replace(each, heatmaps=None) for each in people)
                yield dataclasses.replace(pose_frame, people=people)


def emit_lines(job: Job, frames: Iterable[PoseFrame]) -> Iterator[PoseFrame]:
    """Yield `frames`, and write each as a line of JSON if the job asks for that."""
    for frame in frames:
        if job.write_line:
            job.write_line(format_pose_line(str(job.source), frame))
        yield frame
