"""Code shared by the published action sets: video entries, official splits, ACT pickles."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from capsight.data.action.tracks import find_track_problems
from capsight.data.files import find_videos, get_media_stem
from capsight.data.pickles import read_pickle
from capsight.data.problems import Problems, translate_parse_errors
from capsight.data.samples import ActionSample, Samples, Split, Track, create_samples
from capsight.errors import CapsightError
from capsight.formats.labels import casefold_name


class VideoEntry(NamedTuple):
    """A video as its labels describe it."""

    name: str
    source: str  # the same for clips that were cut from one video
    length: int
    tracks: tuple[Track, ...]
    is_test: bool


def read_act(
    path: Path, fold: int, get_source: Callable[[str], str]
) -> tuple[tuple[str, ...], list[VideoEntry]]:
    """Return the classes and videos in a pickle of Kalogeiton et al. 2017."""
    content = read_pickle(path)
    with translate_parse_errors(path, "an ACT pickle of tubes"):
        classes = tuple(content["labels"])
        check_fold(path, fold, len(content["train_videos"]))
        names = [*content["train_videos"][fold - 1], *content["test_videos"][fold - 1], *classes]
        if not all(isinstance(name, str) for name in names):
            raise TypeError("its labels and video names are not all strings")
        videos = []
        for key in "train_videos", "test_videos":
            for name in content[key][fold - 1]:
                length, (height, width) = int(content["nframes"][name]), content["resolution"][name]
                tracks = tuple(
                    _convert_act_tube(classes[label], tube[tube[:, 0] <= length], width, height)
                    for label, tubes in content["gttubes"][name].items()
                    for tube in tubes
                )
                videos.append(
                    VideoEntry(name, get_source(name), length, tracks, key == "test_videos")
                )
    return classes, videos


def _convert_act_tube(label: str, tube: np.ndarray, width: int, height: int) -> Track:
    if tube.shape[1] < 5 or not np.isfinite(tube).all() or min(width, height) < 1:
        raise ValueError(f"a tube of {label} is not finite rows of 5, or its resolution is empty")
    boxes = tube[:, 1:5] + (0, 0, 1, 1)  # the file's corners are inclusive
    return Track(label, tube[:, 0].astype(int) - 1, boxes / ((width, height) * 2))


def check_fold(path: Path, fold: int, fold_count: int) -> None:
    if not 1 <= fold <= fold_count:
        raise CapsightError(f"{path}: there is no split {fold}; the set has {fold_count}")


def match_videos(
    entries: list[VideoEntry], directory: Path, problems: Problems
) -> list[tuple[VideoEntry, Path]]:
    """Return the entries found in `directory`, each with its video file or frame directory."""
    paths = {}
    for path in find_videos(directory):
        # The ACT releases keep optical flow in the same layout as the frames.
        if not casefold_name(path.relative_to(directory).parts[0]).startswith(("flow", "brox")):
            stem = get_media_stem(path.name)
            paths[stem] = paths[f"{casefold_name(path.parent.name)}/{stem}"] = path
    missing_names = [video.name for video in entries if casefold_name(video.name) not in paths]
    problems.add_missing(directory, "videos", missing_names, len(entries))
    matches = [
        (video, paths[casefold_name(video.name)])
        for video in entries
        if casefold_name(video.name) in paths
    ]
    for video, path in matches:
        for track in video.tracks:
            # Published metrics include these label errors, so they are only warnings.
            for cause in find_track_problems(track, video.length):
                problems.add_warning(f"{path}: {track.label}: {cause}")
    return matches


def split_videos(
    matches: list[tuple[VideoEntry, Path]],
    validation_sources: set[str],
    load: Callable[[Any], ActionSample],
) -> dict[Split, Samples[ActionSample]]:
    """Split `matches` into the official test set, `validation_sources`, and the rest."""
    items: dict[Split, list[tuple[VideoEntry, Path]]] = {"train": [], "validation": [], "test": []}
    for video, path in matches:
        split: Split = "validation" if video.source in validation_sources else "train"
        items["test" if video.is_test else split].append((video, path))
    return {split: create_samples(videos, load) for split, videos in items.items()}
