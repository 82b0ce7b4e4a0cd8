"""Poses as a table, with one row per person per frame."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from capsight.formats.parsing import report_parse_errors
from capsight.formats.tables import read_csv, write_csv
from capsight.structures.poses import Person, PoseFrame
from capsight.structures.results import PoseResultData

_PERSON_COLUMNS = "frame", "time", "person", "score", "x1", "y1", "x2", "y2"
_SUFFIXES_2D = "x", "y", "score"
_SUFFIXES_3D = "x_mm", "y_mm", "z_mm"


def list_pose_columns(result: PoseResultData) -> list[str]:
    suffixes = _SUFFIXES_2D + _SUFFIXES_3D if result.has_3d else _SUFFIXES_2D
    joint_columns = (f"{joint}_{suffix}" for joint in result.skeleton.joints for suffix in suffixes)
    return [*_PERSON_COLUMNS, *joint_columns]


def generate_pose_rows(result: PoseResultData) -> Iterator[list[float]]:
    for frame in result.frames:
        for person in frame.people:
            arrays = person.joints_2d, person.joint_scores, person.joints_3d
            joints = np.column_stack([array for array in arrays if array is not None])
            values = joints.astype(float).round(3).ravel().tolist()
            yield [frame.index, frame.time, person.id, person.score, *person.box, *values]


def write_pose_csv(path: Path, result: PoseResultData) -> None:
    write_csv(path, list_pose_columns(result), generate_pose_rows(result))


def read_pose_csv(path: Path) -> tuple[tuple[str, ...], list[PoseFrame]]:
    """The joint names, and the frames that have at least one person."""
    with report_parse_errors(path, "pose CSV file"):
        header, rows = read_csv(path, _parse_row)
        joints = _list_joints(header)
    people_by_frame = defaultdict(list)
    for index, time, person in rows:
        people_by_frame[index, time].append(person)
    frames = [PoseFrame(*key, tuple(people)) for key, people in people_by_frame.items()]
    return joints, sorted(frames, key=lambda frame: frame.index)


def _list_joints(columns: list[str]) -> tuple[str, ...]:
    joints = tuple(column.removesuffix("_x") for column in columns if column.endswith("_x"))
    if not joints:
        raise ValueError("expected comma-separated columns named <joint>_x, and found none")
    return joints


def _parse_row(row: dict[str, str]) -> tuple[int, float, Person]:
    joints = _list_joints(list(row))

    def parse_columns(suffixes: tuple[str, ...]) -> np.ndarray:
        return np.array([[float(row[f"{joint}_{end}"]) for end in suffixes] for joint in joints])

    values_2d = parse_columns(_SUFFIXES_2D)
    person = Person(
        id=int(row["person"]),
        score=float(row["score"]),
        box=(float(row["x1"]), float(row["y1"]), float(row["x2"]), float(row["y2"])),
        joints_2d=values_2d[:, :2],
        joint_scores=values_2d[:, 2],
        joints_3d=parse_columns(_SUFFIXES_3D) if f"{joints[0]}_x_mm" in row else None,
    )
    return int(row["frame"]), float(row["time"]), person
