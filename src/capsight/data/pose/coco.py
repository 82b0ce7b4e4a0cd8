"""COCO keypoints, with any skeleton."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from capsight.data.files import MediaIndex, find_files, get_media_stem
from capsight.data.pose.coco_annotations import get_labelled_size, read_annotations
from capsight.data.pose.coco_samples import (
    ImageRecord,
    LabelFile,
    create_image_samples,
    create_pose_samples,
    find_common_size,
)
from capsight.data.pose.coco_skeleton import parse_skeleton
from capsight.data.pose.coco_splits import select_validation_images
from capsight.data.problems import Problems
from capsight.data.samples import PoseData, Split
from capsight.data.splits import infer_split, parse_split
from capsight.errors import CapsightError, format_validation_error
from capsight.formats.coco import CocoFile
from capsight.formats.labels import casefold_name, read_json, split_path
from capsight.media.sources import IMAGE_SUFFIXES
from capsight.structures.skeleton import Skeleton


def find_coco_files(path: Path) -> list[Path]:
    """Return the JSON files that may hold keypoints, without COCO's instances and captions."""
    files = find_files(path, ".json", depth=2) if path.is_dir() else [path]
    files = [file for file in files if file.suffix.lower() == ".json"]
    if any(casefold_name(file.name).startswith("person_keypoints") for file in files):
        return [file for file in files if not file.name.startswith(("instances_", "captions_"))]
    return files


def read_coco(
    root: Path, files: list[Path], validation_share: float, problems: Problems
) -> PoseData | None:
    """Read `files`, whose images are below `root`. Return None if none of them is COCO JSON."""
    index = MediaIndex(root, list(find_files(root, *IMAGE_SUFFIXES)))
    skeletons: dict[Path, Skeleton] = {}
    records: dict[Path, tuple[Split, ImageRecord]] = {}
    missing_names: list[str] = []
    files_without_keypoints = []
    for file in files:
        with problems.collect_errors():
            if not (coco := _read_file(file)):
                continue
            if not any(category.keypoints for category in coco.categories):
                files_without_keypoints.append(file)
                continue
            skeleton = _read_skeleton(coco, file, problems)
            first_file = next(iter(skeletons), file)
            if skeletons.get(first_file, skeleton).joints != skeleton.joints:
                raise CapsightError(f"{file}: its keypoints are not those of {first_file}")
            skeletons[file] = skeleton
            for split, record in _read_records(
                coco, skeleton, file, index, missing_names, problems
            ):
                _add_record(records, split, record, problems)
    if not skeletons:
        if files_without_keypoints:
            file = files_without_keypoints[0]
            raise CapsightError(f"{file}: none of its categories lists keypoints")
        problems.raise_errors()
        return None
    found_count = sum(bool(record.pose_rows) for _, record in records.values())
    problems.add_missing(root, "images", missing_names, len(missing_names) + found_count)
    splits = _assign_splits(list(records.values()), root, validation_share)
    name = root.resolve().name
    return PoseData(
        name,
        f"{name} (COCO keypoints)",
        next(iter(skeletons.values())),
        {split: create_pose_samples(items) for split, items in splits.items()},
        images={split: create_image_samples(items) for split, items in splits.items()},
    )


def _read_file(file: Path) -> CocoFile | None:
    content = read_json(file)
    if not isinstance(content, dict) or "annotations" not in content:
        return None
    try:
        return CocoFile.model_validate(content)
    except ValidationError as error:
        raise CapsightError(f"{file}: not COCO JSON: {format_validation_error(error)}") from error


def _read_skeleton(coco: CocoFile, file: Path, problems: Problems) -> Skeleton:
    first, *others = (parse_skeleton(c, file, problems) for c in coco.categories if c.keypoints)
    if any(other.joints != first.joints for other in others):
        raise CapsightError(f"{file}: its categories have different keypoints; a model has one set")
    return first


def _read_records(
    coco: CocoFile,
    skeleton: Skeleton,
    file: Path,
    index: MediaIndex,
    missing_names: list[str],
    problems: Problems,
) -> Iterator[tuple[Split, ImageRecord]]:
    """Yield each image that is found; append missing images with a pose to `missing_names`."""
    annotations = read_annotations(coco, len(skeleton.joints), file, problems)
    starts = np.searchsorted(annotations.image_indices, np.arange(len(coco.images) + 1)).tolist()
    has_pose = annotations.has_pose.tolist()
    words = map(parse_split, re.findall(r"[a-z]+", casefold_name(file.stem)))
    file_split = infer_split(file, index.root) or next(filter(None, words), None)
    names = [_split_file_name(image.file_name) for image in coco.images]
    stem_counts = Counter(stem for _, stem in names)
    found = []
    for position, (image, (directory, stem)) in enumerate(zip(coco.images, names, strict=True)):
        rows = range(starts[position], starts[position + 1])
        pose_rows = [row for row in rows if has_pose[row]]
        try:
            path = index.find_path(image.file_name, file, file_split)
        except CapsightError as error:
            if pose_rows:
                problems.add_error(str(error))
            continue
        # Where videos share frame names, the frame of another video is no match.
        if path and (stem_counts[stem] == 1 or directory in ("", casefold_name(path.parent.name))):
            video_id = None if image.video_id in (None, "") else str(image.video_id)
            found.append((path, get_labelled_size(image), rows, pose_rows, video_id))
        elif pose_rows:
            missing_names.append(image.file_name)
    common_size = find_common_size([(path, size) for path, size, *_ in found if size])
    label_file = LabelFile(file, annotations, common_size)
    for fields in found:
        record = ImageRecord(label_file, *fields)
        yield file_split or infer_split(record.path, index.root) or "train", record


def _split_file_name(file_name: str) -> tuple[str, str]:
    """Return the case-folded parent directory and stem."""
    directory, name = ("", "", *split_path(file_name))[-2:]
    return directory, get_media_stem(name)


def _add_record(
    records: dict[Path, tuple[Split, ImageRecord]],
    split: Split,
    record: ImageRecord,
    problems: Problems,
) -> None:
    """Keep one record for each image file. Some exports list every image in every subset."""
    _, previous = records.setdefault(record.path, (split, record))
    if previous is record:
        return
    if previous.pose_rows and record.pose_rows:
        problems.add_error(
            f"{record.path}: it is listed twice, in {previous.label_file.path} "
            f"and in {record.label_file.path}; keep one"
        )
    elif (len(record.pose_rows), len(record.rows)) > (len(previous.pose_rows), len(previous.rows)):
        records[record.path] = split, record


def _assign_splits(
    records: list[tuple[Split, ImageRecord]], root: Path, validation_share: float
) -> dict[Split, list[ImageRecord]]:
    splits: dict[Split, list[ImageRecord]] = {"train": [], "validation": [], "test": []}
    for split, record in records:
        splits[split].append(record)
    if not any(record.pose_rows for record in splits["validation"]):
        training = splits["train"]
        selected = select_validation_images(training, root, validation_share)
        splits["validation"] += [training[index] for index in sorted(selected)]
        splits["train"] = [record for index, record in enumerate(training) if index not in selected]
    return splits
