"""Parsing of a "CVAT for video 1.1" file, plain or zipped."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import iterparse

from capsight import limits
from capsight.data.action.cvat_meta import (
    Label,
    ShapeTrack,
    Task,
    assign_offsets,
    parse_labels,
    parse_tasks,
)
from capsight.data.action.cvat_shapes import SHAPE_TAGS, Shape, read_shape
from capsight.data.problems import Problems, translate_parse_errors
from capsight.data.zips import check_member
from capsight.errors import CapsightError
from capsight.formats.labels import normalize_name

_XML_MEMBER = re.compile(r"(^|/)[^./][^/]*\.xml$", re.IGNORECASE)


@dataclass
class Export:
    path: Path
    tasks: list[Task]
    labels: dict[str, Label]


def is_cvat(path: Path) -> bool:
    """Whether the root element is CVAT's. True for a corrupt file, so that reading reports it."""
    try:
        with _open_xml(path) as file:
            return file is not None and next(iterparse(file, ["start"]))[1].tag == "annotations"
    except CapsightError:
        return True


def read_export(path: Path, problems: Problems) -> Export:
    """Parse `path`. Invalid shapes are recorded in `problems`; an invalid file raises."""
    meta, tracks = Element("meta"), []
    with _open_xml(path) as file:
        for element in _iterate_top_elements(file, path) if file else ():
            if element.tag == "meta":
                meta = element
            elif element.tag == "image":
                raise CapsightError(f"{path}: exported as CVAT for images; choose CVAT for video")
            elif element.tag == "track":
                tracks.append((element.get("task_id"), _parse_track(element, path, problems)))
            if element is not meta:
                element.clear()
    with translate_parse_errors(f"{path}: <meta>", "a valid task description"):
        tasks = parse_tasks(meta, path)
        for task_id, track in tracks:
            task = tasks.get(task_id or "") if len(tasks) > 1 else next(iter(tasks.values()))
            if task:
                task.tracks.append(track)
            else:
                problems.add_error(f"{track.location}: task_id {task_id} is not in the project")
        assign_offsets(list(tasks.values()), meta)
    return Export(path, list(tasks.values()), parse_labels(meta))


@contextmanager
def _open_xml(path: Path) -> Iterator[IO[bytes] | None]:
    """Yield the XML stream, or None for a zip without an XML member."""
    try:
        if path.suffix.lower() != ".zip":
            with limits.check_file_size(path).open("rb") as file:
                yield file
            return
        with zipfile.ZipFile(path) as archive:
            members = [m for m in archive.infolist() if re.search(_XML_MEMBER, m.filename)]
            if len(members) > 1:
                raise CapsightError(f"{path}: it holds {len(members)} XML files; unzip it")
            if not members:
                yield None
                return
            check_member(path, members[0])
            with archive.open(members[0]) as member:
                yield member
    except DefusedXmlException as error:
        raise CapsightError(f"{path}: the XML defines entities, which CVAT never does") from error
    except (ParseError, LookupError, ValueError) as error:  # or an unknown encoding
        raise CapsightError(f"{path}: not valid XML: {error}") from error
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise CapsightError(f"{path}: cannot read the zip: {error}") from error
    except OSError as error:
        raise CapsightError(f"{path}: {error.strerror or error}") from error


def _iterate_top_elements(file: IO[bytes], path: Path) -> Iterator[Element]:
    depth = 0
    for event, element in iterparse(file, ["start", "end"]):
        depth += 1 if event == "start" else -1
        if depth > limits.XML_DEPTH:
            raise CapsightError(f"{path}: its elements nest more than {limits.XML_DEPTH} deep")
        if event == "end" and depth == 1:
            yield element


def _parse_track(element: Element, path: Path, problems: Problems) -> ShapeTrack:
    location = f"{path}: track {element.get('id', 'without an id')}"
    shapes: list[Shape] = []
    if other_tags := sorted({shape.tag for shape in element} - {*SHAPE_TAGS, "attribute"}):
        problems.add_warning(
            f"{location}: skipped <{other_tags[0]}>, expected box, polygon or mask"
        )
    for shape in element:
        if shape.tag in SHAPE_TAGS:
            shape_location = f"{location}, frame {shape.get('frame')}"
            expected = f"a valid <{shape.tag}>"
            with problems.collect_errors(), translate_parse_errors(shape_location, expected):
                shapes += filter(None, [read_shape(shape)])
    label = normalize_name(element.get("label", ""))
    return ShapeTrack(location, label, element.get("group_id"), element.get("subset"), shapes)
