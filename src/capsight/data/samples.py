"""Pose and action samples, and the data sets that hold them."""

import itertools
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, get_args

import numpy as np
from PIL.Image import Image

from capsight.media.frame import Frame
from capsight.structures.crop import Box, Size
from capsight.structures.skeleton import Skeleton

Split = Literal["train", "validation", "test"]

VALIDATION_SHARE = 0.2


@dataclass(frozen=True)
class PoseSample:
    """One person in an image."""

    image: Image
    joints_2d: np.ndarray  # [J, 2], pixels; NaN where a joint has no label
    joints_3d: np.ndarray | None = None  # [J, 3], mm from the pelvis; x right, y down, z away
    box: Box | None = None  # tight around the person; None if the image is a loose crop
    hidden: np.ndarray | None = None  # [J] of bool: occluded; None if not annotated
    activity: str | None = None
    camera: str | None = None
    inverse_depth: Image | None = None  # grayscale: white is near, black is background


@dataclass(frozen=True)
class ImageSample:
    """One image with all of its N annotated people. N may be 0."""

    image: Image
    boxes: np.ndarray  # [N, 4], (x1, y1, x2, y2) in pixels; includes people without keypoints
    joints_2d: np.ndarray  # [N, J, 2], pixels; NaN for an unlabelled joint
    hidden: np.ndarray  # [N, J] of bool: labelled and occluded
    areas: np.ndarray  # [N], square pixels; the scale of OKS
    is_crowd: np.ndarray  # [N] of bool


@dataclass(frozen=True)
class Track:
    """One actor doing one action."""

    label: str
    indices: np.ndarray  # [N], frame indices, ascending; there may be gaps
    boxes: np.ndarray  # [N, 4], as fractions of the frame, so that resized videos work
    # Maps (frame index, size) to a mask [H, W] of bool, or to None for a frame without one.
    mask: Callable[[int, Size], np.ndarray | None] | None = None

    def get_box(self, index: int) -> np.ndarray | None:
        row = np.searchsorted(self.indices, index)
        exists = row < len(self.indices) and self.indices[row] == index
        return self.boxes[row] if exists else None

    def get_mask(self, index: int, size: Size) -> np.ndarray | None:
        """Return the mask [H, W] of bool at `size`, or None if frame `index` has none."""
        return self.mask(index, size) if self.mask and self.get_box(index) is not None else None

    def get_mask_or_box(self, index: int, size: Size) -> np.ndarray:
        """Return the mask, or else the filled box: [H, W] of bool."""
        if (pixels := self.get_mask(index, size)) is not None:
            return pixels
        pixels = np.zeros(size[::-1], bool)
        if (box := self.get_box(index)) is not None:
            x1, y1, x2, y2 = np.rint(box * (size * 2)).astype(int).clip(0)
            pixels[y1:y2, x1:x2] = True
        return pixels


@dataclass(frozen=True)
class ActionSample:
    """A video and its actors. A labelled frame outside every track has no action."""

    name: str  # unique in its data set
    tracks: tuple[Track, ...]
    frames: Callable[[], Iterator[Frame]]  # numbered from 0 as the labels number them
    labelled: np.ndarray | None = None  # the indices of the labelled frames; None for all

    def read_frame(self, index: int) -> Frame:
        """Return frame `index`, or the last frame of a shorter video."""
        return deque(itertools.islice(self.frames(), index + 1), maxlen=1).pop()

    @property
    def label(self) -> str | None:
        """The action with the most boxes."""
        counts = Counter[str]()
        for track in self.tracks:
            counts[track.label] += len(track.indices)
        return counts.most_common(1)[0][0] if counts else None


@dataclass(frozen=True)
class Samples[Sample]:
    """A sequence of samples that are loaded or generated on access."""

    length: int
    load: Callable[[int], Sample]
    activities: dict[str, int] | None = None  # sample count by activity
    probes: Sequence[int] | None = None  # indices that together open every media file
    get_camera: Callable[[int], str] | None = None  # maps an index to its camera name

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> Sample:
        return self.load(range(self.length)[index])

    def __iter__(self) -> Iterator[Sample]:
        return map(self.load, range(self.length))


@dataclass(frozen=True)
class PoseData:
    name: str
    credit: str
    skeleton: Skeleton
    splits: dict[Split, Samples[PoseSample]]
    generated: bool = False
    # The same splits by image; None if the format does not annotate every person of an image.
    images: dict[Split, Samples[ImageSample]] | None = None


@dataclass(frozen=True)
class ActionData:
    name: str
    credit: str
    classes: tuple[str, ...]
    splits: dict[Split, Samples[ActionSample]]
    generated: bool = False


def create_samples[Sample](
    items: list, load: Callable[..., Sample] | None = None
) -> Samples[Sample]:
    """Return one sample for each item. `load` must be picklable, for data-loader workers."""
    return Samples(len(items), partial(_load_item, items, load))


def _load_item[Sample](items: list, load: Callable[..., Sample] | None, index: int) -> Sample:
    return load(items[index]) if load else items[index]


def create_sample_rng(split: Split, index: int) -> np.random.Generator:
    """Return the random generator of one generated sample. No two splits share a stream."""
    return np.random.default_rng([get_args(Split).index(split), index])
