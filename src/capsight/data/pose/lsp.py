"""The Leeds Sports Pose images, original and extended."""

from pathlib import Path

import numpy as np

from capsight.data.files import resolve_child
from capsight.data.matlab import read_matlab
from capsight.data.problems import Problems
from capsight.data.samples import PoseData, PoseSample, Split, create_samples
from capsight.data.splits import select_held_out
from capsight.errors import CapsightError
from capsight.media.images import read_image
from capsight.media.sources import IMAGE_SUFFIXES, list_files
from capsight.structures.skeleton import BODY, build_body_joints

JOINTS = (
    *("right_ankle", "right_knee", "right_hip", "left_hip", "left_knee", "left_ankle"),
    *("right_wrist", "right_elbow", "right_shoulder", "left_shoulder", "left_elbow", "left_wrist"),
    *("neck", "head"),
)
_LAST_TRAINING_IMAGE = 1000


def is_lsp(directory: Path) -> bool:
    return resolve_child(directory, "joints.mat").is_file()


def read_lsp(directory: Path, validation: float, problems: Problems) -> PoseData:
    """The extended set is all for training; its labels are too noisy to validate on."""
    labels, extended = _read_labels(resolve_child(directory, "joints.mat"))
    image_directory = resolve_child(directory, "images")
    image_paths = list_files(
        image_directory if image_directory.is_dir() else directory, IMAGE_SUFFIXES
    )
    paths = {path.stem.lower(): path for path in image_paths}
    stems = [f"im{number:0{5 if extended else 4}}" for number in range(1, len(labels) + 1)]
    problems.add_missing(
        directory, "images", [stem for stem in stems if stem not in paths], len(stems)
    )
    validation_stems = (
        set() if extended else select_held_out(stems[:_LAST_TRAINING_IMAGE], validation)
    )
    items: dict[Split, list[tuple[Path, np.ndarray]]] = {"train": [], "validation": [], "test": []}
    for number, (stem, joints) in enumerate(zip(stems, labels, strict=True), start=1):
        is_test = not extended and number > _LAST_TRAINING_IMAGE
        if stem in paths:
            split: Split = (
                "test" if is_test else "validation" if stem in validation_stems else "train"
            )
            items[split].append((paths[stem], joints))
    name, year = ("LSP-extended", 2011) if extended else ("LSP", 2010)
    splits = {
        split: create_samples(split_items, _load_sample) for split, split_items in items.items()
    }
    return PoseData(name, f"{name} (Johnson and Everingham {year})", BODY, splits)


def _read_labels(path: Path) -> tuple[np.ndarray, bool]:
    """Return joints [N, 14, 3] as (x, y, occluded), and whether this is the extended set."""
    table = np.asarray(read_matlab(path, "joints"))
    if table.ndim != 3 or table.shape[:2] not in [(3, 14), (14, 3)]:
        raise CapsightError(f"{path}: `joints` is {table.shape}, not (3, 14, N) or (14, 3, N)")
    if table.dtype.kind not in "uif" or np.isinf(table).any():
        raise CapsightError(f"{path}: `joints` has dtype {table.dtype}, expected finite numbers")
    extended = table.shape[0] == 14
    rows = table.transpose(2, 0, 1) if extended else table.T
    joints = rows[..., :2] - 0.5  # MATLAB puts the first pixel's center at 1
    hidden = rows[..., 2] == (0 if extended else 1)
    if extended:  # its occluded joints have arbitrary coordinates
        joints[hidden] = np.nan
    return np.dstack([joints, hidden]), extended


def _load_sample(item: tuple[Path, np.ndarray]) -> PoseSample:
    path, joints = item
    image = read_image(path)
    # The labels state no size, so a downscaled image is detected by joints far outside it.
    if (joints[:, :2] > 1.1 * np.array(image.size)).any(1).mean() > 0.5:
        raise CapsightError(f"{path}: most of its joints lie outside it; was it resized?")
    body = build_body_joints(dict(zip(JOINTS, joints, strict=True)))
    # A midpoint's flag is the mean of its parents', so it is 1 only if they are all hidden.
    return PoseSample(image, body[:, :2], hidden=body[:, 2] == 1)
