"""The <meta> element of a CVAT export: its tasks, their frame numbering, and its labels."""

import itertools
import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree.ElementTree import Element

from capsight import limits
from capsight.data.action.cvat_shapes import Shape
from capsight.formats.labels import casefold_name, normalize_name
from capsight.structures.crop import Size

DEFAULT_SUBSET = "default"
# CVAT's name for the blank subset, in a project that also has a subset named "default".
_RENAMED_BLANK_SUBSET = re.compile(r"default_\d+")


@dataclass
class ShapeTrack:
    """One <track> element."""

    location: str  # its file and id, for messages
    label: str
    group: str | None
    subset: str | None
    shapes: list[Shape]


@dataclass
class Task:
    """One video, or the segment of it that a job covers."""

    id: str
    names: list[str]  # candidate names of the video
    subset: str
    size: Size | None
    frames: range | None  # the video's frames that were shown for labelling
    is_job: bool
    offset: int = 0  # the export's number for frame 0 of the video
    tracks: list[ShapeTrack] = field(default_factory=list)

    @property
    def span(self) -> int:
        """The count of frame numbers that the task occupies in a project."""
        return self.frames[-1] + self.frames.step if self.frames else 0


@dataclass
class Label:
    name: str
    choices: dict[str, dict[str, str]]  # case-folded attribute -> case-folded value -> spelling


def parse_tasks(meta: Element, path: Path) -> dict[str, Task]:
    """Return the tasks by id, without tracks and offsets. Raises ValueError for invalid values."""
    tasks: dict[str, Task] = {}
    elements = meta.findall("project/tasks/task") or meta.findall("task") or meta.findall("job")
    for index, element in enumerate(elements or [Element("task")]):
        # A single task's source and size are inside it or beside it, depending on CVAT's version.
        parents = [element, meta] if len(elements) < 2 else [element]
        task = Task(
            _find_text([element], "id") or str(index),
            [name for tag in ("source", "name") if (name := _find_text(parents, tag))],
            _find_text(parents, "subset"),
            _parse_size(parents, path),
            _parse_frames(element),
            is_job=element.tag == "job",
        )
        if not task.frames and len(elements) > 1:
            raise ValueError(f"task {task.id} has no <size>")
        if tasks.setdefault(task.id, task) is not task:
            raise ValueError(f"two tasks have the id {task.id}")
    return tasks


def _parse_size(parents: list[Element], path: Path) -> Size | None:
    if not _find_text(parents, "original_size/width"):
        return None
    width, height = (
        int(_find_text(parents, f"original_size/{tag}")) for tag in ("width", "height")
    )
    if min(width, height) < 1:
        raise ValueError(f"original_size is {width}x{height}, expected positive sides")
    limits.check_image_size(f"{path}: <original_size>", (width, height), limits.FRAME_PIXELS)
    return width, height


def _parse_frames(task: Element) -> range | None:
    start, size, stop = (_find_text([task], tag) for tag in ("start_frame", "size", "stop_frame"))
    first = int(start or 0)
    step = int(_find_text([task], "frame_filter").rpartition("=")[2] or 1)
    if not size and not stop:
        return None
    frames = range(first, first + step * int(size) if size else int(stop) + 1, step or -1)
    if first < 0 or not 1 <= step < 2**31 or not frames or frames[-1] >= 2**31:
        raise ValueError(f"start_frame {first}, size {size} and step {step} are no frame range")
    return frames


def assign_offsets(tasks: list[Task], meta: Element) -> None:
    """Set each task's `offset`: a project numbers frames consecutively within each subset."""
    subsets = defaultdict(list)
    for task in tasks:
        subsets[task.subset].append(task)
    groups = list(subsets.values())
    if len(default_tasks := subsets.get(DEFAULT_SUBSET, [])) > 1:
        names = [name.strip() for name in meta.findtext("project/subsets", "").splitlines()]
        blank_count = _count_blank_tasks(default_tasks, names.count(DEFAULT_SUBSET) > 1)
        groups.append(default_tasks[blank_count:])  # restarts their numbering
        for task in default_tasks[:blank_count]:
            task.subset = ""
    for group in groups:
        offset = 0
        for task in group:
            task.offset = offset
            offset += task.span


def _count_blank_tasks(tasks: list[Task], is_subset_listed_twice: bool) -> int:
    """Return how many of `tasks`, all listed in subset "default", are in the blank subset.

    <meta> writes "default" for both, with the blank ones first. The `subset` attribute of tracks
    tells them apart; for tasks without one, the frame numbers and then the order of ids do.
    """
    starts = [0, *itertools.accumulate(task.span for task in tasks)]
    subsets = [{track.subset for track in task.tracks} for task in tasks]
    bounds = {
        index: (min(numbers), max(numbers))
        for index, task in enumerate(tasks)
        if (numbers := [shape.frame for track in task.tracks for shape in track.shapes])
    }

    def is_in_range(index: int, blank_count: int) -> bool:
        offset = starts[index] - starts[blank_count]
        return offset <= bounds[index][0] and bounds[index][1] < offset + tasks[index].span

    min_count = max(
        (
            index + 1
            for index, names in enumerate(subsets)
            if any(_RENAMED_BLANK_SUBSET.fullmatch(name or "") for name in names)
        ),
        default=0,
    )
    invalid_indices = [index for index in bounds if not is_in_range(index, 0)]
    if not (min_count or is_subset_listed_twice or invalid_indices):
        return 0
    default_indices = [index for index in bounds if DEFAULT_SUBSET in subsets[index]]
    first_default = min(default_indices + invalid_indices, default=None)
    if first_default is None:
        return min_count
    counts = range(max(min_count, 1), first_default + 1)
    candidates = [count for count in counts if is_in_range(first_default, count)]
    id_keys = [(len(task.id), task.id) for task in tasks]
    candidates = [
        count for count in candidates if id_keys[count] < id_keys[count - 1]
    ] or candidates
    if len(candidates) > 1:
        raise ValueError(
            'it has both a blank subset and one named "default", and the frame numbers of task '
            f"{tasks[first_default].id} are ambiguous; name every subset and export again"
        )
    return candidates[0] if candidates else min_count


def parse_labels(meta: Element) -> dict[str, Label]:
    """Return the declared labels by their name, and by their case-folded name."""
    labels = [
        Label(
            _find_text([label], "name"),
            {
                casefold_name(_find_text([attribute], "name")): _parse_choices(attribute)
                for attribute in label.iterfind("attributes/attribute")
                if _find_text([attribute], "input_type") in ("select", "radio")
            },
        )
        for label in meta.iterfind(".//labels/label")
    ]
    exact = {label.name: label for label in labels}
    return {casefold_name(label.name): label for label in reversed(labels)} | exact


def _parse_choices(attribute: Element) -> dict[str, str]:
    values = map(normalize_name, attribute.findtext("values", "").splitlines())
    return {casefold_name(value): value for value in values}


def _find_text(parents: list[Element], path: str) -> str:
    """Return the first non-empty text at `path` below any of `parents`."""
    return next(filter(None, (normalize_name(parent.findtext(path, "")) for parent in parents)), "")
