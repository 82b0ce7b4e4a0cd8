"""Train and evaluate an experiment's runs. Their metrics are stored, so no run is repeated."""

import csv
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from capsight.data.recognise import open_data
from capsight.data.samples import ActionData, PoseData, Split
from capsight.data.subsets import limit_split
from capsight.errors import CapsightError
from capsight.evaluate.capsules import compute_capsule_accuracy
from capsight.evaluate.report import full_report
from capsight.evaluate.text import format_json
from capsight.experiment.plan import Experiment, Run
from capsight.files.outputs import OutputDirectory, check_output, write_output
from capsight.formats.labels import read_json
from capsight.predict import ActionPredictor, Predictor, load
from capsight.terminal import print_message
from capsight.train.run import check_same_run, train
from capsight.train.shared_sampler import SharedSampler

type Metrics = dict[str, Any]

_METRICS_FILE_NAME = "figures.json"


@dataclass
class Runner:
    experiment: Experiment
    output_directory: Path
    backgrounds: Path | None = None
    device: str = "auto"
    sampler: SharedSampler = field(default_factory=SharedSampler)

    def complete_run(self, run: Run) -> Metrics:
        """Do the run's remaining training and evaluation, and return its metrics."""
        directory = self.output_directory / run.directory
        weights_path, metrics_path = directory / "model.safetensors", directory / _METRICS_FILE_NAME
        recipe, split = run.recipe, self.experiment.split
        full_data = open_data(run.data, recipe.validation, recipe.fold, self.backgrounds)
        data = limit_split(full_data, split, self.experiment.samples)
        if not (sample_count := len(data.splits[split])):
            raise CapsightError(f"{data.name} has no {split} samples; try another --split")
        if is_trained := weights_path.exists():
            check_same_run(directory, recipe, [full_data], [run.data], self.backgrounds)
            metrics = _read_stored_metrics(metrics_path)
            if (metrics.get("split"), metrics.get("samples")) == (split, sample_count):
                return metrics
        check_output(metrics_path)
        if not is_trained:
            print_message(f"{run.variant}, seed {recipe.seed}")
            OutputDirectory(directory).remove_output(_METRICS_FILE_NAME)
            train(recipe, [run.data], directory, self.backgrounds, self.device, shared=self.sampler)
        metrics = _evaluate_model(load(weights_path, self.device, "float32"), data, split)
        text = format_json(metrics | {"training": _read_last_log_row(directory / "log.csv")})
        with write_output(metrics_path) as temporary_path:
            temporary_path.write_text(text, "utf-8")
        return json.loads(text)


def _read_stored_metrics(path: Path) -> Metrics:
    """Empty if the file is missing or invalid."""
    try:
        metrics = read_json(path)
    except CapsightError:
        return {}
    return metrics if isinstance(metrics, dict) else {}


def _evaluate_model(predictor: Predictor, data: PoseData | ActionData, split: Split) -> Metrics:
    metrics = full_report(predictor, data, split)
    if isinstance(predictor, ActionPredictor) and isinstance(data, ActionData):
        metrics["capsule_accuracy"] = compute_capsule_accuracy(predictor, data, split)
    parameter_count = sum(parameter.numel() for parameter in predictor.network.parameters())
    return metrics | {"parameters": parameter_count}


def _read_last_log_row(path: Path) -> dict[str, float]:
    try:
        with path.open(newline="", encoding="utf-8") as file:
            *_, row = csv.DictReader(file)
        return {name: float(value) for name, value in row.items() if value}
    except (ValueError, TypeError, csv.Error) as error:
        raise CapsightError(f"{path}: expected a training log with numeric rows") from error
