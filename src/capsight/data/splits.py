"""Split names, and validation splits for data that has no official one."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

from capsight.data.samples import Split
from capsight.formats.labels import casefold_name

_SPLIT_NAMES: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "test": "test",
    "testing": "test",
}


def parse_split(name: str) -> Split | None:
    """Return the split that a name such as `Train` or `val2017` denotes."""
    return _SPLIT_NAMES.get(casefold_name(name).rstrip("0123456789"))


def infer_split(path: Path, root: Path) -> Split | None:
    """Return the split of the first directory between `root` and `path` that denotes one."""
    return next(filter(None, map(parse_split, path.parts[len(root.parts) : -1])), None)


def sort_by_hash(groups: Iterable[str]) -> list[str]:
    """Return a pseudo-random order that is independent of the machine and the input order."""
    return sorted(
        set(groups), key=lambda group: hashlib.sha256(group.encode(errors="replace")).digest()
    )


def select_held_out(groups: Iterable[str], share: float) -> set[str]:
    """Return about `share` of `groups`, and never all of them."""
    ordered = sort_by_hash(groups)
    return set(ordered[: min(round(share * len(ordered)), len(ordered) - 1)])


def select_held_out_by_class(labels: dict[str, set[str]], share: float) -> set[str]:
    """Return about `share` of the sources of each class; `labels` maps a source to its classes.

    Each class contributes at least one source if possible, and keeps at least one for training.
    """
    labels = {source: classes or {""} for source, classes in labels.items()}  # "" is no action
    sources = defaultdict(list)
    for source in sort_by_hash(labels):
        for label in labels[source]:
            sources[label].append(source)
    totals = Counter({label: len(items) for label, items in sources.items()})
    remaining, held_out = totals.copy(), set[str]()
    rarest_first = sorted(totals, key=lambda label: (totals[label], casefold_name(label)))
    for label in rarest_first:
        for source in sources[label]:
            if totals[label] - remaining[label] >= count_held_out(share, totals[label]):
                break
            if source not in held_out and all(remaining[other] > 1 for other in labels[source]):
                held_out.add(source)
                remaining.subtract(labels[source])
    return held_out


def count_held_out(share: float, total: int) -> int:
    return max(1, round(share * total)) if share else 0
