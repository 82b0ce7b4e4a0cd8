"""Human3.6M under protocol 1, as it is released and as mmpose prepares it."""

import re
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from capsight import limits
from capsight.data.files import find_files, find_videos, get_media_stem, resolve_child
from capsight.data.pose.sequences import Recording, create_recording_samples, index_numbered_images
from capsight.data.problems import Problems, translate_parse_errors
from capsight.data.samples import PoseData, Split
from capsight.data.seeking import read_frame_at
from capsight.data.splits import select_held_out
from capsight.data.zips import check_member
from capsight.errors import CapsightError
from capsight.extras import require_extra
from capsight.formats.labels import casefold_name
from capsight.structures.skeleton import BODY, build_body_joints

_TRAINING_SUBJECTS, _TEST_SUBJECTS = ("S1", "S5", "S6", "S7", "S8"), ("S9", "S11")
_STRIDES: dict[Split, int] = {"train": 5, "validation": 64, "test": 64}  # at 50 fps
_STANDARD_JOINTS = [0, 1, 2, 3, 6, 7, 8, 12, 13, 14, 15, 17, 18, 19, 25, 26, 27]
_HEIGHTS = {"54138969": 1002, "55011271": 1000, "58860488": 1000, "60457274": 1002}
_CORRUPT_RECORDING = "S11", "directions.54138969"
_MAX_ARRAY_BYTES = 2 * 2**30  # the joints at 50 fps need 0.8 GiB
_ACTIVITIES = {
    name.lower(): name
    for name in (
        *("Directions", "Discussion", "Eating", "Greeting", "Phoning", "Photo", "Posing"),
        *("Purchases", "Sitting", "SittingDown", "Smoking", "Waiting", "WalkDog", "Walking"),
        "WalkTogether",
    )
} | {"takingphoto": "Photo", "walkingdog": "WalkDog", "walkingtogether": "WalkTogether"}

_Recordings = Iterator[tuple[Split, Recording | str]]  # a string names a missing recording


def is_human36m(directory: Path) -> bool:
    return bool(_find_mmpose_files(directory) or _find_released_subjects(directory))


def read_human36m(directory: Path, validation: float, problems: Problems) -> PoseData:
    """Validation holds out whole training subjects."""
    mmpose_files = _find_mmpose_files(directory)
    image_subjects = [
        name for name in _TRAINING_SUBJECTS if resolve_child(directory, "images", name).is_dir()
    ]
    subjects = image_subjects if mmpose_files else _find_released_subjects(directory)
    validation_subjects = select_held_out(set(subjects) - set(_TEST_SUBJECTS), validation)
    subject_splits: dict[str, Split] = dict.fromkeys(_TEST_SUBJECTS, "test")
    subject_splits |= {
        name: "validation" if name in validation_subjects else "train"
        for name in _TRAINING_SUBJECTS
    }
    recordings: dict[Split, list[Recording]] = {split: [] for split in _STRIDES}
    missing_names = []
    read_recordings = _read_mmpose if mmpose_files else _read_released
    for split, recording in read_recordings(directory, subject_splits, problems):
        if isinstance(recording, str):
            missing_names.append(recording)
        else:
            recordings[split].append(recording)
    total_count = len(missing_names) + sum(map(len, recordings.values()))
    problems.add_missing(directory, "recordings", missing_names, total_count)
    splits = {split: create_recording_samples(items) for split, items in recordings.items()}
    return PoseData("Human3.6M", "Human3.6M (Ionescu et al. 2014)", BODY, splits)


def _find_released_subjects(directory: Path) -> list[str]:
    return [
        name
        for name in _TRAINING_SUBJECTS + _TEST_SUBJECTS
        if resolve_child(directory, name, "MyPoseFeatures").is_dir()
    ]


def _read_released(
    directory: Path, subject_splits: dict[str, Split], problems: Problems
) -> _Recordings:
    for subject in _find_released_subjects(directory):
        split = subject_splits[subject]
        features = resolve_child(directory, subject, "MyPoseFeatures")
        videos = {
            get_media_stem(p.name): p
            for p in find_videos(resolve_child(directory, subject, "Videos"))
        }
        files = list(find_files(resolve_child(features, "D3_Positions_mono"), ".cdf", depth=0))
        if not files:
            problems.add_error(f"{features}: it has no .cdf files in D3_Positions_mono")
        for file in files:
            name = casefold_name(file.stem)
            if name.startswith("_all") or (subject, name) == _CORRUPT_RECORDING:
                continue
            if name not in videos:
                yield split, f"{subject}/Videos/{file.stem}.mp4"
                continue
            with problems.collect_errors():
                joints_2d = _read_cdf(resolve_child(features, "D2_Positions", file.name), 2)
                joints_3d = _read_cdf(file, 3)
                if len(joints_2d) != len(joints_3d):
                    raise CapsightError(
                        f"{file}: {len(joints_3d)} frames in 3D, but {len(joints_2d)} in 2D"
                    )
                rows = np.arange(0, len(joints_2d), _STRIDES[split])
                joints = joints_2d[rows], joints_3d[rows]
                yield split, _create_recording(videos[name], name, rows, *joints, problems)


def _read_cdf(path: Path, axis_count: int) -> np.ndarray:
    """Return the 17 standard joints: [frames, 17, axis_count]."""
    require_extra("h36m", "reading Human3.6M's own files")
    import cdflib

    if not path.is_file():
        raise CapsightError(f"{path}: no such file")
    limits.check_file_size(path)
    try:
        poses = np.asarray(cdflib.CDF(path).varget("Pose"), np.float32)
        return poses.reshape(poses.shape[-2], 32, axis_count)[:, _STANDARD_JOINTS]
    except Exception as error:  # cdflib raises many exception types on corrupt files
        raise CapsightError(f"{path}: not a CDF file with 32 joints in `Pose`") from error


def _find_mmpose_files(directory: Path) -> list[Path]:
    for rate in "fps10", "fps50":
        label_directory = resolve_child(directory, "annotation_body3d", rate)
        if files := list(find_files(label_directory, "h36m_train.npz", "h36m_test.npz", depth=0)):
            return files
    return []


def _read_mmpose(
    directory: Path, subject_splits: dict[str, Split], problems: Problems
) -> _Recordings:
    for file in _find_mmpose_files(directory):
        spacing = 5 if casefold_name(file.parent.name) == "fps10" else 1
        with problems.collect_errors(), translate_parse_errors(file, "mmpose's Human3.6M labels"):
            names, joints_2d, joints_3d = _read_npz(file)
            parents = [name.replace("\\", "/").rpartition("/")[0] for name in names]
            starts = [
                row for row, parent in enumerate(parents) if not row or parent != parents[row - 1]
            ]
            for start, end in zip(starts, [*starts[1:], len(names)], strict=True):
                subject, name = parents[start].split("/")[-2:]
                split = subject_splits[subject]
                path = resolve_child(directory, "images", subject, name)
                if not path.is_dir():
                    yield split, f"images/{parents[start]}"
                    continue
                rows = np.arange(start, end, round(_STRIDES[split] / spacing))
                frames = np.array(
                    [int(names[row].rpartition("_")[2].split(".")[0]) for row in rows]
                )
                name = casefold_name(name.partition("_")[2])
                joints = joints_2d[rows], joints_3d[rows]
                with problems.collect_errors():
                    yield split, _create_recording(path, name, frames - 1, *joints, problems)


def _read_npz(path: Path) -> tuple[list[str], np.ndarray, np.ndarray]:
    try:
        with zipfile.ZipFile(path) as archive:
            for member in archive.infolist():
                check_member(path, member, _MAX_ARRAY_BYTES)
        with np.load(path, allow_pickle=False) as arrays:
            names = arrays["imgname"].astype(str).tolist()
            joints_2d = arrays["part"].reshape(len(names), 17, 3)[..., :2].astype(np.float32)
            meters = arrays["S"].reshape(len(names), 17, 4)[..., :3].astype(np.float32)
    except (zipfile.BadZipFile, EOFError, MemoryError) as error:
        raise CapsightError(f"{path}: not a NumPy archive: {error}") from error
    return names, joints_2d, 1000 * meters


def _create_recording(
    path: Path,
    name: str,
    frames: np.ndarray,
    joints_2d: np.ndarray,
    joints_3d: np.ndarray,
    problems: Problems,
) -> Recording:
    """Create a recording. `name` is like `directions 1.54138969`; `frames` start at 0."""
    activity, camera = re.split(r"[ _.]", name)[0], name.rpartition(".")[2]
    if activity not in _ACTIVITIES or camera not in _HEIGHTS:
        raise CapsightError(f"{path}: its name gives none of Human3.6M's activities and cameras")
    if not (np.isfinite(joints_2d).all() and np.isfinite(joints_3d).all()):
        raise CapsightError(f"{path}: its labels hold values that are not finite")
    joints_2d, joints_3d = _convert_to_body(joints_2d), _convert_to_body(joints_3d)
    size, metadata = (1000, _HEIGHTS[camera]), (_ACTIVITIES[activity], camera)
    if path.is_file():
        read_frame = partial(read_frame_at, path, int(frames.max(initial=-1)) + 1)
        return Recording(path, read_frame, size, frames, joints_2d, joints_3d, *metadata)
    images, numbers = index_numbered_images(path)
    frames = frames + (0 not in numbers)  # mmpose and FFmpeg number images from 1
    is_present = np.isin(frames, numbers)
    problems.add_missing(
        path, "frames", [f"frame {frame}" for frame in frames[~is_present]], len(frames)
    )
    joints = joints_2d[is_present], joints_3d[is_present]
    return Recording(path, images, size, frames[is_present], *joints, *metadata)


def _convert_to_body(joints: np.ndarray) -> np.ndarray:
    """Map the 17 standard joints [N, 17, D] to BODY's definitions.

    The limbs and the head top agree. Joint 8, often called thorax, is Human3.6M's `Neck`, above
    the shoulders; joint 9 is its `Head`, which BODY lacks. The trunk joints become midpoints.
    """
    named_joints = dict(zip(BODY.joints, joints.swapaxes(0, 1), strict=True))
    return build_body_joints(named_joints | {"neck": joints[:, 8]}).swapaxes(0, 1)
