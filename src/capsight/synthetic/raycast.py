"""A depth-buffered ray caster for ellipsoids. It needs no display and no graphics driver."""

from typing import NamedTuple

import numpy as np

from capsight.jit import jit


class Surface(NamedTuple):
    depth: np.ndarray  # [H, W], along the camera's z axis; infinite where nothing is hit
    normal: np.ndarray  # [H, W, 3]
    ellipsoid_index: np.ndarray  # [H, W], of the nearest ellipsoid, or -1


def cast_rays(
    centers: np.ndarray, axes: np.ndarray, focal: float, size: tuple[int, int]
) -> Surface:
    """Render ellipsoids through a pinhole camera at the origin, whose optical axis is z.

    Args:
        centers: [N, 3]. Every ellipsoid must lie entirely at positive z.
        axes: [N, 3, 3], with a semi-axis in each column.
        focal: The focal length in pixels. The principal point is the image center.
        size: The image's (width, height).
    """
    width, height = size
    surface = Surface(
        np.full((height, width), np.inf, np.float32),
        np.zeros((height, width, 3), np.float32),
        np.full((height, width), -1, np.int32),
    )
    inverse = np.linalg.inv(axes)
    half_extents = np.linalg.norm(axes, axis=2)
    box = centers[:, None] + np.stack([-half_extents, half_extents], 1)
    corners = (focal * box[:, :, None, :2] / box[:, None, :, 2:]).reshape(-1, 4, 2)
    corners += np.array(size) / 2
    lower, upper = np.floor(corners.min(1)).clip(0, size), np.ceil(corners.max(1)).clip(0, size)
    _intersect_rays(
        centers, inverse.mT @ inverse, lower.astype(int), upper.astype(int), focal, *surface
    )
    return surface


@jit()
def _intersect_rays(
    centers: np.ndarray,
    quadratic_forms: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    focal: float,
    depth: np.ndarray,
    normal: np.ndarray,
    ellipsoid_index: np.ndarray,
) -> None:
    height, width = depth.shape
    for index in range(len(centers)):
        # The surface is (p - center)' form (p - center) = 1, and a ray is p = z (x, y, 1).
        form = quadratic_forms[index]
        form_center = (form * centers[index]).sum(1)
        constant = (form_center * centers[index]).sum() - 1
        for row in range(lower[index, 1], upper[index, 1]):
            y = (row + 0.5 - height / 2) / focal
            for column in range(lower[index, 0], upper[index, 0]):
                x = (column + 0.5 - width / 2) / focal
                u = form[0, 0] * x + form[0, 1] * y + form[0, 2]
                v = form[1, 0] * x + form[1, 1] * y + form[1, 2]
                w = form[2, 0] * x + form[2, 1] * y + form[2, 2]
                quadratic, linear = (
                    u * x + v * y + w,
                    form_center[0] * x + form_center[1] * y + form_center[2],
                )
                discriminant = linear * linear - quadratic * constant
                if discriminant <= 0:
                    continue
                z = (linear - np.sqrt(discriminant)) / quadratic
                if z < depth[row, column]:
                    u, v, w = z * u - form_center[0], z * v - form_center[1], z * w - form_center[2]
                    length = np.sqrt(u * u + v * v + w * w)
                    depth[row, column], ellipsoid_index[row, column] = z, index
                    normal[row, column, 0] = u / length
                    normal[row, column, 1] = v / length
                    normal[row, column, 2] = w / length
