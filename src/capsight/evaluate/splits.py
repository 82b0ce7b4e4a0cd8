"""Selection of the samples to evaluate."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Literal

from capsight.data.samples import ActionData, PoseData, Samples, Split
from capsight.errors import CapsightError

SplitChoice = Split | Literal["all"]


def get_split_samples(data: PoseData | ActionData, split: SplitChoice) -> Samples[Any]:
    """Return one split, or all for "all". Raise CapsightError if that is empty."""
    if not (samples := concatenate_splits(data.splits, split)):
        raise CapsightError(f"{data.name} has no {'' if split == 'all' else f'{split} '}samples")
    return samples


def concatenate_splits(splits: Mapping[Split, Samples[Any]], split: SplitChoice) -> Samples[Any]:
    selected = [samples for name, samples in splits.items() if split in (name, "all")]
    return Samples(sum(map(len, selected)), partial(_load_sample, selected))


def _load_sample(splits: list[Samples[Any]], index: int) -> Any:
    for samples in splits:
        if index < len(samples):
            return samples[index]
        index -= len(samples)
    raise IndexError(index)
