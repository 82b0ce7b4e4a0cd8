"""All training images, decoded once into the memory of the training device.

CPU cores cannot decode and crop as fast as a GPU trains a small network.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset

from capsight.data.samples import ImageSample, PoseData, PoseSample
from capsight.errors import CapsightError, format_error
from capsight.media.images import read_image
from capsight.structures.crop import Size, compute_joint_box
from capsight.structures.full_skeleton import convert_joints
from capsight.structures.skeleton import Skeleton
from capsight.train.recipe import ImageCacheConfig

_CHUNK_LENGTH = 128
# With fewer labelled joints than this share, their box says too little about the body's extent.
_MIN_BOX_JOINT_SHARE = 0.7


class PersonLabels(NamedTuple):
    """The labels of P people, in source pixels. NaN marks a missing label."""

    boxes: np.ndarray  # [P, 4]
    joints_2d: np.ndarray  # [P, J, 2]
    joints_3d: np.ndarray  # [P, J, 3], in mm
    visibility: np.ndarray  # [P, J], 0 or 1


@dataclass(frozen=True)
class ImageCache:
    pixels: Tensor  # [N, 3, side, side], bytes; each image is stretched to the square
    sizes: Tensor  # [N, 2], the width and height to which the labels refer
    source_indices: np.ndarray  # [N], the data set of each image; -1 for a background
    image_indices: np.ndarray  # [P], the image of each person, ascending
    people: PersonLabels

    def sample_pixels(self, indices: Tensor, points: Tensor, tiles: Tensor | int = 0) -> Tensor:
        """Floats [B, 3, H, W] at `points` [B, H, W, 2], which are fractions of a source image.

        Each output reads the images `indices` [B, T], and `tiles` [B, H, W] selects one of these
        for each pixel. Points outside the image take the color of its border.
        """
        side, tile_count = self.pixels.size(-1), indices.size(1)
        stacked = self.pixels[indices].transpose(1, 2).flatten(2, 3).float()
        x, y = points.clamp(0.5 / side, 1 - 0.5 / side).unbind(-1)
        grid = torch.stack([2 * x - 1, (y + tiles) * (2 / tile_count) - 1], -1)
        return functional.grid_sample(stacked, grid, align_corners=False).div_(255)


@dataclass(frozen=True)
class CacheLoader:
    """Loads the training splits of `datasets`, labelled in `skeleton`, and `backgrounds`."""

    config: ImageCacheConfig
    datasets: Sequence[PoseData]
    backgrounds: Sequence[Path]
    skeleton: Skeleton

    def load(self, device: torch.device, worker_count: int) -> ImageCache:
        chunks = _Chunks(self)
        count, side = len(chunks.entries), self.config.side
        try:
            pixels = torch.empty(count, 3, side, side, dtype=torch.uint8, device=device)
        except RuntimeError as error:
            raise CapsightError(
                f"{count} images of image_cache.side={side} need {3 * count * side**2 >> 20} "
                f"MiB, which {device} lacks; lower that side or image_cache.synthetic_count"
            ) from error
        sizes: list[Size] = []
        labels: list[PersonLabels] = []
        for chunk in DataLoader(chunks, None, num_workers=worker_count, collate_fn=_keep_chunk):
            if isinstance(chunk, CapsightError):
                raise chunk
            pixels[len(sizes) : len(sizes) + len(chunk.sizes)] = chunk.pixels
            sizes += chunk.sizes
            labels += chunk.labels
        return ImageCache(
            pixels,
            torch.tensor(sizes, dtype=torch.float32, device=device),
            np.array([source_index for source_index, _ in chunks.entries]),
            np.repeat(np.arange(count), [len(people.boxes) for people in labels]),
            PersonLabels(*(np.concatenate(field) for field in zip(*labels, strict=True))),
        )

    def list_entries(self) -> Iterator[tuple[int, int]]:
        """The index of the data set and of the sample, for each image."""
        for source_index, data in enumerate(self.datasets):
            count = len((data.images or data.splits)["train"])
            count = min(count, self.config.synthetic_count) if data.generated else count
            yield from ((source_index, index) for index in range(count))
        yield from ((-1, index) for index in range(len(self.backgrounds)))

    def read_entry(self, source_index: int, index: int) -> tuple[Image.Image, PersonLabels]:
        if source_index < 0:
            joints = np.zeros((0, len(self.skeleton.joints), 3))
            labels = PersonLabels(np.zeros((0, 4)), joints[..., :2], joints, joints[..., 0])
            return read_image(self.backgrounds[index]), labels
        data = self.datasets[source_index]
        sample = (data.images or data.splits)["train"][index]
        boxes, joints_2d, joints_3d, visibility = (
            _get_image_labels(sample) if isinstance(sample, ImageSample) else _get_labels(sample)
        )
        joints_2d, joints_3d, visibility = (
            convert_joints(values, data.skeleton, self.skeleton)
            for values in (joints_2d, joints_3d, visibility[..., None])
        )
        # A midpoint is visible if either end is.
        return sample.image, PersonLabels(boxes, joints_2d, joints_3d, np.ceil(visibility[..., 0]))


def _get_image_labels(sample: ImageSample) -> PersonLabels:
    """By COCO's convention, a joint without a label is not visible."""
    kept = ~sample.is_crowd
    joints = sample.joints_2d[kept]
    visibility = np.isfinite(joints[..., 0]) & ~sample.hidden[kept]
    joints_3d = np.full((*visibility.shape, 3), np.nan)
    return PersonLabels(sample.boxes[kept], joints, joints_3d, visibility.astype(float))


def _get_labels(sample: PoseSample) -> PersonLabels:
    joints, size = sample.joints_2d, sample.image.size
    labelled = np.isfinite(joints[:, 0])
    visibility = np.where(labelled, 1.0, np.nan)
    if sample.hidden is not None:
        visibility[sample.hidden] = 0
    box = sample.box or (sample.inverse_depth and sample.inverse_depth.getbbox())
    if not box and labelled.mean() > _MIN_BOX_JOINT_SHARE:
        box = compute_joint_box(joints, size)
    joints_3d = np.full((len(joints), 3), np.nan) if sample.joints_3d is None else sample.joints_3d
    return PersonLabels(
        np.array([box or (0, 0, *size)], float), joints[None], joints_3d[None], visibility[None]
    )


class _Chunk(NamedTuple):
    pixels: Tensor
    sizes: list[Size]
    labels: list[PersonLabels]


class _Chunks(Dataset):
    def __init__(self, loader: CacheLoader) -> None:
        self.loader, self.entries = loader, list(loader.list_entries())

    def __len__(self) -> int:
        return math.ceil(len(self.entries) / _CHUNK_LENGTH)

    def __getitem__(self, index: int) -> _Chunk | CapsightError:
        """Returns a user's error, which would gain a traceback if a worker raised it."""
        side, pixels, sizes, labels = self.loader.config.side, [], [], []
        for entry in self.entries[index * _CHUNK_LENGTH : (index + 1) * _CHUNK_LENGTH]:
            try:
                image, people = self.loader.read_entry(*entry)
            except (CapsightError, OSError) as error:
                return CapsightError(format_error(error))
            pixels.append(np.asarray(image.resize((side, side), Image.Resampling.LANCZOS)))
            sizes.append(image.size)
            labels.append(people)
        return _Chunk(torch.from_numpy(np.stack(pixels)).movedim(-1, 1), sizes, labels)


def _keep_chunk[T](chunk: T) -> T:
    """The default collation would convert every label array to a tensor in shared memory."""
    return chunk
