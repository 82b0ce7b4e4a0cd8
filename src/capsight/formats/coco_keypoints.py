"""Poses as COCO keypoints: an annotation file for `COCO`, and a results list for `loadRes`."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from pydantic import BaseModel, TypeAdapter

from capsight.formats.labels import read_json
from capsight.formats.parsing import report_parse_errors
from capsight.formats.result_schema import Number, StoredBox
from capsight.structures.boxes import points_in_box
from capsight.structures.crop import Size
from capsight.structures.poses import MIN_VISIBLE_JOINT_SCORE, Person
from capsight.structures.results import PoseResultData, SourceInfo

_CATEGORY_ID = 1
# COCO's own images are named by their id, such as 000000397133.jpg.
_COCO_IMAGE_NAME = re.compile(r"(?:COCO_[a-z]+\d{4}_)?(0\d{11})\.\w+", re.ASCII)


class CocoPerson(BaseModel):
    image_id: int | str
    keypoints: list[Number]  # x, y and visibility of each joint
    bbox: StoredBox  # x, y, width, height
    score: Number
    track_id: int


def write_coco_annotations(path: Path, result: PoseResultData) -> None:
    skeleton = result.skeleton
    edges = [[start + 1, end + 1] for start, end in skeleton.edges]
    category = {
        "id": _CATEGORY_ID,
        "name": "person",
        "keypoints": skeleton.joints,
        "skeleton": edges,
    }
    with path.open("w", encoding="ascii") as file:
        file.write(f'{{"categories": [{json.dumps(category)}], "annotations": ')
        _write_list(file, _generate_annotations(result))
        file.write(', "images": ')
        _write_list(file, (_encode_image(result.source, frame.index) for frame in result.frames))
        file.write("}\n")


def write_coco_results(path: Path, result: PoseResultData) -> None:
    with path.open("w", encoding="ascii") as file:
        _write_list(file, _generate_annotations(result))
        file.write("\n")


def read_coco_people(path: Path) -> list[CocoPerson]:
    """The people of either file."""
    content = read_json(path)
    with report_parse_errors(path, "COCO keypoints file"):
        annotations = content["annotations"] if isinstance(content, dict) else content
        return TypeAdapter(list[CocoPerson]).validate_python(annotations)


def _write_list(file: TextIO, items: Iterable[object]) -> None:
    file.write("[")
    for index, item in enumerate(items):
        file.write(f"{',' if index else ''}\n{json.dumps(item)}")
    file.write("\n]")


def _get_image_id(source: SourceInfo, index: int) -> int | str:
    """The id in the user's ground truth where it is known, since `loadRes` matches by id."""
    if source.image_ids:
        return source.image_ids[index]
    if source.image_names and (match := _COCO_IMAGE_NAME.fullmatch(source.image_names[index])):
        return int(match[1])
    return index + 1


def _encode_image(source: SourceInfo, index: int) -> dict[str, Any]:
    return {
        "id": _get_image_id(source, index),
        # The frames of a video are named as CVAT names them.
        "file_name": source.image_names[index] if source.image_names else f"frame_{index:06}.png",
        "width": source.width,
        "height": source.height,
    }


def _generate_annotations(result: PoseResultData) -> Iterator[dict[str, Any]]:
    people = ((frame.index, person) for frame in result.frames for person in frame.people)
    for annotation_id, (index, person) in enumerate(people, start=1):
        ids = {"id": annotation_id, "image_id": _get_image_id(result.source, index)}
        yield ids | _encode_person(person, result.source.size)


def _encode_person(person: Person, size: Size) -> dict[str, Any]:
    is_inside = points_in_box(person.joints_2d, (0, 0, *size))
    # 0 is absent, 1 is occluded and 2 is visible.
    visibilities = is_inside * (1 + (person.joint_scores >= MIN_VISIBLE_JOINT_SCORE))
    points = np.round(person.joints_2d.astype(float) * is_inside[:, None], 2).tolist()
    x1, y1, x2, y2 = person.box
    return {
        "category_id": _CATEGORY_ID,
        "keypoints": [
            value
            for point, visibility in zip(points, visibilities.tolist(), strict=True)
            for value in (*point, visibility)
        ],
        "num_keypoints": int(is_inside.sum()),
        "bbox": [x1, y1, round(x2 - x1, 2), round(y2 - y1, 2)],
        "area": round((x2 - x1) * (y2 - y1), 2),
        "iscrowd": 0,
        "score": person.score,
        "track_id": person.id,
    }
