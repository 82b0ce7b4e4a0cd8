"""Operations on arrays of 3D vectors [..., 3]."""

import numpy as np


def compute_dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("...i,...i->...", first, second)


def compute_norm(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(compute_dot(vectors, vectors))


def normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(compute_norm(vectors), 1e-9)[..., None]


def compute_angle(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the unsigned angle between two vectors, in radians."""
    return np.arctan2(compute_norm(np.cross(first, second)), compute_dot(first, second))


def orthonormalize_vectors(vectors: np.ndarray, unit_axes: np.ndarray) -> np.ndarray:
    """Return the normalized components of `vectors` that are perpendicular to `unit_axes`."""
    return normalize_vectors(vectors - compute_dot(vectors, unit_axes)[..., None] * unit_axes)


def rotate_in_plane(vectors: np.ndarray, normals: np.ndarray, radians: np.ndarray) -> np.ndarray:
    """Rotate `vectors` by `radians` [...] about unit `normals` that are perpendicular to them."""
    angles = radians[..., None]
    return np.cos(angles) * vectors + np.sin(angles) * np.cross(normals, vectors)


def build_frames(y_axes: np.ndarray, z_hints: np.ndarray) -> np.ndarray:
    """Return rotations [..., 3, 3] whose y column is along `y_axes`, and z nearest `z_hints`."""
    y = normalize_vectors(y_axes)
    z = orthonormalize_vectors(z_hints, y)
    return np.stack([np.cross(y, z), y, z], axis=-1)


def compute_quaternions(rotations: np.ndarray) -> np.ndarray:
    """Return (x, y, z, w) [..., 4] with w >= 0, for rotation matrices [..., 3, 3]."""
    # `products` is four times the outer product of the quaternion with itself.
    trace = np.trace(rotations, axis1=-2, axis2=-1)
    products = np.empty((*trace.shape, 4, 4))
    products[..., :3, :3] = rotations + rotations.mT + (1 - trace)[..., None, None] * np.eye(3)
    products[..., 3, :3] = products[..., :3, 3] = (rotations - rotations.mT)[
        ..., (2, 0, 1), (1, 2, 0)
    ]
    products[..., 3, 3] = 1 + trace
    largest = np.linalg.diagonal(products).argmax(-1)[..., None, None]
    quaternions = normalize_vectors(np.take_along_axis(products, largest, -2)[..., 0, :])
    return np.where(quaternions[..., 3:] < 0, -quaternions, quaternions)
