"""CMU Panoptic's HD cameras, with its 19 triangulated joints mapped to the body's 17."""

import re
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np
from PIL.Image import Image

from capsight.data.files import find_files, find_videos, get_media_stem, resolve_child
from capsight.data.pose.sequences import Recording, create_recording_samples, index_numbered_images
from capsight.data.problems import Problems, translate_parse_errors
from capsight.data.samples import PoseData, Split
from capsight.data.seeking import read_frame_at
from capsight.data.splits import select_held_out
from capsight.formats.labels import casefold_name, read_json
from capsight.structures.skeleton import BODY, build_body_joints

_POSE_DIRECTORY = "hdPose3d_stage1_coco19"
_LIMBS = "shoulder", "elbow", "wrist", "hip", "knee", "ankle"
_JOINT_INDICES = {f"left_{name}": 3 + index for index, name in enumerate(_LIMBS)}
_JOINT_INDICES |= {f"right_{name}": 9 + index for index, name in enumerate(_LIMBS)}
_CALIBRATION_KEYS = "resolution", "K", "distCoef", "R", "t"
_EAR_INDICES = [16, 18]
_MIN_CONFIDENCE = 0.1
_STRIDE = 10  # at 30 frames a second
_TEST_SEQUENCES = "160422_haggling1", "160906_band4", "160906_ian5", "160906_pizza1"
_CREDIT = "CMU Panoptic (Joo et al. 2015), for non-commercial use"


def is_panoptic(directory: Path) -> bool:
    return bool(_find_sequences(directory))


def read_panoptic(directory: Path, validation: float, problems: Problems) -> PoseData:
    """Read one sequence, or a directory of several. Validation holds out whole sequences."""
    sequences, sequence_recordings = _find_sequences(directory), {}
    missing_names = []
    for name, sequence in sequences.items():
        if media := _find_media(sequence):
            with problems.collect_errors():
                sequence_recordings[name] = list(_read_sequence(name, sequence, media, problems))
        else:
            missing_names.append(f"{sequence.name}/hdImgs or hdVideos")
    problems.add_missing(directory, "sequences", missing_names, len(sequences))
    validation_names = select_held_out(sequence_recordings.keys() - _TEST_SEQUENCES, validation)
    recordings: dict[Split, list[Recording]] = {"train": [], "validation": [], "test": []}
    for name, items in sequence_recordings.items():
        split: Split = "validation" if name in validation_names else "train"
        recordings["test" if name in _TEST_SEQUENCES else split] += items
    splits = {split: create_recording_samples(items) for split, items in recordings.items()}
    return PoseData("Panoptic", _CREDIT, BODY, splits)


def _find_sequences(directory: Path) -> dict[str, Path]:
    """Return the sequence directories, keyed by the name in their calibration file."""
    return {
        casefold_name(file.stem).removeprefix("calibration_"): file.parent
        for file in find_files(directory, ".json", depth=1)
        if casefold_name(file.name).startswith("calibration_")
        and resolve_child(file.parent, _POSE_DIRECTORY).is_dir()
    }


def _find_media(sequence: Path) -> dict[str, Path]:
    """Map each camera to its frame directory, or else to its video."""
    parents = (resolve_child(sequence, name) for name in ("hdVideos", "hdImgs"))
    paths = [path for parent in parents for path in find_videos(parent)]
    return {get_media_stem(path.name).removeprefix("hd_"): path for path in paths}


def _read_sequence(
    name: str, sequence: Path, media: dict[str, Path], problems: Problems
) -> Iterator[Recording]:
    files = {
        int(number[1]): file
        for file in find_files(resolve_child(sequence, _POSE_DIRECTORY), ".json", depth=1)
        if (number := re.fullmatch(r"body3dscene_(\d{1,12})", casefold_name(file.stem)))
    }
    read_bodies = cache(lambda frame: _read_bodies(files[frame], problems))
    calibration = resolve_child(sequence, f"calibration_{name}.json")
    with translate_parse_errors(calibration, "Panoptic's calibration"):
        cameras = {camera["name"]: camera for camera in read_json(calibration)["cameras"]}
        for camera, path in media.items():
            frames = np.array(sorted(files), int)
            read_frame: Callable[[int], Image] = partial(read_frame_at, path, 0)
            if path.is_dir():
                read_frame, numbers = index_numbered_images(path)
                frames = np.intersect1d(frames, numbers)
            frames = frames[np.unique(frames // _STRIDE, return_index=True)[1]]
            world = np.reshape(
                [body for frame in frames for body in read_bodies(frame)], (-1, 17, 3)
            )
            frames = np.repeat(frames, [len(read_bodies(frame)) for frame in frames])
            parameters = {key: np.array(cameras[camera][key], float) for key in _CALIBRATION_KEYS}
            if not all(np.isfinite(values).all() for values in parameters.values()):
                raise ValueError(f"camera {camera} has a value that is not a number")
            joints_2d, joints_3d, is_visible = _project_joints(world, parameters)
            width, height = map(int, parameters["resolution"])
            activity = re.sub(r"^\d+_|\d+$", "", name)
            poses = frames[is_visible], joints_2d[is_visible], joints_3d[is_visible]
            yield Recording(path, read_frame, (width, height), *poses, activity, camera)


def _read_bodies(file: Path, problems: Problems) -> list[np.ndarray]:
    """Return BODY's joints [17, 3] in cm, for each person with all limb joints and ears."""
    bodies = []
    with problems.collect_errors(), translate_parse_errors(file, "a Panoptic frame"):
        for body in read_json(file)["bodies"]:
            joints = np.array(body["joints19"], float).reshape(19, 4)
            if (joints[[*_JOINT_INDICES.values(), *_EAR_INDICES], 3] > _MIN_CONFIDENCE).all():
                named_joints = {name: joints[index, :3] for name, index in _JOINT_INDICES.items()}
                # Panoptic's own "neck" is the shoulder midpoint, and it has no head top. Both are
                # estimated on the line from there through the ears, in adult proportions.
                base = (named_joints["left_shoulder"] + named_joints["right_shoulder"]) / 2
                up = joints[_EAR_INDICES, :3].mean(0) - base
                named_joints |= {"neck": base + 0.4 * up, "head": base + 1.7 * up}
                bodies.append(build_body_joints(named_joints))
    return bodies


def _project_joints(world: np.ndarray, camera: dict[str, np.ndarray]) -> tuple[np.ndarray, ...]:
    """Return pixels [N, 17, 2], camera coordinates in mm [N, 17, 3], and visibility [N]."""
    joints_3d = world @ camera["R"].T + camera["t"].ravel()
    x, y = np.moveaxis(joints_3d[..., :2] / joints_3d[..., 2:].clip(1e-3), -1, 0)
    k1, k2, p1, p2, k3 = camera["distCoef"]
    r2 = x * x + y * y
    radial = 1 + r2 * (k1 + r2 * (k2 + r2 * k3))
    distorted_x = x * radial + 2 * p1 * x * y + p2 * (r2 + 2 * x * x)
    distorted_y = y * radial + 2 * p2 * x * y + p1 * (r2 + 2 * y * y)
    rays = np.stack([distorted_x, distorted_y, np.ones_like(x)], -1)
    joints_2d = (rays @ camera["K"].T)[..., :2] + 0.5  # OpenCV centers pixels on 0
    inside = ((joints_2d >= 0) & (joints_2d < camera["resolution"])).all(-1)
    # Far from the axis, the distortion polynomial maps points back into the image.
    is_visible = (r2 < 1).all(1) & (joints_3d[..., 2] > 0).all(1) & (inside.mean(1) > 0.5)
    joints_2d[~is_visible] = 0
    return joints_2d.astype(np.float32), (10 * joints_3d).astype(np.float32), is_visible
