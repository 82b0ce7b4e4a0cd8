"""The lifter in PyTorch. `capsight.kinematics.lifter` runs the same layers in NumPy."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from capsight.kinematics import features as layout
from capsight.kinematics.features import FEATURE_COUNT, OUTPUT_COUNT, WINDOW_LENGTH

_GROUP_COUNT = 16
# (proximal, distal) joints of the thighs, shanks, upper arms and forearms
_BONE_STARTS, _BONE_ENDS = [1, 2, 4, 5, 11, 12, 14, 15], [2, 3, 5, 6, 12, 13, 15, 16]


class TemporalBlock(nn.Module):
    """A convolution over the whole window, shared within groups of channels, and then an MLP."""

    def __init__(self, width: int, is_temporal: bool) -> None:
        super().__init__()
        lags = torch.arange(1 - WINDOW_LENGTH, WINDOW_LENGTH)
        deviations = torch.logspace(-1.5, 4, _GROUP_COUNT, base=2)[:, None]
        kernels = (-0.5 * (lags / deviations) ** 2).softmax(-1)
        kernels[: _GROUP_COUNT // 2 : 2] = (lags == 0).float()
        if not is_temporal:
            kernels[:] = (lags == 0).float()
        self.kernels = nn.Parameter(kernels, requires_grad=is_temporal)
        self.expand, self.project = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)
        nn.init.zeros_(self.project.weight)

    def forward(self, hidden: Tensor) -> Tensor:
        """Map [T, B, width] to the same shape."""
        length, batch_size, width = hidden.shape
        frames = torch.arange(length)
        matrices = self.kernels[:, frames[None] - frames[:, None] + WINDOW_LENGTH - 1]
        groups = functional.layer_norm(hidden, (width,)).view(length, batch_size, _GROUP_COUNT, -1)
        mixed = torch.einsum("gts,sbgc->tbgc", matrices, groups).reshape(hidden.shape)
        return hidden + self.project(self.expand(mixed).relu_())


class Lifter(nn.Module):
    def __init__(self, width: int, depth: int, is_temporal: bool = True) -> None:
        super().__init__()
        self.embed = nn.Linear(FEATURE_COUNT, width)
        self.blocks = nn.Sequential(*(TemporalBlock(width, is_temporal) for _ in range(depth)))
        self.head = nn.Linear(width, OUTPUT_COUNT)
        nn.init.zeros_(self.head.weight)

    def forward(self, features: Tensor) -> Tensor:
        """Map features [B, T, FEATURE_COUNT] to outputs [B, T, OUTPUT_COUNT]."""
        hidden = self.blocks(self.embed(features.transpose(0, 1).contiguous()))
        return 0.1 * self.head(hidden).float().transpose(0, 1)


def compute_loss(outputs: Tensor, targets: Tensor, is_valid: Tensor) -> Tensor:
    """Return the mean over valid frames of distances, in meters or comparable units."""
    errors = outputs - targets

    def compute_distance(vectors: Tensor) -> Tensor:
        return torch.linalg.vector_norm(vectors, dim=-1).mean(-1)

    joints = errors[..., layout.JOINT_CHANNELS].unflatten(-1, (-1, 3))
    bones = joints[:, :, _BONE_ENDS] - joints[:, :, _BONE_STARTS]
    contact_loss = functional.binary_cross_entropy_with_logits(
        10 * outputs[..., layout.CONTACT_CHANNELS],
        targets[..., layout.CONTACT_CHANNELS],
        reduction="none",
    )
    frame_loss = (
        compute_distance(joints)
        + 0.7 * compute_distance(bones)
        + 0.3 * compute_distance(bones[:, :, 1:4:2] - bones[:, :, 0:4:2])  # knee flexion
        + 0.04 * compute_distance(errors[..., layout.HINGE_CHANNELS].unflatten(-1, (-1, 3)))
        + 0.1 * compute_distance(errors[..., None, layout.UP_CHANNELS])
        + 0.15 * errors[..., layout.ROOT_CHANNELS].abs().mean(-1)
        + 0.03 * contact_loss.mean(-1)
    )
    velocity_loss = compute_distance(joints.diff(dim=1)) * (is_valid[:, 1:] & is_valid[:, :-1])
    return ((frame_loss * is_valid).sum() + 0.7 * velocity_loss.sum()) / is_valid.sum()
