"""Euler angles that are continuous over time, for file formats that store rotations as angles."""

import numpy as np
from scipy.spatial.transform import Rotation


def compute_euler_angles(rotations: np.ndarray, previous: np.ndarray | None = None) -> np.ndarray:
    """Return degrees [T, ..., 3] about the moving axes z, x and y for `rotations` [T, ..., 3, 3].

    Of the two solutions for a frame, the one nearer to the previous frame is chosen, so an
    abduction can pass 90 degrees without a half turn in the other angles. The result continues
    the series `previous`, if it is given.
    """
    angles = Rotation.from_matrix(rotations).as_euler("ZXY", degrees=True, suppress_warnings=True)
    angles = np.concatenate([angles[:1] if previous is None else previous[-1:], angles])
    alternatives = (angles + 180) * (1, -1, 1)

    def compute_steps(following: np.ndarray) -> np.ndarray:
        return np.abs((following[1:] - angles[:-1] + 180) % 360 - 180).sum(-1, keepdims=True)

    is_switch = compute_steps(alternatives) < compute_steps(angles)
    angles[1:] = np.where(np.cumsum(is_switch, axis=0) % 2, alternatives[1:], angles[1:])
    return np.unwrap(angles, period=360, axis=0)[1:]
