"""Validation metrics, the monitored metric, and the bfloat16 check."""

from collections.abc import Sequence

import torch

from capsight.data.samples import ActionData, PoseData
from capsight.evaluate import headline, observe
from capsight.models.presets import Network
from capsight.predict import create_predictor
from capsight.runtime.backend import FloatPrecision
from capsight.train import distributed
from capsight.weights.card import Card

type Metrics = dict[str, dict[str, float]]  # by data set and split, then by metric name

# Half a point: half a percent for fractions, and half a millimeter for distances.
_DEFAULT_TOLERANCE = 0.005
_TOLERANCES = {"mpjpe": 0.5, "aligned_mpjpe": 0.5}
# The monitored metric adds fractions and subtracts the 3D error in meters.
_MONITOR_WEIGHTS = {
    "box_ap": 1,
    "pck": 1,
    "accuracy": 1,
    "mask_iou": 1,
    "video_map_20": 1,
    "mpjpe": -0.001,
}


def compute_validation_metrics(
    network: Network,
    card: Card,
    datasets: Sequence[PoseData | ActionData],
    precision: FloatPrecision = "float32",
) -> Metrics:
    """Evaluate each validation sample on exactly one rank. Leaves `network` in eval mode."""
    predictor = create_predictor(network.eval(), card, precision)
    world_size = distributed.get_world_size()
    metrics: Metrics = {}
    for dataset in datasets:
        if count := len(dataset.splits["validation"]):
            indices = range(distributed.get_rank(), count, world_size)
            with torch.compiler.set_stance("force_eager"):  # avoids recompiling per frame size
                shards = distributed.all_gather(observe(predictor, dataset, "validation", indices))
            records = [shards[index % world_size][index // world_size] for index in range(count)]
            name = f"{dataset.name}, validation"
            unique_name = f"{name} {len(metrics) + 1}" if name in metrics else name
            metrics[unique_name] = headline(records, dataset)
    return metrics


def compute_monitored_metric(metrics: Metrics) -> float:
    """Return the scalar that selects the best round; higher is better, and 0 without metrics."""
    items = (item for values in metrics.values() for item in values.items())
    return sum(_MONITOR_WEIGHTS.get(name, 0) * value for name, value in items)


def are_metrics_close(actual: Metrics, expected: Metrics) -> bool:
    """Return whether no metric differs by more than half a point."""
    return all(
        abs(actual[dataset_name][name] - value) <= _TOLERANCES.get(name, _DEFAULT_TOLERANCE)
        for dataset_name, values in expected.items()
        for name, value in values.items()
    )
