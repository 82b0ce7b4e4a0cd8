"""Action detection, from one input to its files."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

from capsight.batch.job import Job, Options, Task
from capsight.formats.cvat import write_cvat
from capsight.formats.result_json import format_tube_line
from capsight.predict import ActionPredictor, load_action
from capsight.results import ActionResult
from capsight.results.file_formats import ACTION_FORMATS, write_formats
from capsight.results.overlay import write_overlay
from capsight.structures.tubes import Tube

_MAX_SUMMARY_TUBES = 5


@dataclass(frozen=True, kw_only=True)
class ActionOptions(Options):
    """The options of `capsight action`."""

    model: str = "action"
    classes: Sequence[str] | None = None
    min_score: float = 0.0

    known_formats = ACTION_FORMATS
    needs_video = True

    def create_task(self) -> Task:
        predictor = load_action(self.model, self.device, self.precision)
        predictor.validate_filters(self.classes, self.min_score)
        return ActionTask(predictor, self.classes, self.min_score)


@dataclass(frozen=True)
class ActionTask:
    predictor: ActionPredictor
    classes: Sequence[str] | None = None
    min_score: float = 0.0

    max_concurrent_jobs = 1

    def write_outputs(self, job: Job) -> str:
        options = job.options
        # A live input cannot be read twice, and CVAT tracks need a video to refer to.
        frames = job.read_frames(records_live=options.overlay or "cvat" in options.formats)
        selection = options.selection.drop_time_range()
        with closing(frames):
            tubes = self.predictor.predict_lazily(
                frames, self.classes, self.min_score, selection=selection
            )
        result = ActionResult(
            model=options.model,
            source=job.recorder.get_info(),
            tubes=tubes,
            classes=self.predictor.card.classes,
        )
        if job.write_line:
            for tube in tubes:
                job.write_line(format_tube_line(str(job.source), tube))
        names = {"json", *options.formats}
        if options.overlay and not job.is_still:
            names.add("timeline")
        if job.recording_path.exists() and "cvat" in names:
            names.remove("cvat")
            write_cvat(job.get_path(".xml"), result, job.recording_path.name)
        write_formats(job.stem, result, (result.formats[name] for name in sorted(names)))
        if options.overlay:
            # Labels are known only after the last frame, so the input is decoded again.
            write_overlay(job.get_media_path("overlay"), result, job.reread_frames())
        return _summarize_tubes(tubes)


def _summarize_tubes(tubes: Sequence[Tube]) -> str:
    summary = ", ".join(
        f"{tube.label} {tube.start:.1f}-{tube.end:.1f} s ({tube.score:.2f})"
        for tube in tubes[:_MAX_SUMMARY_TUBES]
    )
    if len(tubes) > _MAX_SUMMARY_TUBES:
        summary += f" and {len(tubes) - _MAX_SUMMARY_TUBES} more"
    return summary or "no action found"
