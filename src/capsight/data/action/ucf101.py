"""UCF101-24, with the corrected boxes of Singh et al. 2017 in any of their three forms."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from capsight.data.action.published import (
    VideoEntry,
    check_fold,
    match_videos,
    read_act,
    split_videos,
)
from capsight.data.action.video_reader import VideoReader
from capsight.data.files import resolve_child
from capsight.data.matlab import read_matlab
from capsight.data.pickles import read_pickle
from capsight.data.problems import Problems, translate_parse_errors
from capsight.data.samples import ActionData, ActionSample, Track
from capsight.data.splits import select_held_out

_LABEL_FILES = "pyannot.pkl", "trainAnnot.mat", "testAnnot.mat", "UCF101v2-GT.pkl"
_SIZE = 320, 240
_LAST_TEST_GROUP = 7
_CREDIT = "UCF101-24 (Soomro et al. 2012), with the boxes of Singh et al. 2017"


def is_ucf101(directory: Path) -> bool:
    return any(resolve_child(directory, name).is_file() for name in _LABEL_FILES)


def read_ucf101(directory: Path, validation: float, fold: int, problems: Problems) -> ActionData:
    """Validation holds out whole groups, because a group's clips are cut from one video."""
    matches = match_videos(_read_labels(directory, fold), directory, problems)
    classes = tuple(sorted({track.label for video, _ in matches for track in video.tracks}))
    validation_sources: set[str] = set()
    for label in classes:
        training = (
            v.source for v, _ in matches if not v.is_test and v.name.startswith(f"{label}/")
        )
        validation_sources |= select_held_out(training, validation)
    return ActionData(
        "UCF101-24", _CREDIT, classes, split_videos(matches, validation_sources, _load_sample)
    )


def _load_sample(item: tuple[VideoEntry, Path]) -> ActionSample:
    video, path = item
    # Timestamps show no gap at the very end of a file, hence the padding.
    reader = VideoReader(path, video.length, fill_gaps=True, max_padding=2)
    return ActionSample(video.name, video.tracks, reader)


def _get_group(name: str) -> str:
    return name.rsplit("_", 1)[0]


def _read_labels(directory: Path, fold: int) -> list[VideoEntry]:
    pickle_path, training, test, act = (resolve_child(directory, name) for name in _LABEL_FILES)
    check_fold(directory, fold, 1)
    videos = []
    if pickle_path.is_file():
        with translate_parse_errors(pickle_path, "UCF101-24's labels"):
            for name, video in read_pickle(pickle_path).items():
                videos.append(
                    _create_entry(name, video["numf"], video["annotations"], first_frame=0)
                )
    elif training.is_file() or test.is_file():
        for path in filter(Path.is_file, [training, test]):
            with translate_parse_errors(path, "UCF101-24's labels"):
                for video in _convert_to_list(read_matlab(path, "annot")):
                    tubes = _convert_to_list(video["tubes"])
                    videos.append(
                        _create_entry(video["name"], video["num_imgs"], tubes, first_frame=1)
                    )
    else:
        videos = read_act(act, fold, _get_group)[1]
    return sorted(videos, key=lambda video: video.name)


def _convert_to_list(structs: Any) -> list:
    """Return a list; MATLAB does not distinguish a struct from an array of one."""
    return [structs] if isinstance(structs, dict) else list(structs)


def _create_entry(name: str, length: int, tubes: list[dict], first_frame: int) -> VideoEntry:
    tracks = []
    for tube in tubes:
        boxes = np.array(tube["boxes"], float).reshape(-1, 4)  # in uint8, x + width would wrap
        corners = boxes[:, :2] - 1
        indices = int(tube["sf"]) - first_frame + np.arange(len(boxes))
        fractions = np.hstack([corners, corners + boxes[:, 2:]]) / (_SIZE * 2)
        tracks.append(Track(name.split("/")[0], indices, fractions))
    group = int(re.findall(r"_g(\d+)_c\d+$", name)[0])
    return VideoEntry(name, _get_group(name), int(length), tuple(tracks), group <= _LAST_TEST_GROUP)
