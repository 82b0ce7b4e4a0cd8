"""Extra training pairs for the lifter: a batch's 3D labels, projected by random cameras."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from capsight.models.capsulepose.heads import BORDER_MARGIN

_TILT_STDS = 0.15, 0.2  # of the camera's pitch and roll, in radians
_DISTANCE_RANGE = 2.0, 9.0  # in the units of the 3D output
_NOISE_STD = 0.012  # of a 2D joint, as a fraction of the crop
_TRUNCATION_PROBABILITY = 0.25
_FULL_ROLL_PROBABILITY = 0.1  # for people who lie or are upside down


def project_to_random_views(joints: Tensor, view_count: int) -> tuple[Tensor, Tensor]:
    """Rotate and project poses [B, J, 3]; return [B * view_count, J, 2] and [..., J, 3]."""
    joints = joints.repeat(view_count, 1, 1)
    azimuth, distance_fraction, truncation_sample, visible_fraction = torch.rand(
        4, len(joints), 1, device=joints.device
    )
    pitch, roll = (std * torch.randn_like(azimuth) for std in _TILT_STDS)
    is_rolled = torch.rand_like(roll) < _FULL_ROLL_PROBABILITY
    roll = roll + math.tau * torch.rand_like(roll) * is_rolled
    x, y, z = joints.unbind(-1)
    x, z = _rotate_2d(x, z, math.tau * azimuth)
    y, z = _rotate_2d(y, z, pitch)
    x, y = _rotate_2d(x, y, roll)
    joints_3d = torch.stack([x, y, z], -1)
    distance = _DISTANCE_RANGE[0] + distance_fraction * (_DISTANCE_RANGE[1] - _DISTANCE_RANGE[0])
    joints_2d = (joints_3d[..., :2] / (distance + z).unsqueeze(-1)).nan_to_num()

    low, high = joints_2d.amin(1, keepdim=True), joints_2d.amax(1, keepdim=True)
    height = torch.where(
        truncation_sample < _TRUNCATION_PROBABILITY, 0.3 + 0.6 * visible_fraction, 1
    )
    extent = (high - low) * functional.pad(height, (1, 0), value=1.0).unsqueeze(1)
    joints_2d = (joints_2d - low - extent / 2) / (1.4 * extent.amax(-1, keepdim=True) + 1e-6) + 0.5
    joints_2d = joints_2d + _NOISE_STD * torch.randn_like(joints_2d)
    return joints_2d.clamp(BORDER_MARGIN, 1 - BORDER_MARGIN), joints_3d


def _rotate_2d(a: Tensor, b: Tensor, angle: Tensor) -> tuple[Tensor, Tensor]:
    return a * angle.cos() - b * angle.sin(), a * angle.sin() + b * angle.cos()
