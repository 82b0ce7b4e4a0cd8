"""Subsets of a data set, by sample count or by camera."""

import dataclasses
import math
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

from capsight.data.samples import ActionData, PoseData, Samples, Split
from capsight.errors import CapsightError, create_unknown_name_error
from capsight.models.configs import FrozenModel


class Subset(FrozenModel):
    """The samples that a run uses. A smaller subset is contained in a larger one."""

    cameras: tuple[str, ...] = ()  # of the training and validation samples; by default all
    train: PositiveInt | None = None  # the maximum sample count of each split
    validation: NonNegativeInt | None = None
    share: float = Field(default=1.0, gt=0, le=1)  # of the remaining training samples

    def apply[Data: PoseData | ActionData](self, data: Data) -> Data:
        if self.cameras:
            data = _select_cameras(data, self.cameras)
        count = len(data.splits["train"])
        data = limit_split(data, "train", math.ceil(self.share * min(count, self.train or count)))
        return limit_split(data, "validation", self.validation)


def limit_split[Data: PoseData | ActionData](data: Data, split: Split, count: int | None) -> Data:
    """Return `data` with a seeded random selection of at most `count` samples in `split`.

    The split of `PoseData.images` is reduced by the same fraction.
    """
    length = len(data.splits[split])
    if count is None or count >= length:
        return data
    data = _replace_split(data, split, _draw_samples(data.splits[split], count, data.generated))
    if not isinstance(data, PoseData) or not data.images:
        return data
    image_count = math.ceil(count * len(data.images[split]) / length)
    images = data.images | {split: _draw_samples(data.images[split], image_count, data.generated)}
    return dataclasses.replace(data, images=images)


def _draw_samples[Sample](samples: Samples[Sample], count: int, generated: bool) -> Samples[Sample]:
    # Generated samples are already in random order, and cycle through classes and views.
    order = range(len(samples)) if generated else np.random.default_rng(0).permutation(len(samples))
    return _select_samples(samples, np.sort(np.fromiter(islice(order, count), int)))


def _select_cameras[Data: PoseData | ActionData](data: Data, cameras: tuple[str, ...]) -> Data:
    split: Split
    for split in "train", "validation":
        samples = data.splits[split]
        if samples.get_camera is None:
            raise CapsightError(f"{data.name} names no cameras for subset.cameras to choose from")
        names = [*map(samples.get_camera, range(len(samples)))]
        if split == "train" and (missing := set(cameras) - set(names)):
            raise create_unknown_name_error("camera", min(missing), sorted(set(names)))
        indices = np.flatnonzero([name in cameras for name in names])
        data = _replace_split(data, split, _select_samples(samples, indices))
    return data


def _select_samples[Sample](samples: Samples[Sample], indices: np.ndarray) -> Samples[Sample]:
    return Samples(len(indices), partial(_load_selected, samples, indices))


def _replace_split[Data: PoseData | ActionData](data: Data, split: Split, samples: Samples) -> Data:
    splits: Any = {**data.splits, split: samples}
    return dataclasses.replace(data, splits=splits)


def _load_selected(samples: Samples[Any], indices: np.ndarray, index: int) -> Any:
    return samples[int(indices[index])]
