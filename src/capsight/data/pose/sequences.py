"""Multi-camera recordings: long pose sequences, stored as a few arrays each."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from PIL.Image import Image

from capsight.data.files import find_files
from capsight.data.samples import PoseSample, Samples
from capsight.formats.labels import compute_label_scale
from capsight.media.images import read_image
from capsight.media.sources import IMAGE_SUFFIXES
from capsight.structures.crop import Size, compute_joint_box

_NUMBERED = re.compile(r"(.*\D|)(\d{1,12})(\.\w+)")


@dataclass(frozen=True)
class NumberedImages:
    """Reads frames by a file name pattern, so that no list of paths is stored."""

    directory: Path
    prefix: str
    digit_count: int
    suffix: str

    def __call__(self, number: int) -> Image:
        return read_image(
            self.directory / f"{self.prefix}{number:0{self.digit_count}}{self.suffix}"
        )


def index_numbered_images(directory: Path) -> tuple[NumberedImages, np.ndarray]:
    """Return a reader of the numbered images in `directory`, and their sorted numbers."""
    names = (path.name for path in find_files(directory, *IMAGE_SUFFIXES, depth=0))
    parts = [match.groups() for name in names if (match := re.fullmatch(_NUMBERED, name))]
    prefix, _, suffix = parts[0] if parts else ("", "", "")
    numbers = [number for start, number, end in parts if (start, end) == (prefix, suffix)]
    images = NumberedImages(directory, prefix, min(map(len, numbers), default=0), suffix)
    return images, np.array(sorted(map(int, numbers)), int)


@dataclass(frozen=True)
class Recording:
    """One camera's recording of one performance."""

    path: Path  # a video or a directory of frames
    read_frame: Callable[[int], Image]
    size: Size  # of the images that were labelled
    frames: np.ndarray  # [N], for `read_frame`; a frame repeats for each person in it
    joints_2d: np.ndarray  # [N, 17, 2]
    joints_3d: np.ndarray  # [N, 17, 3], mm in the camera's frame
    activity: str
    camera: str


def create_recording_samples(recordings: list[Recording]) -> Samples[PoseSample]:
    starts = np.cumsum([0, *(len(recording.frames) for recording in recordings)])
    activities = Counter[str]()
    for recording in recordings:
        activities[recording.activity] += len(recording.frames)
    are_videos = not any(
        isinstance(recording.read_frame, NumberedImages) for recording in recordings
    )
    last_indices = (np.unique(starts)[1:] - 1).tolist()  # the last sample of each recording
    probes = last_indices if are_videos else None
    load, get_camera = (
        partial(_load_sample, recordings, starts),
        partial(_get_camera, recordings, starts),
    )
    return Samples(int(starts[-1]), load, dict(activities), probes, get_camera)


def _find_recording(starts: np.ndarray, index: int) -> int:
    return int(np.searchsorted(starts, index, side="right")) - 1


def _get_camera(recordings: list[Recording], starts: np.ndarray, index: int) -> str:
    return recordings[_find_recording(starts, index)].camera


def _load_sample(recordings: list[Recording], starts: np.ndarray, index: int) -> PoseSample:
    position = _find_recording(starts, index)
    recording, row = recordings[position], index - starts[position]
    image = recording.read_frame(int(recording.frames[row]))
    joints = recording.joints_2d[row] * compute_label_scale(
        recording.size, image.size, f"{recording.path}: its label"
    )
    joints_3d = (recording.joints_3d[row] - recording.joints_3d[row, 0]).astype(float)
    box = compute_joint_box(joints, image.size)
    return PoseSample(image, joints, joints_3d, box, None, recording.activity, recording.camera)
