"""Batch normalization of capsules."""

from torch import Tensor, nn


class CapsuleBatchNorm(nn.Module):
    """Normalizes each type's logit [..., T], and its 16 pose entries [..., T, 4, 4] together."""

    def __init__(self, type_count: int, affine: bool) -> None:
        super().__init__()
        self.pose = nn.BatchNorm1d(type_count, affine=affine)
        self.logit = nn.BatchNorm1d(type_count, affine=affine)

    def forward(self, pose: Tensor, logit: Tensor) -> tuple[Tensor, Tensor]:
        type_count, norm = logit.shape[-1], self.logit
        logits = logit.reshape(-1, type_count)
        if not self.training or len(logits) > 1:
            logits = norm(logits)
        else:  # one value has no variance, so use the running statistics even in training
            statistics = norm.running_mean, norm.running_var
            logits = nn.functional.batch_norm(logits, *statistics, norm.weight, norm.bias)
        poses = self.pose(pose.reshape(-1, type_count, 16))
        return poses.view(pose.shape), logits.view(logit.shape)
