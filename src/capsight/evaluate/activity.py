"""The accuracy of an activity classifier on labeled spans."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from capsight.activity.model import ActivityModel
from capsight.activity.segmenter import segment_track
from capsight.data.activity.reader import group_by_video, read_spans, select_split
from capsight.data.problems import Problems
from capsight.errors import CapsightError
from capsight.formats.labels import casefold_name
from capsight.formats.source_info import hash_content
from capsight.predict import PosePredictor
from capsight.predict.analyze.spans import SpanTrack, extract_all_tracks
from capsight.structures.segments import UNKNOWN_LABEL


class _SpanRecord(NamedTuple):
    label: str
    seconds: dict[str, float]  # by predicted label; time without a segment is unknown

    @property
    def predicted_label(self) -> str:
        return max(self.seconds, key=self.seconds.__getitem__)


def evaluate_activity(
    model: ActivityModel,
    predictor: PosePredictor,
    source: str,
    split: str | None = None,
    track_videos: Callable[[list[Path]], Iterable[Path]] = iter,
) -> dict[str, Any]:
    """Evaluate on `split` of `source`: by default its test split, or all if it has no splits."""
    problems = Problems()
    spans = read_spans([source], problems)
    problems.raise_errors()
    videos = group_by_video(spans := select_split(spans, split, "test"))
    _match_labels(model, (span.label for span in spans))  # fails before the slow step
    report = {
        "data": source,
        **evaluate_tracks(model, extract_all_tracks(predictor, videos, track_videos)),
    }
    hashes = model.card.training.get("videos_sha256")
    if isinstance(hashes, list) and (count := sum(hash_content(path) in hashes for path in videos)):
        report["notes"].append(
            f"The model was trained on {count} of these {len(videos)} videos, "
            "which inflates the metrics."
        )
    return report


def _match_labels(model: ActivityModel, labels: Iterable[str]) -> dict[str, str]:
    """Map `labels` to the model's classes, ignoring case and separators; the others to unknown."""

    def normalize_label(label: str) -> str:
        return casefold_name(label.replace("_", " "))

    classes = {normalize_label(name): name for name in model.card.classes}
    matches = {
        label: label
        if label in model.card.classes
        else classes.get(normalize_label(label), UNKNOWN_LABEL)
        for label in labels
    }
    if set(matches.values()) == {UNKNOWN_LABEL} != set(matches):
        raise CapsightError(
            f"the data's labels are {', '.join(matches)}, expected some of the model's classes: "
            f"{', '.join(model.card.classes)}"
        )
    return matches


def evaluate_tracks(model: ActivityModel, tracks: Sequence[SpanTrack]) -> dict[str, Any]:
    """Return a report. A span's label is the one that is predicted for most of its time."""
    matches = _match_labels(model, (track.span.label for track in tracks))
    records = list(_create_records(model, tracks, matches))
    classes = sorted({record.label for record in records})
    groups = {name: [record for record in records if record.label == name] for name in classes}
    confusion: dict[str, dict[str, int]] = {name: defaultdict(int) for name in classes}
    for record in records:
        confusion[record.label][record.predicted_label] += 1
    notes = []
    if others := sorted(label for label in matches if matches[label] == UNKNOWN_LABEL != label):
        notes.append(
            f"The model has no class {', '.join(others)}: {UNKNOWN_LABEL} is correct there."
        )
    if empty_count := sum(not len(track.times) for track in tracks):
        notes.append(f"Nobody was found in {empty_count} spans, which count as {UNKNOWN_LABEL}.")
    return {
        "task": "activity",
        **_compute_metrics(records),
        "by_class": {name: _compute_metrics(group) for name, group in groups.items()},
        "confusion": confusion,
        "notes": notes,
    }


def _create_records(
    model: ActivityModel, tracks: Iterable[SpanTrack], matches: dict[str, str]
) -> Iterator[_SpanRecord]:
    for span, times, joints in tracks:
        seconds = defaultdict(float, {UNKNOWN_LABEL: span.end - span.start})
        interval = float(np.median(np.diff(times))) if len(times) > 1 else 0.0
        segments = (
            segment_track(model, times.tolist(), joints, float(times[-1]) + interval)
            if len(times)
            else []
        )
        for segment in segments:
            overlap = max(0.0, min(segment.end, span.end) - max(segment.start, span.start))
            seconds[UNKNOWN_LABEL] -= overlap
            seconds[segment.label] += overlap
        yield _SpanRecord(matches[span.label], seconds)


def _compute_metrics(records: Sequence[_SpanRecord]) -> dict[str, float]:
    total = sum(sum(record.seconds.values()) for record in records)
    correct = sum(record.seconds.get(record.label, 0) for record in records)
    unknown = sum(each.seconds[UNKNOWN_LABEL] for each in records if each.label != UNKNOWN_LABEL)
    return {
        "spans": len(records),
        "accuracy": sum(each.predicted_label == each.label for each in records) / len(records),
        "time_correct": correct / total,
        "time_unknown": max(0.0, unknown) / total,
        "time_wrong": max(0.0, total - correct - unknown) / total,
    }
