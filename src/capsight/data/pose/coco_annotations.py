"""The annotations of one COCO keypoints file, validated and stored as arrays."""

from array import array
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field, ValidationError

from capsight.data.problems import Problems
from capsight.errors import format_validation_error
from capsight.formats.coco import CocoAnnotation, CocoFile, CocoImage, FourNumbers

MAX_COORDINATE = 1e9  # keeps every product of coordinates finite


class _KeypointAnnotation(CocoAnnotation):
    keypoints: list[float | None] | None = None
    bbox: FourNumbers | tuple[()] | None = None
    # Exporters write null, strings and lists here; only a number is used.
    area: Annotated[float | object, Field(union_mode="left_to_right")] = None


class Annotations(NamedTuple):
    """N annotations, sorted by image, in the coordinates of the stated image size."""

    image_indices: np.ndarray  # [N], into the file's `images`
    joints: np.ndarray  # [N, J, 2]; NaN for an unlabelled joint
    hidden: np.ndarray  # [N, J] of bool
    boxes: np.ndarray  # [N, 4]; NaN without a `bbox`
    areas: np.ndarray  # [N]; NaN without an `area`
    is_crowd: np.ndarray  # [N] of bool
    has_pose: np.ndarray  # [N] of bool: no crowd, and at least one labelled joint


def read_annotations(
    coco: CocoFile, joint_count: int, path: Path, problems: Problems
) -> Annotations:
    """Return the valid annotations of the categories with keypoints; report the invalid ones.

    Consumes `coco.annotations`.
    """
    _check_images(coco, path, problems)
    indices, image_indices, areas, crowds = [], [], [], []
    keypoints, bboxes = array("d"), array("d")  # COCO has ten million keypoint values
    unlabelled = [0.0] * (3 * joint_count)
    for index, image_index, item in _parse_annotations(coco, joint_count, path, problems):
        indices.append(index)
        image_indices.append(image_index)
        numbers: list[Any] = unlabelled if item.iscrowd else item.keypoints or unlabelled
        try:
            keypoints.fromlist(numbers)
        except TypeError:  # null coordinates
            keypoints.fromlist(np.array(numbers, float).tolist())
        bboxes.extend(item.bbox or (0, 0, 0, 0))
        areas.append(item.area if isinstance(item.area, float) else 0)
        crowds.append(item.iscrowd)

    def format_location(row: int) -> str:
        return (
            f"{path}: annotations[{indices[row]}], on {coco.images[image_indices[row]].file_name}"
        )

    sizes = np.array([(i.width or np.inf, i.height or np.inf) for i in coco.images]).reshape(-1, 2)
    values = np.frombuffer(keypoints).reshape(-1, joint_count, 3)
    joints, flags = values[..., :2], values[..., 2]
    joints[flags == 0] = np.nan  # CVAT leaves coordinates in unlabelled joints
    boxes = np.frombuffer(bboxes).reshape(-1, 4)
    is_valid = _validate_rows(joints, flags, boxes, sizes[image_indices], format_location, problems)

    rows = np.flatnonzero(is_valid)
    rows = rows[np.argsort(np.array(image_indices, int)[rows], kind="stable")]
    stated_areas = np.array(areas, float)[rows]
    return Annotations(
        np.array(image_indices, int)[rows],
        joints[rows],
        flags[rows] == 1,
        _convert_to_corners(boxes[rows]),
        np.where((stated_areas > 0) & (stated_areas < MAX_COORDINATE**2), stated_areas, np.nan),
        np.array(crowds, bool)[rows],
        flags[rows].any(1),
    )


def get_labelled_size(image: CocoImage) -> tuple[float, float] | None:
    """Return the stated (width, height), or None if it is absent or invalid."""
    size = image.width or 0, image.height or 0
    return size if min(size) >= 1 and max(size) <= MAX_COORDINATE else None


def _check_images(coco: CocoFile, path: Path, problems: Problems) -> None:
    for image_id, count in Counter(str(image.id) for image in coco.images).items():
        if count > 1:
            problems.add_error(f"{path}: {count} images have the id {image_id}")
    for image in coco.images:
        if bool(image.width) != bool(image.height):
            problems.add_error(f"{path}: {image.file_name} has only one of a width and a height")
        elif image.width and not get_labelled_size(image):
            problems.add_error(
                f"{path}: {image.file_name} has size {image.width:g}x{image.height:g}, "
                f"expected sides from 1 to {MAX_COORDINATE:g}"
            )


def _parse_annotations(
    coco: CocoFile, joint_count: int, path: Path, problems: Problems
) -> Iterator[tuple[int, int, _KeypointAnnotation]]:
    """Yield (annotation index, image index, annotation) for the categories with keypoints."""
    image_indices = {str(image.id): index for index, image in enumerate(coco.images)}
    has_keypoints = {"None": True} | {str(c.id): bool(c.keypoints) for c in coco.categories}
    for index, content in enumerate(coco.annotations):
        coco.annotations[index] = None  # frees the parsed JSON as the arrays grow
        try:
            item = _KeypointAnnotation.model_validate(content)
        except ValidationError as error:
            problems.add_error(f"{path}: annotations[{index}]: {format_validation_error(error)}")
            continue
        if (image_index := image_indices.get(str(item.image_id))) is None:
            problems.add_error(
                f"{path}: annotations[{index}]: it is on image {item.image_id}, which is unlisted"
            )
            continue
        value_count = 0 if item.iscrowd else len(item.keypoints or ())
        if (is_selected := has_keypoints.get(str(item.category_id))) is None:
            cause = f"its category, {item.category_id}, is unlisted"
        elif not is_selected:
            continue
        elif value_count not in (0, 3 * joint_count):
            cause = f"{value_count} numbers, but {joint_count} joints need {3 * joint_count}"
        else:
            yield index, image_index, item
            continue
        file_name = coco.images[image_index].file_name
        problems.add_error(f"{path}: annotations[{index}], on {file_name}: {cause}")


def _convert_to_corners(bboxes: np.ndarray) -> np.ndarray:
    """Convert (x, y, width, height) [N, 4] to corners; an empty box becomes NaN."""
    is_box = (bboxes[:, 2:] > 0).all(1) & (np.abs(bboxes) <= MAX_COORDINATE).all(1)
    corners = np.where(is_box[:, None], bboxes, np.nan)
    corners[:, 2:] += corners[:, :2]
    return corners


def _validate_rows(
    joints: np.ndarray,
    flags: np.ndarray,
    bboxes: np.ndarray,
    sizes: np.ndarray,
    format_location: Callable[[int], str],
    problems: Problems,
) -> np.ndarray:
    """Report each annotation's first problem, and return which annotations to keep: [N] of bool."""
    is_labelled = flags > 0
    has_pose = flags.any(1)
    boxes = _convert_to_corners(bboxes)
    has_box = ~np.isnan(boxes[:, 0])
    low = np.where(has_box[:, None], boxes[:, :2], np.fmin.reduce(joints, 1))
    high = np.where(has_box[:, None], boxes[:, 2:], np.fmax.reduce(joints, 1))
    is_valid = has_pose | has_box

    def reject_rows(is_invalid: np.ndarray, cause: str, report: Callable[[str], None]) -> None:
        for row in np.flatnonzero(is_invalid & has_pose & is_valid).tolist():
            report(f"{format_location(row)}: {cause}")
            is_valid[row] = False

    has_coordinates = (np.abs(joints) <= MAX_COORDINATE).all(2)
    for is_invalid, cause in (
        (~np.isin(flags, (0, 1, 2)).all(1), "each joint's third number must be 0, 1 or 2"),
        ((is_labelled & ~has_coordinates).any(1), "a labelled joint has no coordinates"),
        ((bboxes[:, 2:] < 0).any(1), "its bbox has a negative width or height"),
    ):
        reject_rows(is_invalid, cause, problems.add_error)
    cause = "skipped, because one joint and no bbox give it no size"
    reject_rows(~has_box & (low == high).all(1), cause, problems.add_warning)
    reject_rows(
        ((high < 0) | (low > sizes)).any(1), "the person lies outside the image", problems.add_error
    )

    outside_counts = (((joints < -1) | (joints > sizes[:, None] + 1)).any(2) & (flags == 2)).sum(1)
    for row in np.flatnonzero(outside_counts * is_valid).tolist():
        problems.add_warning(
            f"{format_location(row)}: visible joints lie outside the image: {outside_counts[row]}"
        )
    return is_valid
