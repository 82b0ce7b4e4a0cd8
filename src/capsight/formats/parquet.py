"""Results as Parquet tables. A `source` column lets many files be queried as one data set."""

import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from capsight.formats.action_csv import BOX_COLUMNS, generate_box_rows
from capsight.formats.parsing import report_parse_errors
from capsight.formats.pose_csv import generate_pose_rows, list_pose_columns
from capsight.structures.results import ActionResultData, PoseResultData, SourceInfo

if TYPE_CHECKING:
    import pandas as pd

_ROW_GROUP_SIZE = 2048  # bounds the memory
_COLUMN_TYPES = {"frame": "int64", "person": "int64", "tube": "int64", "label": "string"}


def write_pose_parquet(path: Path, result: PoseResultData) -> None:
    """One row per person per frame, with the columns of the CSV format."""
    _write_table(path, result.source, list_pose_columns(result), generate_pose_rows(result))


def write_action_parquet(path: Path, result: ActionResultData) -> None:
    """One row per tube per frame, with its box."""
    _write_table(path, result.source, BOX_COLUMNS, generate_box_rows(result))


def read_parquet(path: Path) -> pd.DataFrame:
    import pandas as pd

    with report_parse_errors(path, "Parquet file"), path.open("rb") as file:
        return pd.read_parquet(file)


def _write_table(
    path: Path, source: SourceInfo, columns: Sequence[str], rows: Iterable[Sequence[object]]
) -> None:
    import pyarrow as pa
    from pyarrow.parquet import ParquetWriter

    source_path = source.path.encode(errors="replace").decode()
    fields = [(name, _COLUMN_TYPES.get(name, "float64")) for name in columns]
    schema = pa.schema([("source", "string"), *fields])
    # pyarrow would interpret a path as a URI.
    with path.open("wb") as file, ParquetWriter(file, schema, compression="zstd") as writer:
        for group in itertools.batched(rows, _ROW_GROUP_SIZE, strict=False):
            values = [[source_path] * len(group), *zip(*group, strict=True)]
            writer.write_table(pa.Table.from_arrays(values, schema=schema))
