"""J-HMDB: the original splits and puppet masks, or JHMDB-GT.pkl (Kalogeiton et al. 2017)."""

import functools
from pathlib import Path

import numpy as np

from capsight.data.action.published import (
    VideoEntry,
    check_fold,
    match_videos,
    read_act,
    split_videos,
)
from capsight.data.action.tracks import resize_mask
from capsight.data.action.video_reader import VideoReader
from capsight.data.files import find_files, resolve_child
from capsight.data.matlab import read_matlab
from capsight.data.problems import Problems
from capsight.data.samples import ActionData, ActionSample, Track
from capsight.data.seeking import probe_video
from capsight.data.splits import select_held_out
from capsight.errors import CapsightError
from capsight.formats.labels import casefold_name, normalize_name, read_text
from capsight.structures.crop import Size
from capsight.structures.tubes import Mask

_PICKLE = "JHMDB-GT.pkl"
_VIDEO_COUNT = 928
_FPS = 30.0  # the labels count decoded frames, and the released files' timestamps have gaps
_MAX_EXTRA_LABELS = 8  # three released videos are shorter than their labels, by up to 7 frames
_CREDIT = "J-HMDB (Jhuang et al. 2013), from HMDB51 (Kuehne et al. 2011, CC BY 4.0)"


def is_jhmdb(directory: Path) -> bool:
    return resolve_child(directory, _PICKLE).is_file() or bool(_find_split_files(directory, 1))


def read_jhmdb(directory: Path, validation: float, fold: int, problems: Problems) -> ActionData:
    """`fold` is the official split, 1 to 3. Validation holds out whole source videos."""
    masks = {
        casefold_name(f"{path.parent.parent.name}/{path.parent.name}"): path
        for path in find_files(resolve_child(directory, "puppet_mask"), "puppet_mask.mat")
    }
    credit = _CREDIT
    if (pickle_path := resolve_child(directory, _PICKLE)).is_file():
        classes, entries = read_act(pickle_path, fold, _get_source_video)
        credit += ", with the boxes of Kalogeiton et al. 2017"
    else:
        classes, entries = _read_splits(directory, fold, problems)
    matches = match_videos(entries, directory, problems)
    if masks or not pickle_path.is_file():
        missing_names = [
            video.name for video, _ in matches if casefold_name(video.name) not in masks
        ]
        problems.add_missing(
            resolve_child(directory, "puppet_mask"), "puppet masks", missing_names, len(matches)
        )
    matches = [
        (video, path)
        for video, path in matches
        if video.tracks or casefold_name(video.name) in masks
    ]
    validation_sources: set[str] = set()
    for label in classes:
        sources = (v.source for v in entries if not v.is_test and v.name.startswith(f"{label}/"))
        validation_sources |= select_held_out(sources, validation)
    splits = split_videos(matches, validation_sources, functools.partial(_load_sample, masks))
    return ActionData(f"J-HMDB split {fold}", credit, classes, splits)


def _find_split_files(directory: Path, fold: int) -> list[Path]:
    return list(find_files(resolve_child(directory, "splits"), f"_test_split{fold}.txt", depth=0))


def _read_splits(
    directory: Path, fold: int, problems: Problems
) -> tuple[tuple[str, ...], list[VideoEntry]]:
    """Return the classes and entries. Tracks are computed from the masks at load time."""
    check_fold(directory, fold, 3)
    files = {
        path.name.lower().rsplit("_", 2)[0]: path for path in _find_split_files(directory, fold)
    }
    if not files:
        raise CapsightError(
            f"{resolve_child(directory, 'splits')}: it has no files for split {fold}"
        )
    videos = []
    for label, path in sorted(files.items()):
        lines = read_text(path).splitlines()
        if not any(map(str.strip, lines)):
            problems.add_error(f"{path}: it lists no videos")
        for number, line in enumerate(map(normalize_name, lines), start=1):
            file, _, split_code = line.rpartition(" ")
            if file.lower().endswith(".avi") and split_code in ("1", "2"):
                name = f"{label}/{file[:-4]}"
                videos.append(VideoEntry(name, _get_source_video(name), 0, (), split_code == "2"))
            elif line:
                problems.add_error(f"{path}: line {number}: expected `<video>.avi 1` or 2")
    return tuple(sorted(files)), videos


def _get_source_video(name: str) -> str:
    """HMDB51 names a clip `<source>_<class>_<five tags>_<number>`."""
    return name.rsplit("_", 6)[0]


def _load_sample(masks: dict[str, Path], item: tuple[VideoEntry, Path]) -> ActionSample:
    video, path = item
    mask_path = masks.get(casefold_name(video.name))
    length, tracks = video.length, video.tracks
    if mask_path and not tracks:
        length, tracks = _compute_mask_track(video.name.split("/")[0], mask_path)
    if length - _MAX_EXTRA_LABELS <= (count := _count_frames(path)) < length:
        length = count
    mask = functools.partial(_read_mask, mask_path) if mask_path else None
    tracks = tuple(
        Track(t.label, t.indices[t.indices < length], t.boxes[t.indices < length], mask)
        for t in tracks
    )
    return ActionSample(video.name, tracks, VideoReader(path, length, _FPS))


@functools.lru_cache(_VIDEO_COUNT)
def _count_frames(path: Path) -> int:
    return probe_video(path)[0]


@functools.lru_cache(_VIDEO_COUNT)
def _compute_mask_track(label: str, mask_path: Path) -> tuple[int, tuple[Track, ...]]:
    """Return the mask count, and the track of the masks' bounding boxes."""
    masks = _read_puppets(mask_path)
    indices = np.flatnonzero(masks.any((1, 2)))
    boxes = np.reshape([Mask.encode(masks[index]).get_box() for index in indices], (-1, 4))
    return len(masks), (Track(label, indices, boxes / (masks.shape[:0:-1] * 2)),)


def _read_mask(mask_path: Path, index: int, size: Size) -> np.ndarray | None:
    masks = _read_puppets(mask_path)
    return resize_mask(masks[index], size) if index < len(masks) else None


@functools.lru_cache(2)
def _read_puppets(path: Path) -> np.ndarray:
    """Return masks [frames, H, W] of bool."""
    masks = np.atleast_3d(read_matlab(path, "part_mask"))
    if masks.ndim != 3 or masks.dtype.kind not in "buif":
        raise CapsightError(f"{path}: `part_mask` is not an array [height, width, frames]")
    return np.moveaxis(masks > 0, 2, 0)
