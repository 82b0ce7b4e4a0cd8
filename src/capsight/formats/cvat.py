"""Action tubes as CVAT for video 1.1, with one track of boxes per tube.

CVAT's own exports, with keyframes, shapes and jobs, are read by `capsight.data`.
"""

import re
from pathlib import Path, PureWindowsPath
from typing import NamedTuple
from xml.sax.saxutils import escape, quoteattr

from defusedxml import ElementTree

from capsight import limits
from capsight.formats.parsing import report_parse_errors
from capsight.structures.crop import Box
from capsight.structures.results import ActionResultData

_INVALID_XML_CHARACTER = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


class BoxTrack(NamedTuple):
    label: str
    boxes: dict[int, Box]  # by frame index


def write_cvat(path: Path, result: ActionResultData, video_name: str | None = None) -> None:
    """`video_name` is the file that the tracks refer to; by default, the result's source."""
    source, tubes = result.source, result.tubes
    name = escape(_sanitize_text(video_name or PureWindowsPath(source.path).name))
    frame_count = source.frame_count or 1 + max((t.frames[-1].index for t in tubes), default=0)
    classes = dict.fromkeys([*result.classes, *(tube.label for tube in tubes)])
    labels = "".join(
        f"<label><name>{escape(_sanitize_text(label))}</name></label>" for label in classes
    )
    with path.open("w", encoding="utf-8") as file:
        file.write(
            '<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n<version>1.1</version>\n'
            f"<meta><task><name>{name}</name><size>{frame_count}</size><mode>interpolation</mode>"
            f"<start_frame>0</start_frame><stop_frame>{frame_count - 1}</stop_frame>\n"
            f"<labels>{labels}</labels>\n"
            f"<original_size><width>{source.width}</width><height>{source.height}</height>"
            f"</original_size><source>{name}</source></task></meta>\n"
        )
        for track_id, tube in enumerate(tubes):
            label = quoteattr(_sanitize_text(tube.label))
            group = "" if tube.person is None else f' group_id="{tube.person}"'
            file.write(f'<track id="{track_id}" label={label} source="auto"{group}>\n')
            for frame in tube.frames:
                file.write(_format_box(frame.box, frame.index, is_outside=False))
            # Without an outside box, CVAT extends the last box to the end of the video.
            if frame.index + 1 < frame_count:
                file.write(_format_box(frame.box, frame.index + 1, is_outside=True))
            file.write("</track>\n")
        file.write("</annotations>\n")


def read_cvat(path: Path) -> list[BoxTrack]:
    """The boxes that the file lists for each track, without interpolation."""
    with report_parse_errors(path, "CVAT file"):
        root = ElementTree.fromstring(limits.check_file_size(path).read_bytes())
        if root.tag != "annotations":
            raise ValueError(f"the root element is <{root.tag}>, expected <annotations>")
        return [
            BoxTrack(
                track.attrib["label"],
                dict(_parse_box(box.attrib) for box in track.iterfind("box[@outside='0']")),
            )
            for track in root.iterfind("track")
        ]


def _parse_box(attributes: dict[str, str]) -> tuple[int, Box]:
    x1, y1, x2, y2 = (float(attributes[key]) for key in ("xtl", "ytl", "xbr", "ybr"))
    return int(attributes["frame"]), (x1, y1, x2, y2)


def _format_box(box: Box, index: int, is_outside: bool) -> str:
    x1, y1, x2, y2 = box
    return (
        f'  <box frame="{index}" keyframe="1" outside="{is_outside:d}" occluded="0" '
        f'xtl="{x1:.2f}" ytl="{y1:.2f}" xbr="{x2:.2f}" ybr="{y2:.2f}" z_order="0"/>\n'
    )


def _sanitize_text(text: str) -> str:
    return _INVALID_XML_CHARACTER.sub("\ufffd", text)
