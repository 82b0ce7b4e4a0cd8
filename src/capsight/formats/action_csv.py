"""Action tubes as a table, with one row per tube in order of start time."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter

from capsight.formats.parsing import report_parse_errors
from capsight.formats.tables import read_csv, write_csv
from capsight.structures.results import ActionResultData

BOX_COLUMNS = "tube", "label", "frame", "time", "score", "x1", "y1", "x2", "y2", "person"


class TubeRow(NamedTuple):
    """The field names are the stored column names."""

    tube: int  # the tube's position in the JSON result, from 1
    label: str
    score: float
    start: float
    end: float
    first_frame: int
    last_frame: int
    person: int | None = None


def list_tube_rows(result: ActionResultData) -> list[TubeRow]:
    rows = []
    for tube_id, tube in enumerate(result.tubes, start=1):
        indices = tube.frames[0].index, tube.frames[-1].index
        rows.append(
            TubeRow(tube_id, tube.label, tube.score, tube.start, tube.end, *indices, tube.person)
        )
    return sorted(rows, key=lambda row: row.start)


def generate_box_rows(result: ActionResultData) -> Iterator[tuple[object, ...]]:
    """A row of `BOX_COLUMNS` for each frame of each tube."""
    for tube_id, tube in enumerate(result.tubes, start=1):
        for frame in tube.frames:
            yield tube_id, tube.label, frame.index, frame.time, frame.score, *frame.box, tube.person


def write_action_csv(path: Path, result: ActionResultData) -> None:
    write_csv(path, TubeRow._fields, list_tube_rows(result))


def read_action_csv(path: Path) -> list[TubeRow]:
    adapter = TypeAdapter(TubeRow)
    required_columns = [key for key in TubeRow._fields if key != "person"]  # as in 0.3.0
    with report_parse_errors(path, "action CSV file"):
        header, rows = read_csv(
            path,
            lambda row: adapter.validate_python(
                {key: row[key] for key in required_columns} | {"person": row.get("person") or None}
            ),
        )
        if not set(header).issuperset(required_columns):
            raise ValueError(f"the columns are {header}, expected {required_columns}")
    return rows
