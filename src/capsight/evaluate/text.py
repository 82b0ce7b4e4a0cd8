"""Formatting of a report as text tables or as JSON."""

import io
import json
from collections.abc import Iterator
from typing import Any

from rich.console import Console
from rich.table import Column, Table

type Rows = dict[str, dict[str, Any]]

_UNLIMITED_WIDTH = 10_000


def format_json(report: dict[str, Any]) -> str:
    return json.dumps(_round_floats(report))


def format_tables(report: dict[str, Any]) -> str:
    """Put the tables first, so that the summary and the notes stay on the screen."""
    scalars = {key: value for key, value in report.items() if not isinstance(value, dict | list)}
    width = max(map(len, scalars)) + 2
    blocks = [
        *(_format_table(title, rows) for title, rows in _iterate_tables(report)),
        "\n".join(f"{key:{width}}{_format_cell(key, value)}" for key, value in scalars.items()),
        "\n".join(report["notes"]),
    ]
    return "\n\n".join(filter(None, blocks))


def _iterate_tables(report: dict[str, Any]) -> Iterator[tuple[str, Rows]]:
    for group in "class", "activity", "camera", "joint":
        if rows := report.get(f"by_{group}"):
            statistics = report.get("over_activities", {}) if group == "activity" else {}
            yield f"By {group}", rows | {f"({name})": row for name, row in statistics.items()}
    if "average_precision" not in report:
        return
    for unit, table in report["average_precision"].items():
        best_label = report["average_precision_best_label"][unit]["mean"]
        means = {"(mean)": table["mean"], "(mean, best labels only)": best_label}
        yield f"{unit.capitalize()} AP (ACT rules), by IoU threshold", table["by_class"] | means
    rates = {
        f"{unit}s{suffix}": table
        for key, suffix in [("hit_rate", ""), ("hit_rate_true_class", ", true class")]
        for unit, table in report[key].items()
    }
    rates_at_50 = {
        column: {name: row["0.5"] for name, row in table["by_class"].items()}
        | {"(mean)": table["mean"]["0.5"]}
        for column, table in rates.items()
    }
    means = {column: table["mean"] for column, table in rates.items()}
    yield "Hit rate (paper protocol) at IoU 0.5, by class", _transpose_table(rates_at_50)
    yield "Hit rate (paper protocol), by IoU threshold", _transpose_table(means)


def _transpose_table(columns: Rows) -> Rows:
    names = next(iter(columns.values()))
    return {name: {key: column[name] for key, column in columns.items()} for name in names}


def _format_table(title: str, rows: Rows) -> str:
    keys = list(dict.fromkeys(key for row in rows.values() for key in row))
    table = Table("", *(Column(key, justify="right") for key in keys), box=None, pad_edge=False)
    for name, row in rows.items():
        table.add_row(name, *(_format_cell(key, row.get(key)) for key in keys))
    buffer = io.StringIO()
    Console(
        file=buffer,
        width=_UNLIMITED_WIDTH,
        color_system=None,
        markup=False,
        emoji=False,
        force_jupyter=False,
    ).print(table)
    return f"{title}\n{buffer.getvalue().rstrip()}"


def _format_cell(key: str, value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.1f}" if key.endswith("mpjpe") else f"{value:.4f}"
    return "-" if value is None else str(value)


def _round_floats(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _round_floats(item) for key, item in value.items()}
    return round(value, 6) if isinstance(value, float) else value
