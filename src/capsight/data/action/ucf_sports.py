"""UCF-Sports: the original directories, or UCFSports-GT.pkl (Kalogeiton et al. 2017)."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from capsight.data.action.published import (
    VideoEntry,
    check_fold,
    match_videos,
    read_act,
    split_videos,
)
from capsight.data.action.tracks import find_track_problems
from capsight.data.action.video_reader import VideoReader
from capsight.data.files import find_files, get_media_stem, resolve_child, walk_directories
from capsight.data.problems import Problems, translate_parse_errors
from capsight.data.samples import ActionData, ActionSample, Track
from capsight.data.splits import select_held_out_by_class
from capsight.errors import CapsightError
from capsight.formats.labels import casefold_name, read_text
from capsight.media.sources import IMAGE_SUFFIXES, VIDEO_SUFFIXES, list_files, read_frames

_PICKLE = "UCFSports-GT.pkl"
_FPS = 10.0
_CREDIT = "UCF-Sports (Rodriguez et al. 2008)"
# Maps a directory to its class, and to the count of its first videos in the standard test split.
_CLASS_DIRECTORIES = {
    "diving-side": ("Diving", 4),
    "golf-swing-back": ("Golf", 5),
    "golf-swing-front": ("Golf", 1),
    "golf-swing-side": ("Golf", 0),
    "kicking-front": ("Kicking", 6),
    "kicking-side": ("Kicking", 0),
    "lifting": ("Lifting", 2),
    "riding-horse": ("Riding", 4),
    "run-side": ("Run", 4),
    "skateboarding-front": ("SkateBoarding", 4),
    "swing-bench": ("Swing1", 6),
    "swing-sideangle": ("Swing2", 4),
    "walk-front": ("Walk", 7),
}


def is_ucf_sports(directory: Path) -> bool:
    return resolve_child(directory, _PICKLE).is_file() or any(
        map(_find_truth_directories, _find_video_directories(directory))
    )


def read_ucf_sports(
    directory: Path, validation: float, fold: int, problems: Problems
) -> ActionData:
    if (pickle_path := resolve_child(directory, _PICKLE)).is_file():
        matches = match_videos(read_act(pickle_path, fold, str)[1], directory, problems)
    else:
        check_fold(directory, fold, 1)
        matches = _read_originals(directory, problems)
    labels: dict[str, set[str]] = defaultdict(set)
    for video, _ in matches:
        if not video.is_test:
            labels[video.source] |= {track.label for track in video.tracks}
    classes = tuple(sorted({track.label for video, _ in matches for track in video.tracks}))
    splits = split_videos(matches, select_held_out_by_class(labels, validation), _load_sample)
    return ActionData("UCF-Sports", _CREDIT, classes, splits)


def _find_video_directories(directory: Path) -> list[Path]:
    video_directories = (
        video_directory for video_directory, _ in walk_directories(directory, depth=3)
    )
    return [
        p
        for p in video_directories
        if casefold_name(p.parent.name) in _CLASS_DIRECTORIES and p.name.isdecimal()
    ]


def _find_truth_directories(video_directory: Path) -> list[Path]:
    """Return one ground truth directory for each actor."""
    return [
        path for name in ("gt", "gt2") if (path := resolve_child(video_directory, name)).is_dir()
    ]


def _read_originals(directory: Path, problems: Problems) -> list[tuple[VideoEntry, Path]]:
    matches, missing_names, video_directories = [], [], _find_video_directories(directory)
    for video_directory in video_directories:
        name = f"{video_directory.parent.name}/{video_directory.name}"
        actors = [
            list(find_files(truth, ".txt", depth=0))
            for truth in _find_truth_directories(video_directory)
        ]
        images, videos = (
            list_files(video_directory, IMAGE_SUFFIXES),
            list_files(video_directory, VIDEO_SUFFIXES),
        )
        if not any(actors):
            problems.add_warning(
                f"{video_directory}: skipped, because it has no boxes in a directory `gt`"
            )
        elif not images and not videos:
            missing_names.append(name)
        else:
            with problems.collect_errors():
                matches.append(_read_video(name, video_directory, actors, images, videos, problems))
    problems.add_missing(directory, "videos", missing_names, len(matches) + len(missing_names))
    return matches


def _read_video(
    name: str,
    video_directory: Path,
    actors: list[list[Path]],
    images: list[Path],
    videos: list[Path],
    problems: Problems,
) -> tuple[VideoEntry, Path]:
    label, test_count = _CLASS_DIRECTORIES[casefold_name(video_directory.parent.name)]
    # A label file is named after its image; without the images, only the order is known.
    stems = sorted({get_media_stem(file.stem) for files in actors for file in files})
    image_stems = [get_media_stem(image.name) for image in images]
    has_images = set(stems) <= set(image_stems)
    stems, media = (
        (image_stems, video_directory)
        if has_images
        else (stems, videos[0] if videos else video_directory)
    )
    size = next(read_frames(media)).size
    tracks, frame_indices = [], {stem: index for index, stem in enumerate(stems)}
    for files in filter(None, actors):
        boxes = {}
        for file in files:
            with problems.collect_errors():
                boxes[frame_indices[get_media_stem(file.stem)]] = _read_box(file) / (size * 2)
        indices = np.array(sorted(boxes), int)
        track = Track(label, indices, np.reshape([boxes[index] for index in indices], (-1, 4)))
        # The labels state no size, so a downscaled video is detected by boxes that overflow it.
        if (track.boxes > 1.1).any(1).sum() > len(indices) / 2:
            raise CapsightError(f"{media}: most of its boxes overflow it; was it resized?")
        for cause in find_track_problems(track, len(stems)):
            problems.add_warning(f"{files[0].parent}: {cause}")
        tracks.append(track)
    source = stems[0].rpartition("_")[0] or name
    return VideoEntry(
        name, source, len(stems), tuple(tracks), int(video_directory.name) <= test_count
    ), media


def _read_box(file: Path) -> np.ndarray:
    with translate_parse_errors(file, "a line `x y width height`"):
        x, y, width, height = map(float, read_text(file).split()[:4])
        if not np.isfinite([x, y, width, height]).all():
            raise ValueError("a value is not finite")
    return np.array([x, y, x + width, y + height])


def _load_sample(item: tuple[VideoEntry, Path]) -> ActionSample:
    video, path = item
    return ActionSample(video.name, video.tracks, VideoReader(path, video.length, _FPS))
