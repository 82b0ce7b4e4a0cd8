"""PCK and 3D errors: overall, by activity, by camera and by joint."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from capsight.evaluate.pose_records import PoseRecord
from capsight.structures.skeleton import BODY, Skeleton

_METRIC_NAMES = "pck", "mpjpe", "aligned_mpjpe"
_LIMB_NAMES = "shoulder", "elbow", "wrist", "hip", "knee", "ankle"
# PCK excludes the joints of BODY that are midpoints of others.
_MIDPOINT_JOINTS = "pelvis", "spine", "thorax"


def compute_pose_summary(records: Sequence[PoseRecord], skeleton: Skeleton) -> dict[str, float]:
    tables = _stack_records(records)
    hits, is_body = tables.pop("pck"), skeleton.joints == BODY.joints
    is_scored = [not (is_body and name in _MIDPOINT_JOINTS) for name in skeleton.joints]
    is_limb = [any(limb in name.casefold() for limb in _LIMB_NAMES) for name in skeleton.joints]
    return _compute_means({"pck": hits[:, is_scored], "pck_limbs": hits[:, is_limb], **tables})


def compute_pose_details(records: Sequence[PoseRecord], skeleton: Skeleton) -> dict[str, Any]:
    """Return the breakdowns that the labels allow."""
    tables = _stack_records(records)
    by_activity = _summarize_groups(records, [record.activity for record in records], skeleton)
    details = {
        "by_activity": by_activity,
        "over_activities": _compute_group_statistics(list(by_activity.values())),
        "by_camera": _summarize_groups(records, [record.camera for record in records], skeleton),
        "by_joint": {
            joint: _compute_means({name: table[:, index] for name, table in tables.items()})
            for index, joint in enumerate(skeleton.joints)
        },
    }
    return {name: detail for name, detail in details.items() if detail}


def _stack_records(records: Sequence[PoseRecord]) -> dict[str, np.ndarray]:
    """Return, for each metric, an array [records that have it, J]."""
    rows = {
        name: [record.by_joint[name] for record in records if name in record.by_joint]
        for name in _METRIC_NAMES
    }
    return {name: np.stack(table) for name, table in rows.items() if table}


def _compute_means(tables: dict[str, np.ndarray]) -> dict[str, float]:
    labelled = {name: table[~np.isnan(table)] for name, table in tables.items()}
    return {name: float(values.mean()) for name, values in labelled.items() if values.size}


def _summarize_groups(
    records: Sequence[PoseRecord], groups: list[str | None], skeleton: Skeleton
) -> dict[str, dict[str, float]]:
    summaries = {}
    for name in sorted({group for group in groups if group is not None}):
        members = [record for record, group in zip(records, groups, strict=True) if group == name]
        summaries[name] = {"samples": len(members), **compute_pose_summary(members, skeleton)}
    return summaries


def _compute_group_statistics(summaries: list[dict[str, float]]) -> dict[str, dict[str, float]]:
    """Weight all groups equally, as the last two rows of CapsulePose's Table 1 do."""
    if len(summaries) < 2:
        return {}
    columns = {
        name: [summary[name] for summary in summaries]
        for name in summaries[0]
        if name != "samples" and all(name in summary for summary in summaries)
    }
    return {
        "mean": {name: float(np.mean(column)) for name, column in columns.items()},
        "std": {name: float(np.std(column)) for name, column in columns.items()},
    }
