"""Conversion of CVAT tracks to tracks of one action each."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from capsight.data.action.cvat_meta import Label, ShapeTrack, Task
from capsight.data.action.cvat_shapes import Rasterizer, Shape
from capsight.data.action.tracks import find_track_problems, format_frames
from capsight.data.problems import Problems
from capsight.data.samples import Track
from capsight.errors import CapsightError, create_unknown_name_error
from capsight.formats.labels import casefold_name
from capsight.structures.boxes import box_iou
from capsight.structures.crop import Size

_ACTION_ATTRIBUTES = "action", "activity", "behaviour", "behavior"
_ACTOR_LABELS = "person", "people", "human", "actor"
_NO_ACTION_VALUES = "", "__undefined__", "none", "no action", "no_action", "background"


def convert_tracks(
    task: Task, labels: dict[str, Label], frames: range, size: Size, problems: Problems
) -> list[Track]:
    """Return the task's action tracks. `frames` were shown for labelling, at `size`."""
    tracks = []
    for source in _link_single_shapes(task.tracks, frames.step):
        shapes = sorted(source.shapes, key=lambda shape: shape.frame)
        full_track = _create_track(source.label, shapes, task.offset, size)
        causes = list(find_track_problems(full_track, frames[-1] + 1))
        indices = full_track.indices.tolist()
        if skipped := [i for i in indices if 0 <= i < frames[-1] and i not in frames]:
            causes.append(f"{format_frames(np.array(skipped))}: not among the task's frames")
        for cause in causes:
            problems.add_error(f"{source.location}, {cause}")
        shapes = [shape for shape in shapes if shape.frame - task.offset in frames]
        with problems.collect_errors():
            label = _find_label(source, labels)
            for action, run in itertools.groupby(shapes, partial(_get_action, source, label)):
                if action:
                    track = _create_track(action, list(run), task.offset, size)
                    tracks.append(replace(track, boxes=track.boxes.clip(0, 1)))
    return tracks


def _create_track(label: str, shapes: list[Shape], offset: int, size: Size) -> Track:
    indices = np.array([shape.frame - offset for shape in shapes], int)
    boxes = np.reshape([shape.box for shape in shapes], (-1, 4)) / (size * 2)
    rasterizers = {shape.frame - offset: shape.rasterize for shape in shapes if shape.rasterize}
    mask = partial(_rasterize_mask, rasterizers, size) if rasterizers else None
    return Track(label, indices, boxes, mask)


def _rasterize_mask(
    rasterizers: dict[int, Rasterizer], labelled_size: Size, index: int, size: Size
) -> np.ndarray | None:
    return rasterizers[index](labelled_size, size) if index in rasterizers else None


def _find_label(track: ShapeTrack, labels: dict[str, Label]) -> Label:
    if not labels:
        return Label(track.label, {})
    if label := labels.get(track.label) or labels.get(casefold_name(track.label)):
        return label
    names = dict.fromkeys(label.name for label in labels.values())
    raise CapsightError(
        f"{track.location}: {create_unknown_name_error('label', track.label, names)}"
    )


def _get_action(track: ShapeTrack, label: Label, shape: Shape) -> str | None:
    """Return the action attribute's value, or else the label, in the declared spelling."""
    names = [name for name in _ACTION_ATTRIBUTES if name in shape.attributes]
    if not names and shape.attributes and casefold_name(label.name) in _ACTOR_LABELS:
        names = [key for key, text in shape.attributes.items() if text not in ("true", "false")]
        if len(names) != 1:
            raise CapsightError(
                f"{track.location}: none of its attributes "
                f"({', '.join(shape.attributes)}) is named action"
            )
    if not names:
        if not label.name:
            raise CapsightError(f"{track.location}: it has no label")
        return label.name
    value = shape.attributes[names[0]]
    if (key := casefold_name(value)) in _NO_ACTION_VALUES:
        return None
    if not (choices := label.choices.get(names[0])):
        return value
    if key not in choices:
        error = create_unknown_name_error("action", value, choices.values())
        raise CapsightError(f"{track.location}, frame {shape.frame}: {error}")
    return choices[key]


def _link_single_shapes(tracks: list[ShapeTrack], step: int) -> Iterator[ShapeTrack]:
    """Yield `tracks`, with single shapes linked across frames.

    CVAT exports each shape drawn outside a track, and so every mask, as its own track. Such a
    shape continues the previous frame's shape of the same label and group with the highest IoU.
    """
    yield from (track for track in tracks if len(track.shapes) > 1)
    singles = sorted((t for t in tracks if len(t.shapes) == 1), key=lambda t: t.shapes[0].frame)
    linked_tracks: list[ShapeTrack] = []
    open_tracks: dict[tuple, list[ShapeTrack]] = defaultdict(list)  # by label, group, last frame
    for track in singles:
        shape, key = track.shapes[0], (casefold_name(track.label), track.group)
        candidates = open_tracks[*key, shape.frame - step]
        boxes = np.reshape([candidate.shapes[-1].box for candidate in candidates], (-1, 4))
        ious = box_iou(np.array(shape.box), boxes)
        if candidates and (ious.max() > 0 or track.group):
            track = candidates.pop(int(ious.argmax()))
            track.shapes.append(shape)
        else:
            linked_tracks.append(track := replace(track, shapes=[shape]))
        open_tracks[*key, shape.frame].append(track)
    yield from linked_tracks
