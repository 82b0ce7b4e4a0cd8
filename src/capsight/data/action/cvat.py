"""Action data labelled in CVAT: pairs each task with its video, and assigns splits."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from capsight.data.action.cvat_media import Media, MediaFinder
from capsight.data.action.cvat_meta import Task
from capsight.data.action.cvat_tracks import convert_tracks
from capsight.data.action.cvat_xml import Export, is_cvat, read_export
from capsight.data.action.tracks import format_frames
from capsight.data.action.video_reader import VideoReader, read_sparse_frames
from capsight.data.files import find_files, get_media_stem
from capsight.data.problems import Problems
from capsight.data.samples import ActionData, ActionSample, Samples, Split, Track, create_samples
from capsight.data.splits import infer_split, parse_split, select_held_out_by_class
from capsight.errors import CapsightError
from capsight.formats.labels import (
    casefold_name,
    compute_label_scale,
    has_same_aspect,
    normalize_name,
)
from capsight.media.sources import read_frames
from capsight.structures.crop import Size

_SUFFIXES = ".xml", ".zip"


@dataclass(frozen=True)
class _LabelledVideo:
    label_path: Path
    media_path: Path
    source: str  # equal for all jobs of one video
    split: Split | None
    sample: ActionSample


def find_cvat_files(path: Path) -> list[Path]:
    files = find_files(path, *_SUFFIXES) if path.is_dir() else [path]
    return [file for file in files if file.suffix.lower() in _SUFFIXES and is_cvat(file)]


def read_cvat(
    root: Path, files: list[Path], validation_share: float, problems: Problems
) -> ActionData:
    """Read the exports `files`, whose media are below `root`."""
    exports = []
    for file in files:
        with problems.collect_errors():
            exports.append(read_export(file, problems))
    finder = MediaFinder(root, exports, files)
    videos, missing_names = [], []
    for export in exports:
        for task in export.tasks:
            with problems.collect_errors():
                if video := _read_task(export, task, finder, problems):
                    videos.append(video)
                else:
                    name = [*task.names, export.path.stem][0]
                    missing_names.append(f"{name}, the video of {export.path.name}")
    problems.add_missing(root, "videos", missing_names, len(missing_names) + len(videos))
    classes, videos = _unify_spelling(_remove_duplicates(videos, problems))
    items = _assign_splits(videos, validation_share)
    trained_labels = {track.label for sample in items["train"] for track in sample.tracks}
    untrained_labels = [label for label in classes if label not in trained_labels]
    if items["train"] and untrained_labels:
        problems.add_warning(f"{root}: no training video shows {', '.join(untrained_labels)}")
    name = root.resolve().name
    splits: dict[Split, Samples[ActionSample]] = {
        split: create_samples(samples) for split, samples in items.items()
    }
    return ActionData(name, f"{name} (labelled in CVAT)", classes, splits)


def _read_task(
    export: Export, task: Task, finder: MediaFinder, problems: Problems
) -> _LabelledVideo | None:
    """Return None if the task's media are missing."""
    split = infer_split(export.path, finder.root) or parse_split(task.subset)
    if not (media := finder.find_media(export, task, split)):
        return None
    name = normalize_name(media.path.relative_to(finder.root).as_posix())
    name += f" task {task.id}" if media.is_shared else ""
    frame_paths = finder.find_numbered_frames(media, task)
    if frame_paths is None:
        sample = _create_video_sample(name, export, task, media, finder, problems)
    elif frame_paths:
        sample = _create_frame_sample(name, export, task, media, frame_paths, problems)
    else:
        return None
    split = split or infer_split(media.path, finder.root)
    return _LabelledVideo(export.path, media.path, get_media_stem(name), split, sample)


def _create_video_sample(
    name: str, export: Export, task: Task, media: Media, finder: MediaFinder, problems: Problems
) -> ActionSample:
    """Create the sample of a video, or of a directory whose frames count in their order."""
    path = media.path
    count, size, stored_size = finder.probe_video(path)
    frames = task.frames or range(count)
    # CVAT ignores the pixel aspect ratio, so the stored size may match instead.
    if task.size and not has_same_aspect(task.size, stored_size):
        with problems.collect_errors():
            compute_label_scale(task.size, size, f"{path}: {export.path}")
    tracks = convert_tracks(task, export.labels, frames, task.size or size, problems)
    if path.is_dir() and count == len(frames) <= frames[-1]:  # only the frames that were shown
        tracks, frames = [_renumber_track(track, frames) for track in tracks], range(count)
    mismatch = f"{path}: it has {count} frames, but {export.path} labels frames up to {frames[-1]}"
    if count <= frames[-1]:
        raise CapsightError(f"{mismatch}; was it cut, or its frame rate changed?")
    if count > frames[-1] + frames.step and not task.is_job:
        problems.add_warning(f"{mismatch}; if its frame rate was changed, the labels no longer fit")
    labelled = np.array(frames) if len(frames) <= frames[-1] else None
    name += f" from frame {frames.start}" if frames.start else ""
    return ActionSample(name, tuple(tracks), VideoReader(path, frames[-1] + 1), labelled)


def _create_frame_sample(
    name: str,
    export: Export,
    task: Task,
    media: Media,
    frame_paths: dict[int, Path],
    problems: Problems,
) -> ActionSample:
    """Create the sample of exported frames; `frame_paths` is keyed by position in `task.frames`."""
    assert task.frames
    frames, positions = task.frames, np.array(list(frame_paths))
    size = next(read_frames(frame_paths[positions[0]])).size
    with problems.collect_errors():
        compute_label_scale(task.size or size, size, f"{media.path}: {export.path}")
    tracks = []
    for track in convert_tracks(task, export.labels, frames, task.size or size, problems):
        renumbered = _renumber_track(track, frames)
        has_image = np.array([index in frame_paths for index in renumbered.indices.tolist()])
        if not has_image.all():
            # CVAT exports no shape on a deleted frame. Without frame 0, the numbering is suspect.
            report = problems.add_warning if 0 in frame_paths else problems.add_error
            missing_frames = format_frames(track.indices[~has_image])
            report(f"{media.path}: no image for {missing_frames}, labelled in {export.path}")
        if has_image.any():
            indices, boxes = renumbered.indices[has_image], renumbered.boxes[has_image]
            tracks.append(replace(renumbered, indices=indices, boxes=boxes))
    labelled = positions if len(positions) <= positions[-1] else None
    name += f" from frame {frames.start}" if frames.start else ""
    return ActionSample(name, tuple(tracks), partial(read_sparse_frames, frame_paths), labelled)


def _renumber_track(track: Track, frames: range) -> Track:
    """Index the track by position in `frames`."""
    mask = partial(_get_mask_at_position, track.mask, frames) if track.mask else None
    return replace(track, indices=(track.indices - frames.start) // frames.step, mask=mask)


def _get_mask_at_position(
    get_mask: Callable[[int, Size], np.ndarray | None],
    frames: Sequence[int],
    position: int,
    size: Size,
) -> np.ndarray | None:
    return get_mask(frames[position], size)


def _remove_duplicates(videos: list[_LabelledVideo], problems: Problems) -> list[_LabelledVideo]:
    unique_videos: dict[str, _LabelledVideo] = {}
    for video in videos:
        if (first := unique_videos.setdefault(video.sample.name, video)) is not video:
            problems.add_error(
                f"{video.media_path}: it is labelled twice, in {first.label_path} "
                f"and in {video.label_path}; keep one"
            )
    return list(unique_videos.values())


def _unify_spelling(videos: list[_LabelledVideo]) -> tuple[tuple[str, ...], list[_LabelledVideo]]:
    """Return the classes, and the videos with one spelling of each class across all files."""
    labels = sorted({track.label for video in videos for track in video.sample.tracks})
    spellings = {casefold_name(label): label for label in labels}
    unified_videos = []
    for video in videos:
        tracks = (replace(t, label=spellings[casefold_name(t.label)]) for t in video.sample.tracks)
        unified_videos.append(replace(video, sample=replace(video.sample, tracks=tuple(tracks))))
    return tuple(spellings[key] for key in sorted(spellings)), unified_videos


def _assign_splits(videos: list[_LabelledVideo], share: float) -> dict[Split, list[ActionSample]]:
    labels: dict[str, set[str]] = defaultdict(set)
    for video in videos:
        if video.split in (None, "train"):
            labels[video.source] |= {track.label for track in video.sample.tracks}
    has_validation = any(video.split == "validation" for video in videos)
    validation_sources = set() if has_validation else select_held_out_by_class(labels, share)
    items: dict[Split, list[ActionSample]] = {"train": [], "validation": [], "test": []}
    for video in videos:
        is_held_out = video.split != "test" and video.source in validation_sources
        items["validation" if is_held_out else video.split or "train"].append(video.sample)
    return items
