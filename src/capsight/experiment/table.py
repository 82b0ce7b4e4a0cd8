"""The metrics of an experiment's runs as a Markdown table."""

import statistics
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

from capsight.experiment.plan import Experiment


def format_markdown(experiment: Experiment, results: Iterable[tuple[str, dict[str, Any]]]) -> str:
    """Format (variant, metrics) pairs as one row per variant: mean ± standard deviation."""
    cells: dict[str, dict[str, list[float]]] = {}
    unmatched = set(experiment.columns)
    for variant, metrics in results:
        row = cells.setdefault(variant, {})
        for column, path in experiment.columns.items():
            for title, value in _find_values(metrics, path.split("/"), column):
                unmatched.discard(column)
                if column not in experiment.variants[variant].omitted_columns:
                    row.setdefault(title, []).append(value)
    for column in sorted(unmatched):
        warnings.warn(f"no run has the metric {experiment.columns[column]!r}", stacklevel=2)
    titles = list(dict.fromkeys(title for row in cells.values() for title in row))
    lines = [["Variant", *titles], ["---", *["---:"] * len(titles)]]
    lines += [
        [name, *(_format_cell(row.get(title)) for title in titles)] for name, row in cells.items()
    ]
    rows = (" | ".join(cell.replace("|", r"\|") for cell in line) for line in lines)
    return "\n".join(f"| {row} |" for row in rows)


def _find_values(metrics: Any, path: list[str], title: str) -> Iterator[tuple[str, float]]:
    """Yield the numbers at `path`. A * matches every key, which replaces the * in `title`."""
    if not path and isinstance(metrics, int | float):
        yield title, metrics
    elif path and isinstance(metrics, dict):
        for key, child in metrics.items():
            if path[0] in (key, "*"):
                child_title = title.replace("*", key, 1) if path[0] == "*" else title
                yield from _find_values(child, path[1:], child_title)


def _format_cell(values: list[float] | None) -> str:
    if not values:
        return "-"
    if all(isinstance(value, int) and value == values[0] for value in values):
        return f"{values[0]:,}"
    mean = statistics.fmean(values)
    decimals = 1 if mean >= 10 else 3 if mean >= 0.01 or not mean else 5
    deviation = f" ± {statistics.stdev(values):.{decimals}f}" if len(values) > 1 else ""
    return f"{mean:.{decimals}f}{deviation}"
