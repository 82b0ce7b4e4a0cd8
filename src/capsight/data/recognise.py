"""Format detection: from the value of `--data` to a data set."""

import os
from numbers import Integral, Real
from pathlib import Path

from capsight.data.action.cvat import find_cvat_files, read_cvat
from capsight.data.action.jhmdb import is_jhmdb, read_jhmdb
from capsight.data.action.motions import create_motion_data
from capsight.data.action.ucf101 import is_ucf101, read_ucf101
from capsight.data.action.ucf_sports import is_ucf_sports, read_ucf_sports
from capsight.data.pose.avatars import CAPTURE_SETUPS, create_avatar_data
from capsight.data.pose.coco import find_coco_files, read_coco
from capsight.data.pose.human36m import is_human36m, read_human36m
from capsight.data.pose.lsp import is_lsp, read_lsp
from capsight.data.pose.mocap import is_mocap, read_mocap
from capsight.data.pose.panoptic import is_panoptic, read_panoptic
from capsight.data.problems import Problems
from capsight.data.samples import VALIDATION_SHARE, ActionData, PoseData
from capsight.errors import CapsightError, create_unknown_name_error
from capsight.media.sources import IMAGE_SUFFIXES, list_files


class UnknownLayoutError(CapsightError):
    """The path holds no pose or action labels."""


def list_backgrounds(backgrounds: Path | None) -> list[Path]:
    """Return the images in the directory `backgrounds`, or none if it is None."""
    if not backgrounds:
        return []
    if not Path(backgrounds).is_dir():
        raise CapsightError(f"{backgrounds}: no such directory")
    if not (background_paths := list_files(Path(backgrounds), IMAGE_SUFFIXES)):
        raise CapsightError(f"{backgrounds}: the directory has no images")
    return background_paths


def open_data(
    source: str | Path,
    validation: float = VALIDATION_SHARE,
    fold: int = 1,
    backgrounds: Path | None = None,
) -> PoseData | ActionData:
    """Open a data directory or label file, or a generated set such as `synthetic:motion`.

    `validation` is the share of a real training set to hold out, `fold` selects among official
    splits, and `backgrounds` is a directory of images without people, for rendered avatars.
    Raises CapsightError for data that would give wrong results.
    """
    problems = Problems()
    data = read_data(source, problems, validation, fold, backgrounds)
    problems.raise_errors()
    return data


def read_data(
    source: str | Path,
    problems: Problems,
    validation: float = VALIDATION_SHARE,
    fold: int = 1,
    backgrounds: Path | None = None,
) -> PoseData | ActionData:
    """Like `open_data`, but return the readable part and record the rest in `problems`."""
    _check_arguments(source, validation, fold)
    background_paths = list_backgrounds(backgrounds)
    if source == "synthetic:motion":
        return create_motion_data()
    if source in CAPTURE_SETUPS:
        return create_avatar_data(str(source), background_paths)
    if str(source).startswith("synthetic:"):
        raise create_unknown_name_error("data", str(source), ["synthetic:motion", *CAPTURE_SETUPS])
    path = Path(source)
    if not path.exists():
        raise CapsightError(f"{path}: no such directory or file")
    data = (
        _read_published_layout(path, problems, validation, fold, background_paths)
        if path.is_dir()
        else None
    )
    data = data or _read_custom_labels(path, problems, validation)
    if not any(data.splits.values()) and not problems.get_messages("error"):
        problems.add_error(f"{path}: it holds no sample of {data.name}")
    return data


def _check_arguments(source: object, validation: object, fold: object) -> None:
    if not isinstance(source, str | os.PathLike) or not str(source):
        raise CapsightError(f"source is {source!r}, expected a path or a `synthetic:` name")
    if not isinstance(validation, Real) or not 0 <= float(validation) <= 1:
        raise CapsightError(f"validation is {validation!r}, expected a share from 0 to 1")
    if not isinstance(fold, Integral):
        raise CapsightError(f"fold is {fold!r}, expected an integer")


def _read_published_layout(
    directory: Path, problems: Problems, validation: float, fold: int, background_paths: list[Path]
) -> PoseData | ActionData | None:
    if is_lsp(directory):
        return read_lsp(directory, validation, problems)
    if is_jhmdb(directory):
        return read_jhmdb(directory, validation, fold, problems)
    if is_ucf101(directory):
        return read_ucf101(directory, validation, fold, problems)
    if is_human36m(directory):
        return read_human36m(directory, validation, problems)
    if is_mocap(directory):
        return read_mocap(directory, background_paths)
    if is_panoptic(directory):
        return read_panoptic(directory, validation, problems)
    if is_ucf_sports(directory):
        return read_ucf_sports(directory, validation, fold, problems)
    return None


def _read_custom_labels(path: Path, problems: Problems, validation: float) -> PoseData | ActionData:
    """Read CVAT or COCO labels from a directory, or from one label file beside its media."""
    root = path if path.is_dir() else path.parent
    if path.is_file() and root.absolute().name.lower() in ("annotations", "labels"):
        root, path = root.absolute().parent, path.absolute()
    if files := find_cvat_files(path):
        return read_cvat(root, files, validation, problems)
    if (files := find_coco_files(path)) and (data := read_coco(root, files, validation, problems)):
        return data
    raise UnknownLayoutError(
        f"{path}: not a known layout; expected CVAT for video (.xml or .zip), COCO keypoints "
        "(.json, unzipped), UCF101-24, J-HMDB, UCF-Sports, Human3.6M, Panoptic, LSP or CMU mocap"
    )
