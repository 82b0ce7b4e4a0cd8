"""An in-memory cache of training samples that is shared by consecutive runs.

A small network's step is faster than generating its samples, and most variants of a recipe use
identical samples.
"""

import dataclasses
import functools
from collections.abc import Sequence

from capsight.data.samples import ActionData, PoseData, PoseSample, Samples
from capsight.train.recipe import Recipe
from capsight.train.task import Sampler, TrainingSample

_MAX_SAMPLE_BYTES = 1 << 30
_MAX_RENDER_COUNT = 6000  # about 1 GiB
# Recipe fields that do not affect the samples, except for `_get_cache_key`'s model settings.
_IGNORED_FIELDS = {
    *("model", "optimizer", "loss_terms"),
    *("class_weight", "mask_weight", "reconstruction_weight", "softmax_weight"),
}


class SharedSampler:
    """Wraps the current run's sampler, and clears its cache when the samples would differ."""

    def __init__(self) -> None:
        self.samples: dict[int, TrainingSample] = {}
        self._cache_key: tuple = ()
        self._train_splits: dict[object, Samples[PoseSample]] = {}
        self._load_render = functools.lru_cache(_MAX_RENDER_COUNT)(
            lambda key, index: self._train_splits[key][index]
        )

    def cache_dataset(self, dataset: PoseData | ActionData, key: object) -> PoseData | ActionData:
        """Cache a generated pose set's renders under `key`; a small subset repeats them often."""
        if not (isinstance(dataset, PoseData) and dataset.generated):
            return dataset
        samples = self._train_splits.setdefault(key, dataset.splits["train"])
        samples = dataclasses.replace(samples, load=functools.partial(self._load_render, key))
        return dataclasses.replace(dataset, splits=dataset.splits | {"train": samples})

    def set_sampler(self, sampler: Sampler, recipe: Recipe, sources: Sequence[object]) -> None:
        """Use `sampler` from now on. `sources` identifies all the data that it reads."""
        if (key := _get_cache_key(recipe, sources)) != self._cache_key:
            self.samples.clear()
        self._sampler, self._cache_key = sampler, key

    def __getitem__(self, index: int) -> TrainingSample:
        sample = self.samples.get(index) or self._sampler[index]
        if len(self.samples) * sum(array.nbytes for array in sample.values()) < _MAX_SAMPLE_BYTES:
            self.samples[index] = sample
        return sample


def _get_cache_key(recipe: Recipe, sources: Sequence[object]) -> tuple:
    # A depth head and a box head change the targets.
    model_settings = recipe.model.model_dump(include={"heads": {"maps"}, "boxes": True})
    return recipe.model_dump(exclude=_IGNORED_FIELDS), model_settings, *sources
