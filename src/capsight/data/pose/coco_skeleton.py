"""The skeleton of a COCO category."""

import contextlib
from pathlib import Path
from typing import Any

from capsight import limits
from capsight.data.pose.mirror_pairs import find_mirror_pairs, is_sided
from capsight.data.problems import Problems
from capsight.errors import CapsightError
from capsight.formats.coco import CocoCategory
from capsight.formats.labels import normalize_name
from capsight.structures.skeleton import Skeleton

MAX_NAME_LENGTH = 256


def parse_skeleton(category: CocoCategory, file: Path, problems: Problems) -> Skeleton:
    """Return the category's skeleton, without its invalid edges.

    If a left or right joint has no counterpart, the skeleton has no mirror pairs at all, which
    disables flipping: a flipped image would give that joint the wrong label.
    """
    location = f"{file}: category {category.name or category.id}"
    joints = tuple(normalize_name(str(name)) for name in category.keypoints or ())
    if len(joints) > limits.JOINTS:
        raise CapsightError(
            f"{location}: its {len(joints)} keypoints are over the limit of {limits.JOINTS}"
        )
    if (length := max(map(len, joints))) > MAX_NAME_LENGTH:
        raise CapsightError(
            f"{location}: a keypoint name has length {length}, expected at most {MAX_NAME_LENGTH}"
        )
    if len(set(joints)) < len(joints):
        name = next(name for name in joints if joints.count(name) > 1)
        raise CapsightError(f"{location}: two of its keypoints have the same name, {name!r}")
    pairs = find_mirror_pairs(joints)
    paired = {index for pair in pairs for index in pair}
    if unpaired := [n for index, n in enumerate(joints) if index not in paired and is_sided(n)]:
        problems.add_warning(
            f"{location}: no mirror counterpart for {', '.join(unpaired)}, so flipping is disabled"
        )
    edges = _parse_edges(category.skeleton or [], joints, location, problems)
    return Skeleton(joints, edges, () if unpaired else pairs)


def _parse_edges(
    entries: list[Any], joints: tuple[str, ...], location: str, problems: Problems
) -> tuple[tuple[int, int], ...]:
    """Return 0-based edges. Edges only affect drawing, so an invalid one is a warning."""
    pairs = [_parse_number_pair(entry) for entry in entries]
    numbers = [number for pair in filter(None, pairs) for number in pair]
    # COCO starts at 1 and some tools at 0: take the base that leaves fewer numbers out of range.
    base = 0 if numbers.count(0) > numbers.count(len(joints)) else 1
    edges = []
    for entry, pair in zip(entries, pairs, strict=True):
        if pair and all(0 <= number - base < len(joints) for number in pair):
            edges.append((pair[0] - base, pair[1] - base))
        else:
            problems.add_warning(
                f"{location}: skipped edge {entry!s:.80}, "
                f"expected two keypoint numbers from {base} to {len(joints) - 1 + base}"
            )
    return tuple(edges)


def _parse_number_pair(entry: Any) -> tuple[int, int] | None:
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        start, end = entry
        return int(start), int(end)
    return None
