"""Loading the images of a COCO set, with their annotations scaled to the loaded size."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from capsight import limits
from capsight.data.pose.coco_annotations import Annotations
from capsight.data.samples import ImageSample, PoseSample, Samples, create_samples
from capsight.errors import CapsightError
from capsight.formats.labels import compute_label_scale, has_same_aspect
from capsight.media.images import read_image
from capsight.structures.crop import Size, compute_joint_box

MASK_TO_BOX_AREA = 0.53  # xtcocotools' estimate of `area` for sets without masks
PROBE_COUNT = 32
MIN_ELONGATION_SPREAD = 1.05


class LabelFile(NamedTuple):
    path: Path
    annotations: Annotations
    common_size: Size | None  # the size that every image was stretched to, if any


class ImageRecord(NamedTuple):
    label_file: LabelFile
    path: Path
    labelled_size: tuple[float, float] | None
    rows: range  # of `label_file.annotations`
    pose_rows: list[int]  # the rows with `has_pose`
    video_id: str | None


def find_common_size(images: Sequence[tuple[Path, tuple[float, float]]]) -> Size | None:
    """Return the one size that all `images`, as (path, labelled size), were stretched to.

    The labelled aspect ratios must differ by more than a rotation, since rotated images and
    images of another video also have one size. PROBE_COUNT images, spread over the aspect ratios,
    are read here; every other image is compared with the result when it is loaded.
    """
    elongations = np.array([max(size) / min(size) for _, size in images])
    if not images or elongations.max() < MIN_ELONGATION_SPREAD * elongations.min():
        return None
    order = np.argsort(elongations, kind="stable")
    size, is_padded = None, []
    for index in np.unique(np.linspace(0, len(order) - 1, PROBE_COUNT).astype(int)).tolist():
        path, labelled_size = images[order[index]]
        try:
            image = read_image(path)
        except CapsightError:
            continue  # reported when the sample is loaded
        if image.size != (size := size or image.size):
            return None
        if not has_same_aspect(labelled_size, size):
            is_padded.append(_is_letterboxed(image, labelled_size))
    return size if 2 * sum(is_padded) < len(is_padded) else None


def _is_letterboxed(image: Image.Image, labelled_size: tuple[float, float]) -> bool:
    """Whether the image ends in a uniform bar on the side where padding would be."""
    pixels = np.asarray(image.convert("L"))
    fill = labelled_size[1] * image.width / (labelled_size[0] * image.height)
    if fill > 1:
        pixels, fill = pixels.T, 1 / fill
    bar_length = max(1, int(len(pixels) * (1 - fill) / 4))  # half of one centered bar
    return bool(pixels[-bar_length:].std() < 2 <= pixels.std())


def create_pose_samples(records: list[ImageRecord]) -> Samples[PoseSample]:
    """Return one sample for each annotation with a pose."""
    counts = np.array([len(record.pose_rows) for record in records], int)
    ends = counts.cumsum()
    probes = (ends[counts > 0] - 1).tolist()
    return Samples(int(counts.sum()), partial(_load_pose, records, ends), probes=probes)


def create_image_samples(records: list[ImageRecord]) -> Samples[ImageSample]:
    return create_samples(records, _load_image_sample)


def _load_image(record: ImageRecord) -> tuple[Image.Image, np.ndarray]:
    """Return the image in its labelled aspect ratio, and the labels' scale factors [2]."""
    image = read_image(record.path)
    size = record.labelled_size or image.size
    if image.size == record.label_file.common_size and not has_same_aspect(size, image.size):
        zoom = max(image.width / size[0], image.height / size[1])  # downsamples neither axis
        restored_size = round(zoom * size[0]), round(zoom * size[1])
        limits.check_image_size(record.path, restored_size)
        image = image.resize(restored_size, Image.Resampling.BICUBIC)
        return image, np.divide(restored_size, size)
    return image, compute_label_scale(size, image.size, f"{record.path}: {record.label_file.path}")


def _scale_box(
    annotations: Annotations, row: int, scale: np.ndarray, size: Size
) -> tuple[float, float, float, float]:
    if np.isnan(annotations.boxes[row, 0]):
        return compute_joint_box(annotations.joints[row] * scale, size)
    return tuple((annotations.boxes[row] * np.tile(scale, 2)).tolist())


def _load_pose(records: list[ImageRecord], ends: np.ndarray, index: int) -> PoseSample:
    record_index = int(np.searchsorted(ends, index, side="right"))
    record = records[record_index]
    row = record.pose_rows[index - ends[record_index]]
    annotations = record.label_file.annotations
    image, scale = _load_image(record)
    return PoseSample(
        image,
        annotations.joints[row] * scale,
        box=_scale_box(annotations, row, scale, image.size),
        hidden=annotations.hidden[row].copy(),
    )


def _load_image_sample(record: ImageRecord) -> ImageSample:
    annotations, rows = record.label_file.annotations, np.array(record.rows, int)
    image, scale = _load_image(record)
    boxes = np.reshape([_scale_box(annotations, row, scale, image.size) for row in rows], (-1, 4))
    areas = annotations.areas[rows] * scale.prod()
    box_areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    return ImageSample(
        image,
        boxes,
        annotations.joints[rows] * scale,
        annotations.hidden[rows],
        np.where(np.isnan(areas), MASK_TO_BOX_AREA * box_areas, areas),
        annotations.is_crowd[rows],
    )
