"""The validation split of a COCO set that has none.

Frames of one video must stay in one split, but a name such as `cat_0012.jpg` may equally be a
frame of `cat.mp4` or the twelfth photo of a cat. The images decide where the names cannot.
"""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image

from capsight.data.files import get_media_stem
from capsight.data.pose.coco_samples import ImageRecord
from capsight.data.splits import count_held_out, sort_by_hash
from capsight.errors import CapsightError
from capsight.media.images import read_image

# Roboflow names each augmented copy of an image `<name>_jpg.rf.<hash>`.
_ROBOFLOW_SUFFIX = re.compile(r"_[a-z]+\.rf\.\w+$")
_VIDEO_WORD = re.compile(r"(?<![a-z])(clip|video|vid|frame|seq|sequence|mp4|mov|avi)s?(?![a-z])")
SMALL_SERIES_SHARE = 0.1  # up to this share of the images, a series is never divided
UNDECIDED_SERIES_SHARE = 0.3  # the same, where the images give no evidence
MIN_FRAME_CORRELATION = 0.7
PAIR_COUNT = 7
THUMBNAIL_SIZE = (32, 32)

# The name of an original image, to the indices of the records of its copies.
type Series = dict[str, list[int]]


def select_validation_images(records: list[ImageRecord], root: Path, share: float) -> set[int]:
    """Return the indices of about `share` of `records`, keeping each video in one split.

    A set with a single video gives the last frames of that video.
    """
    if not share:
        return set()
    all_series = _group_into_series(records, root)
    groups: dict[str, list[int]] = {}
    for prefix, series in all_series.items():
        if not _is_video(prefix, series, records):
            groups |= series
        elif len(all_series) > 1:
            groups[prefix] = [index for indices in series.values() for index in indices]
        else:
            return _select_last_frames(series, records, share)
    # Images without a pose are drawn separately, so that they cannot fill the validation split.
    pose_counts = {
        name: sum(bool(records[index].pose_rows) for index in indices)
        for name, indices in groups.items()
    }
    names = _select_groups({name: count for name, count in pose_counts.items() if count}, share)
    names += _select_groups(
        {name: len(groups[name]) for name, count in pose_counts.items() if not count}, share
    )
    return {index for name in names for index in groups[name]}


def _group_into_series(records: list[ImageRecord], root: Path) -> dict[str, Series]:
    """Group by `video_id`, or else by the relative path without its trailing number."""
    all_series: dict[str, Series] = defaultdict(dict)
    root_length = len(root.parts)
    for index, record in enumerate(records):
        name = _ROBOFLOW_SUFFIX.sub("", get_media_stem("/".join(record.path.parts[root_length:])))
        prefix = name.rstrip("0123456789") if record.video_id is None else f"/{record.video_id}"
        all_series[prefix].setdefault(name, []).append(index)
    return all_series


def _sort_frames(series: Series) -> list[list[int]]:
    return [series[name] for name in sorted(series, key=lambda name: (len(name), name))]


def _is_video(prefix: str, series: Series, records: list[ImageRecord]) -> bool:
    frames = [records[indices[0]] for indices in _sort_frames(series)]
    if frames[0].video_id is not None:
        return True
    if len({frame.labelled_size for frame in frames}) > 1:
        return False
    share = sum(map(len, series.values())) / len(records)
    if len(frames) == 1 or share <= SMALL_SERIES_SHARE or _VIDEO_WORD.search(prefix):
        return True
    starts = {index * (len(frames) - 1) // PAIR_COUNT for index in range(PAIR_COUNT)}
    correlations = [
        correlation
        for start in starts
        if (correlation := _compute_correlation(frames[start].path, frames[start + 1].path))
        is not None
    ]
    if not correlations:
        return share <= UNDECIDED_SERIES_SHARE
    return bool(np.median(correlations) >= MIN_FRAME_CORRELATION)


def _compute_correlation(first_path: Path, second_path: Path) -> float | None:
    """Return the correlation of two thumbnails; None for blank, equal or unreadable images."""
    try:
        first, second = (read_image(path).convert("L") for path in (first_path, second_path))
    except CapsightError:
        return None  # reported when the sample is loaded
    if first.size != second.size:
        return 0.0
    thumbnails = np.array(
        [image.resize(THUMBNAIL_SIZE, Image.Resampling.BOX) for image in (first, second)], float
    ).reshape(2, -1)
    if first == second or not thumbnails.std(1).all():
        return None
    return float(np.corrcoef(thumbnails)[0, 1])


def _select_last_frames(series: Series, records: list[ImageRecord], share: float) -> set[int]:
    frames = _sort_frames(series)
    posed = [position for position, indices in enumerate(frames) if records[indices[0]].pose_rows]
    count = min(count_held_out(share, len(posed)), len(posed) - 1)
    return (
        {index for indices in frames[posed[-count] :] for index in indices} if count > 0 else set()
    )


def _select_groups(sizes: dict[str, int], share: float) -> list[str]:
    """Return groups with about `share` of the total size: at least one, and never the largest."""
    names = sort_by_hash(sizes)
    if len(names) < 2:
        return []
    names.remove(max(names, key=sizes.__getitem__))
    remaining, selected = share * sum(sizes.values()), []
    for name in names:
        if sizes[name] < 2 * remaining:  # adding it brings the total closer to the target
            selected.append(name)
            remaining -= sizes[name]
    return selected or [min(names, key=sizes.__getitem__)]
