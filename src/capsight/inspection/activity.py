"""Counts, checks and a contact sheet of videos with activity labels."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from PIL.Image import Image

from capsight.data.activity.reader import group_by_video, read_spans
from capsight.data.problems import Problems
from capsight.draw.canvas import BACKGROUND_COLOR, draw_label, tile_images
from capsight.inspection.sheet import write_tiles
from capsight.inspection.tiles import TILE_SIZE
from capsight.media.sources import read_frames
from capsight.structures.segments import UNKNOWN_LABEL, LabeledSpan

_RECOMMENDED_SPAN_COUNT, _END_TOLERANCE_SECONDS = 5, 1.0
_MAX_TILES_PER_CLASS, _MAX_TILE_COUNT = 6, 48


def inspect_spans(source: str, sheet_path: Path, quick: bool, problems: Problems) -> list[str]:
    """Write a contact sheet, and return the lines of a report. `quick` decodes only the sheet."""
    spans = read_spans([source], problems)
    if not quick:
        spans = _check_spans(spans, problems)
    lines = _describe_spans(spans, problems)
    if tiles := _draw_tiles(spans, problems):
        write_tiles(tiles, sheet_path)
        lines += ["", f"contact sheet: {sheet_path}"]
    return lines


def _check_spans(spans: Sequence[LabeledSpan], problems: Problems) -> list[LabeledSpan]:
    """Decode each video, and return the spans that start in it, cut at its end."""
    checked = []
    for path, group in group_by_video(spans).items():
        with problems.collect_errors():
            duration = max(frame.time + frame.duration for frame in read_frames(path))
            for span in group:
                if span.start >= duration:
                    problems.add_error(span.format_start_error(duration))
                    continue
                if duration + _END_TOLERANCE_SECONDS < span.end < math.inf:
                    problems.add_warning(
                        f"{span.location}: end is {span.end:g} s, but {path.name} "
                        f"has only {duration:g} s"
                    )
                checked.append(span._replace(end=min(span.end, duration)))
    return checked


def _describe_spans(spans: Sequence[LabeledSpan], problems: Problems) -> list[str]:
    """Return a summary line, and one for each class of each split."""
    groups = defaultdict(list)
    for span in spans:
        groups[span.split or "all", span.label].append(span)
    class_count, video_count = len({span.label for span in spans}), len(group_by_video(spans))
    lines = [f"activities: {class_count} classes, {len(spans)} spans, {video_count} videos"]
    width = max((len(span.label) for span in spans), default=0)
    for (split, label), group in sorted(groups.items()):
        seconds = sum(span.end - span.start for span in group)
        duration = f" {seconds:9.1f} s" if seconds < math.inf else ""
        lines.append(f"{split:11}{label:{width}} {len(group):5} spans{duration}")
        if (
            split in ("train", "all")
            and label != UNKNOWN_LABEL
            and len(group) < _RECOMMENDED_SPAN_COUNT
        ):
            problems.add_warning(
                f"{label}: has {len(group)} spans, "
                f"expected at least {_RECOMMENDED_SPAN_COUNT} for training"
            )
    return lines


def _draw_tiles(spans: Sequence[LabeledSpan], problems: Problems) -> list[Image]:
    """Draw the middle frame of the first spans of each class."""
    groups = defaultdict(list)
    for span in spans:
        groups[span.label].append(span)
    count = max(1, min(_MAX_TILES_PER_CLASS, _MAX_TILE_COUNT // max(len(groups), 1)))
    tiles = []
    for span in [span for group in groups.values() for span in group[:count]][:_MAX_TILE_COUNT]:
        time = (span.start + span.end) / 2 if span.end < math.inf else span.start
        with problems.collect_errors():
            frames = (each for each in read_frames(span.path) if each.time + each.duration > time)
            if frame := next(frames, None):
                tiles.append(tile := tile_images([frame.image], TILE_SIZE, 1))
                draw_label(tile, f"{span.label}: {span.path.name}", (0, 0), BACKGROUND_COLOR)
    return tiles
