"""2D skeletons over their frame, and 3D skeletons in a side panel."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from PIL import Image

from capsight.draw.canvas import (
    BACKGROUND_COLOR,
    TEXT_COLOR,
    Color,
    Stroke,
    draw_label,
    draw_strokes,
    get_joint_colors,
)
from capsight.structures.boxes import points_in_box
from capsight.structures.crop import Size
from capsight.structures.poses import MIN_BOX_JOINT_SCORE, MIN_VISIBLE_JOINT_SCORE, Person
from capsight.structures.skeleton import Skeleton

_FLOOR_COLOR: Color = (70, 75, 88)
# A rotation of 40° about y and then 15° about x, which makes depth visible.
_PANEL_ROTATION = np.array([[0.766, 0, 0.643], [0.166, 0.966, -0.198], [-0.621, 0.259, 0.74]])
_PANEL_CELL_HEIGHT_MM = 2500
_MIN_IMAGE_HEIGHT = 320  # smaller images are upscaled, or the strokes would cover the person


def draw_poses(
    image: Image.Image,
    people: Sequence[Person],
    skeleton: Skeleton,
    has_3d: bool = True,
    downscale: int = 1,
) -> Image.Image:
    """Draw on a copy of `image`. Left limbs are blue, right limbs orange, low-score ones thin.

    Args:
        has_3d: Append a panel with each person's `joints_3d` on the right.
        downscale: The factor by which to reduce the image's width and height.
    """
    upscale = math.ceil(_MIN_IMAGE_HEIGHT / max(image.height, image.width / 3))
    if upscale > 1:
        image, scale = image.resize((image.width * upscale, image.height * upscale)), float(upscale)
    else:
        image, scale = image.reduce(downscale), 1 / downscale
    for person in people:
        joints = person.joints_2d * scale
        width = min(max(2, np.ptp(joints, axis=0).max() / 70), max(image.size) / 8)
        edge_indices = _select_edges(joints, person.joint_scores, skeleton, image.size)
        draw_strokes(image, _generate_strokes(joints, person, skeleton, width, edge_indices))
        if len(people) > 1:
            corner = person.box[0] * scale, person.box[1] * scale
            draw_label(image, str(person.id), corner, BACKGROUND_COLOR)
    if not has_3d:
        return image
    # Without the cap, a narrow image's panel would grow with the square of its height.
    panel_width = min(round(0.75 * image.height), max(3 * image.width, _MIN_IMAGE_HEIGHT))
    panel = _draw_panel(people, skeleton, (max(1, panel_width), image.height))
    combined = Image.new("RGB", (image.width + panel.width, image.height))
    combined.paste(image)
    combined.paste(panel, (image.width, 0))
    return combined


def _select_edges(
    joints: np.ndarray, scores: np.ndarray, skeleton: Skeleton, size: Size
) -> list[int]:
    # A joint outside the frame scores 0, but its limb is still drawn up to the border.
    has_position = (scores >= MIN_BOX_JOINT_SCORE) | ~points_in_box(joints, (0, 0, *size))
    return [
        index
        for index, edge in enumerate(skeleton.edges)
        if has_position[[*edge]].all() and scores[[*edge]].any()
    ]


def _draw_panel(people: Sequence[Person], skeleton: Skeleton, size: Size) -> Image.Image:
    panel = Image.new("RGB", size, TEXT_COLOR)
    column_count = math.ceil(math.sqrt(len(people))) or 1
    cell_size = np.divide(size, (column_count, math.ceil(len(people) / column_count) or 1))
    scale = min(cell_size / (0.75, 1)) / _PANEL_CELL_HEIGHT_MM
    for index, person in enumerate(people):
        assert person.joints_3d is not None
        corner = cell_size * divmod(index, column_count)[::-1]
        center = corner + cell_size * (0.5, 0.47)
        floor = _create_floor_grid(person.joints_3d[:, 1].max() + 60) @ _PANEL_ROTATION.T
        lines = floor[..., :2] * scale + center
        draw_strokes(panel, (Stroke(line, max(1, 6 * scale), _FLOOR_COLOR) for line in lines))
        joints = person.joints_3d @ _PANEL_ROTATION.T
        far_to_near = np.argsort([-joints[[*edge], 2].mean() for edge in skeleton.edges])
        points, width = joints[:, :2] * scale + center, max(1.5, 26 * scale)
        draw_strokes(panel, _generate_strokes(points, person, skeleton, width, far_to_near))
        label = str(person.id) if len(people) > 1 else "3D"
        draw_label(panel, label, (corner[0], corner[1] + cell_size[1]), TEXT_COLOR)
    return panel


def _create_floor_grid(y: float) -> np.ndarray:
    """The endpoints [lines, 2, 3] of a horizontal grid of 1 m by 1 m, in millimeters."""
    lines = np.array([[(x, y, -500), (x, y, 500)] for x in range(-500, 501, 250)])
    return np.concatenate([lines, lines[..., ::-1]])


def _generate_strokes(
    points: np.ndarray,
    person: Person,
    skeleton: Skeleton,
    width: float,
    edge_indices: Iterable[int],
) -> Iterator[Stroke]:
    """A line per edge and a dot per visible joint. `points` is [joints, 2], in output pixels."""
    colors, is_visible = get_joint_colors(skeleton), person.joint_scores >= MIN_VISIBLE_JOINT_SCORE
    for index in edge_indices:
        start, end = skeleton.edges[index]
        line_width = width if is_visible[start] and is_visible[end] else max(1, width / 3)
        yield Stroke(points[[start, end]], line_width, colors[end])
        for joint in start, end:
            if is_visible[joint]:
                yield Stroke(points[[joint, joint]], 1.4 * width, BACKGROUND_COLOR)
