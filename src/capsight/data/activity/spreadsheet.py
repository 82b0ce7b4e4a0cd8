"""Labeled spans from a CSV or XLSX file with the columns file, start, end and label."""

import codecs
import csv
import datetime
import io
import math
import zipfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from capsight import limits
from capsight.data.activity.times import convert_time_cell, parse_time
from capsight.data.problems import Problems
from capsight.errors import CapsightError
from capsight.formats.labels import casefold_name, normalize_name
from capsight.structures.segments import LabeledSpan

SPREADSHEET_SUFFIXES = frozenset({".csv", ".tsv", ".xlsx"})
SPLIT_NAMES = {"train": "train", "val": "validation", "validation": "validation", "test": "test"}
_COLUMN_NAMES = {
    "file": ("file", "filename", "file name", "path", "video", "clip"),
    "start": ("start", "start time", "begin", "from"),
    "end": ("end", "end time", "stop", "to"),
    "label": ("label", "class", "activity", "action"),
    "split": ("split",),
}
_REQUIRED_COLUMNS = "file", "start", "end", "label"


def read_spreadsheet(path: Path, problems: Problems) -> list[LabeledSpan]:
    """Return the valid rows, and record the others. File names are relative to the spreadsheet."""
    limits.check_file_size(path)
    table = _read_xlsx(path) if path.suffix.lower() == ".xlsx" else _read_csv(path)
    rows = [(number, row) for number, row in enumerate(table, 1) if any(row)]
    columns = _find_columns(path, rows[0][1] if rows else [])
    spans = []
    for number, row in rows[1:]:
        location = f"{path}: row {number}"
        cells = {name: row[index] if index < len(row) else "" for name, index in columns.items()}
        with problems.collect_errors():
            if any(row[len(rows[0][1]) :]):
                raise CapsightError(f"{location}: has {len(row)} cells, expected {len(rows[0][1])}")
            spans.append(_parse_row(cells, path.parent, location))
    return spans


def _find_columns(path: Path, header: list[str]) -> dict[str, int]:
    """Match names in any case, without a unit in parentheses."""
    names = [casefold_name(cell.partition("(")[0].replace("_", " ")) for cell in header]
    columns = {
        column: names.index(matches[0])
        for column, aliases in _COLUMN_NAMES.items()
        if (matches := [alias for alias in aliases if alias in names])
    }
    if missing := [column for column in _REQUIRED_COLUMNS if column not in columns]:
        raise CapsightError(
            f"{path}: the first row is {header}, expected the column names "
            f"{', '.join(_REQUIRED_COLUMNS)}; {missing[0]} is missing"
        )
    for column in "start", "end":
        unit = header[columns[column]].partition("(")[2].strip(") ").lower()
        if unit and ":" not in unit and not unit.startswith("s"):
            raise CapsightError(f"{path}: the unit of {column} is {unit!r}, expected seconds")
    return columns


def _parse_row(cells: dict[str, str], directory: Path, location: str) -> LabeledSpan:
    for column in "file", "label":
        if not cells[column]:
            raise CapsightError(f"{location}: {column} is empty")
    times = []
    for column, default in ("start", 0.0), ("end", math.inf):
        try:
            times.append(parse_time(cells[column]) if cells[column] else default)
        except ValueError as error:
            raise CapsightError(f"{location}: {column} {error}") from error
    start, end = times
    if end <= start:
        raise CapsightError(f"{location}: end is {end:g} s, expected more than start, {start:g} s")
    split = SPLIT_NAMES.get(cells.get("split", "").lower())
    if "split" in cells and split is None:
        raise CapsightError(
            f"{location}: split is {cells['split']!r}, expected train, validation or test"
        )
    if not (path := directory / cells["file"].replace("\\", "/")).exists():
        raise CapsightError(f"{location}: {path}: no such file")
    return LabeledSpan(path, normalize_name(cells["label"]), start, end, split, location)


def _read_csv(path: Path) -> list[list[str]]:
    content = path.read_bytes()
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if is_utf16 else "utf-8-sig")
        delimiter = max(",;\t", key=text.lstrip().partition("\n")[0].count)
        rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        return [[cell.strip() for cell in row] for row in rows]
    except (UnicodeDecodeError, csv.Error) as error:
        raise CapsightError(f"{path}: not CSV in UTF-8 or UTF-16: {error}") from error


def _read_xlsx(path: Path) -> Iterator[list[str]]:
    """Read the first sheet. A formula gives its stored value."""
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            limits.check_bytes(path, sum(member.file_size for member in archive.infolist()))
        with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as workbook:
            sheet = workbook.worksheets[0]
            sheet.reset_dimensions()  # some writers store wrong ones
            for row in sheet.iter_rows():
                yield [_format_cell(cell) for cell in row]
    except (zipfile.BadZipFile, LookupError, ValueError, TypeError, SyntaxError) as error:
        raise CapsightError(f"{path}: not an XLSX workbook: {error}") from error


def _format_cell(cell: Any) -> str:
    if isinstance(cell.value, datetime.time | datetime.timedelta):
        return f"{convert_time_cell(cell.value, cell.number_format):f}"
    return "" if cell.value is None else str(cell.value).strip()
