"""Accuracy, frame-mAP, video-mAP and the paper's hit rate: overall and by class."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from capsight.evaluate.action_records import ActionRecord
from capsight.metrics.detection import (
    Matcher,
    VideoTubes,
    compute_class_ap,
    match_boxes,
    match_tubes,
)
from capsight.metrics.hit_rate import compute_frame_hit_rate, compute_video_hit_rate

_HIT_THRESHOLDS = np.arange(5, 100, 5) / 100
_AP_THRESHOLDS = np.array([20, *range(50, 100, 5)]) / 100
_AP_COLUMNS = {
    "0.2": slice(0, 1),
    "0.5": slice(1, 2),
    "0.75": slice(6, 7),
    "0.5:0.95": slice(1, 11),
}
_MATCHERS = {"frame": match_boxes, "video": match_tubes}
_HIT_RATES = {"frame": compute_frame_hit_rate, "video": compute_video_hit_rate}
_SUMMARY_MAPS = {
    "frame_map_50": ("frame", "0.5"),
    "video_map_20": ("video", "0.2"),
    "video_map_50": ("video", "0.5"),
}

# "by_class" maps class -> threshold -> value, and "mean" maps threshold -> mean over classes.
type Table = dict[str, Any]


def compute_action_summary(
    records: Sequence[ActionRecord], classes: Sequence[str]
) -> dict[str, float]:
    metrics = {"accuracy": _compute_accuracy(records)}
    if ious := [record.mask_iou for record in records if record.targets]:
        metrics["mask_iou"] = float(np.mean(ious))
        metrics |= _select_summary_maps(_compute_ap_tables(records, classes))
    return metrics


def compute_action_details(
    records: Sequence[ActionRecord], classes: Sequence[str]
) -> dict[str, Any]:
    """Return the tables, for records that were made with `include_true_class`."""
    groups = {name: [record for record in records if record.label == name] for name in classes}
    if not (groups := {name: group for name, group in groups.items() if group}):
        return {}
    top_label_tables = _compute_ap_tables([_keep_top_labels(record) for record in records], classes)
    top_label_maps = _select_summary_maps(top_label_tables)
    return {
        **{f"{key}_best_label": value for key, value in top_label_maps.items()},
        "by_class": {
            name: {"samples": len(group), "accuracy": _compute_accuracy(group)}
            for name, group in groups.items()
        },
        "average_precision": _compute_ap_tables(records, classes),
        "average_precision_best_label": top_label_tables,
        "hit_rate": _compute_hit_rate_tables(groups, "overlaps"),
        "hit_rate_true_class": _compute_hit_rate_tables(groups, "true_class_overlaps"),
    }


def _compute_accuracy(records: Sequence[ActionRecord]) -> float:
    return float(np.mean([record.is_correct for record in records]))


def _select_summary_maps(tables: dict[str, Table]) -> dict[str, float]:
    return {key: tables[unit]["mean"][column] for key, (unit, column) in _SUMMARY_MAPS.items()}


def _keep_top_labels(record: ActionRecord) -> ActionRecord:
    detections = tuple(
        (dict(itertools.islice(scores.items(), 1)), tube) for scores, tube in record.detections
    )
    return replace(record, detections=detections)


def _compute_ap_tables(records: Sequence[ActionRecord], classes: Sequence[str]) -> dict[str, Table]:
    """A class without ground truth has no average precision, and is excluded from the mean."""
    labels = {label for record in records for label, _ in record.targets}
    videos_by_class = {
        name: [_select_class_tubes(record, name) for record in records]
        for name in classes
        if name in labels
    }
    return {
        unit: _create_table(
            {name: _compute_ap_row(videos, matcher) for name, videos in videos_by_class.items()}
        )
        for unit, matcher in _MATCHERS.items()
    }


def _select_class_tubes(record: ActionRecord, name: str) -> VideoTubes:
    detections = [
        replace(tube, score=scores[name]) for scores, tube in record.detections if name in scores
    ]
    return detections, [tube for label, tube in record.targets if label == name]


def _compute_ap_row(videos: list[VideoTubes], matcher: Matcher) -> dict[str, float]:
    precisions = compute_class_ap(videos, matcher, _AP_THRESHOLDS)
    return {column: float(precisions[indices].mean()) for column, indices in _AP_COLUMNS.items()}


def _compute_hit_rate_tables(groups: dict[str, list[ActionRecord]], field: str) -> dict[str, Table]:
    columns = [f"{threshold:g}" for threshold in _HIT_THRESHOLDS]
    tables = {}
    for unit, compute_hit_rate in _HIT_RATES.items():
        rows = {}
        for name, group in groups.items():
            rates = compute_hit_rate([getattr(record, field) for record in group], _HIT_THRESHOLDS)
            rows[name] = dict(zip(columns, rates.tolist(), strict=True))
        tables[unit] = _create_table(rows)
    return tables


def _create_table(by_class: dict[str, dict[str, float]]) -> Table:
    rows = list(by_class.values())
    mean = {column: float(np.mean([row[column] for row in rows])) for column in rows[0]}
    return {"mean": mean, "by_class": by_class}
