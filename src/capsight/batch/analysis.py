"""Analysis, from one input to its files."""

import json
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from capsight.batch.job import Job, Task
from capsight.batch.pose import PoseOptions, PoseTask, emit_lines
from capsight.batch.spool import DiskSequence
from capsight.formats.segments import encode_segments
from capsight.kinematics.analyzer import validate_height
from capsight.predict.analyze.analyzer import Analyzer, EventCollector
from capsight.predict.analyze.pipeline import AnalysisEvent
from capsight.results.file_formats import write_formats
from capsight.results.overlay import write_overlay
from capsight.structures.segments import Segment
from capsight.weights.header import ACTIVITY_MODEL

_MAX_SUMMARY_LABELS = 5


@dataclass(frozen=True, kw_only=True)
class AnalysisOptions(PoseOptions):
    """The options of `capsight analyze`."""

    activity_model: str = ACTIVITY_MODEL
    height: float | None = None  # meters

    def create_task(self) -> Task:
        validate_height(self.height)
        boxes = self.read_boxes()
        analyzer = Analyzer(
            self.model,
            self.activity_model,
            skeleton=self.skeleton,
            device=self.device,
            precision=self.precision,
        )
        if boxes == "detect":  # before the first input, so that a failure is reported once
            analyzer.predictor.load_detector()
        pose_task = PoseTask(analyzer.predictor, boxes, smooth=False, heatmaps=self.heatmaps)
        return AnalysisTask(pose_task, analyzer, self.height, self.smooth)

    def list_models(self) -> list[str]:
        return [self.model, str(self.activity_model)]


@dataclass(frozen=True)
class AnalysisTask:
    pose_task: PoseTask
    analyzer: Analyzer
    height: float | None
    smooth: bool

    @property
    def max_concurrent_jobs(self) -> int:
        return self.pose_task.max_concurrent_jobs

    def write_outputs(self, job: Job) -> str:
        options, collector = job.options, EventCollector()
        poses = self.pose_task.predict_frames(job, overlay=False, records_live=options.overlay)
        events = self.analyzer.analyze_poses(poses, job.recorder, self.height, self.smooth)
        with tempfile.TemporaryFile(dir=job.stem.parent) as spool:
            frames = DiskSequence(
                emit_lines(job, collector.select_frames(_emit_segments(job, events))), spool
            )
            result = self.analyzer.create_result(
                self.pose_task.get_source_info(job), frames, collector
            )
            names = {"json", "segments", *options.formats}
            if options.overlay:
                # A label is final only seconds after its frame, so the input is decoded again.
                write_overlay(job.get_media_path("overlay"), result, job.reread_frames())
                if not job.is_still:
                    names.add("timeline")
            write_formats(job.stem, result, (result.formats[name] for name in sorted(names)))
        return _summarize_segments(result.segments)


def _emit_segments(job: Job, events: Iterable[AnalysisEvent]) -> Iterator[AnalysisEvent]:
    """Yield `events`, and write each segment as a line of JSON if the job asks for that."""
    for event in events:
        if job.write_line and isinstance(event, Segment):
            (stored,) = encode_segments([event])
            job.write_line(json.dumps({"source": str(job.source), "segment": stored}))
        yield event


def _summarize_segments(segments: Sequence[Segment]) -> str:
    if not (person_count := len({segment.person for segment in segments})):
        return "nobody found"
    seconds: dict[str, float] = defaultdict(float)
    for segment in segments:
        seconds[segment.label] += segment.end - segment.start
    labels = sorted(seconds, key=lambda label: -seconds[label])
    parts = [f"{label} {seconds[label]:.1f} s" for label in labels[:_MAX_SUMMARY_LABELS]]
    if len(labels) > _MAX_SUMMARY_LABELS:
        parts[-1] += f" and {len(labels) - _MAX_SUMMARY_LABELS} more"
    people = "1 person" if person_count == 1 else f"{person_count} people"
    return f"{people}: {', '.join(parts)}"
