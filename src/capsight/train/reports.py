"""The reports after each round: a console line, a CSV log, curves and sample predictions."""

import math
from pathlib import Path

import torch
from matplotlib.figure import Figure

from capsight.draw.canvas import tile_images
from capsight.files.atomic import encode_image
from capsight.terminal import print_message
from capsight.train.run_directory import (
    CURVES_NAME,
    LOG_NAME,
    SAMPLES_NAME,
    History,
    RunDirectory,
    write_log,
)
from capsight.train.task import TILE_SIZE, Task

_UNPLOTTED_COLUMNS = "step", "seconds", "loading"
_GRID_COLUMNS = 4
_SAMPLE_COUNT = 8


def write_reports(
    task: Task, history: History, directory: RunDirectory, use_tensorboard: bool
) -> None:
    """Report on `history`, which has one row per round, and on the task's current network."""
    print_message("  ".join(f"{name} {round(value, 4)}" for name, value in history[-1].items()))
    with directory.write_report(LOG_NAME) as path:
        write_log(history, path)
    with directory.write_report(CURVES_NAME) as path:
        _draw_curves(history, path)
    with directory.write_report(SAMPLES_NAME) as path, torch.compiler.set_stance("force_eager"):
        _draw_samples(task, path)
    if use_tensorboard:
        _log_to_tensorboard(history[-1], directory.path / "tensorboard")


def _draw_curves(history: History, path: Path) -> None:
    names = [name for name in history[-1] if name not in _UNPLOTTED_COLUMNS]
    row_count = math.ceil(len(names) / _GRID_COLUMNS)
    figure = Figure((3.2 * _GRID_COLUMNS, 2.3 * row_count))
    figure.subplots_adjust(
        0.05, 0.2 / row_count, 0.98, 1 - 0.2 / row_count, wspace=0.3, hspace=0.65
    )
    for index, name in enumerate(names, start=1):
        axes = figure.add_subplot(row_count, _GRID_COLUMNS, index, xlabel="step")
        axes.set_title(name.replace(": ", "\n"), fontsize=9, parse_math=False)
        axes.plot(*zip(*((row["step"], row.get(name)) for row in history), strict=True), "o-")
    figure.savefig(path, dpi=90)


def _log_to_tensorboard(row: dict[str, float], directory: Path) -> None:
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(str(directory)) as writer:
        for name, value in row.items():
            writer.add_scalar(name, value, row["step"])


def _draw_samples(task: Task, path: Path) -> None:
    """Draw predictions on evenly spaced validation samples, or else on training samples."""
    selected: list[object] = []
    for dataset in task.labeled_datasets:
        samples = dataset.splits["validation"] or dataset.splits["train"]
        count = min(len(samples), math.ceil(_SAMPLE_COUNT / len(task.labeled_datasets)))
        selected += (
            samples[index * (len(samples) - 1) // max(1, count - 1)] for index in range(count)
        )
    sheet = tile_images([*task.draw_predictions(selected)], TILE_SIZE, _GRID_COLUMNS)
    path.write_bytes(encode_image(sheet, path.suffix, quality=90))
