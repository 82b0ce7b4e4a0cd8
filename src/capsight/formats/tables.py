"""CSV files in which text is never evaluated as a spreadsheet formula."""

import csv
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from unicodedata import normalize

from capsight.formats.parsing import locate_errors


@contextmanager
def open_csv_writer(
    path: Path, header: Iterable[str]
) -> Iterator[Callable[[Iterable[object]], None]]:
    """Yield a function that writes one row."""
    with path.open("w", newline="", encoding="utf-8", errors="replace") as file:
        writer = csv.writer(file)

        def write_row(row: Iterable[object]) -> None:
            writer.writerow(map(_escape_formula, row))

        write_row(header)
        yield write_row


def write_csv(path: Path, header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    with open_csv_writer(path, header) as write_row:
        for row in rows:
            write_row(row)


def read_csv[T](path: Path, parse_row: Callable[[dict[str, str]], T]) -> tuple[list[str], list[T]]:
    """The header, and `parse_row` of each row's cells by column name. Raises ValueError."""
    with path.open(newline="", encoding="utf-8-sig") as file:
        reader = csv.reader(file)
        rows = ([*map(_unescape_formula, row)] for row in reader if any(row))
        header, parsed = next(rows, []), []
        for row in rows:
            with locate_errors(f"line {reader.line_num}"):
                if len(row) != len(header):
                    raise ValueError(f"has {len(row)} cells, expected {len(header)}")
                parsed.append(parse_row(dict(zip(header, row, strict=True))))
    return header, parsed


def _is_formula(text: str) -> bool:
    return normalize("NFKC", text).lstrip().startswith(("=", "+", "-", "@"))


def _escape_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _is_formula(cell) else cell


def _unescape_formula(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _is_formula(cell[1:]) else cell
