"""Activity segments as labels on a frame, and as a timeline."""

import itertools
import operator
from collections.abc import Iterable, Mapping, Sequence

from PIL import Image

from capsight.draw.canvas import Color, draw_label
from capsight.draw.tubes import assign_label_colors, draw_timeline_rows
from capsight.structures.poses import Person
from capsight.structures.segments import UNKNOWN_LABEL, Segment

_UNKNOWN_COLOR: Color = (190, 194, 200)
_MAX_TIMELINE_ROWS = 200


def assign_segment_colors(segments: Sequence[Segment]) -> dict[str, Color]:
    known = [segment for segment in segments if segment.label != UNKNOWN_LABEL]
    return assign_label_colors(known) | {UNKNOWN_LABEL: _UNKNOWN_COLOR}


def draw_segment_labels(
    image: Image.Image,
    people: Iterable[Person],
    labels: Mapping[int, str],
    colors: Mapping[str, Color],
    scale: float,
) -> None:
    """Draw in place the label of each person id in `labels`; `scale` converts box coordinates."""
    for person in people:
        if (label := labels.get(person.id)) is not None:
            corner = person.box[0] * scale, person.box[1] * scale
            draw_label(image, f"{person.id} {label}", corner, colors[label])


def draw_segment_timeline(segments: Sequence[Segment], duration: float) -> Image.Image:
    """Draw a row for each person and label; of too many rows, those with the most time."""
    get_key = operator.attrgetter("person", "label")
    groups = itertools.groupby(sorted(segments, key=get_key), get_key)
    rows = [list(group) for _, group in groups]
    rows.sort(key=lambda row: -sum(segment.end - segment.start for segment in row))
    shown = sorted(rows[:_MAX_TIMELINE_ROWS], key=lambda row: (row[0].person, row[0].start))
    named_rows = [(f"person {row[0].person}: {row[0].label}", row) for row in shown]
    if len(rows) > len(shown):
        named_rows.append((f"{len(rows) - len(shown)} shorter rows omitted", []))
    colors = assign_segment_colors(segments)
    return draw_timeline_rows(named_rows or [("nobody found", [])], colors, duration)
