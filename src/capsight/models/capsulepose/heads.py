"""Heads from joint capsules [B, J, 16] to 2D joints, 3D joints, heatmaps and joint scores."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from capsight.models.configs import DenseHeadsConfig, QueryHeadsConfig
from capsight.models.pyramid import FeaturePyramid

HeadOutput = tuple[Tensor, Tensor, Tensor | None, Tensor | None, Tensor | None]

# A joint is the heatmap's centroid within this fraction of the image side from its peak.
_PEAK_RADIUS = 0.08
# The root mean square of a standing person's x and y, in the 3D output's units.
_TYPICAL_JOINT_RMS = 0.25
# Of the 3D loss's gradient into the encoder. Few samples of a batch have 3D labels, so it is noisy.
_3D_GRADIENT_SCALE = 0.25
# A joint outside the image is clamped to this distance from the border, as a fraction of the side.
BORDER_MARGIN = 0.02


class DenseHeads(nn.Module):
    """Algorithm 1 of the paper: three dense networks that share nothing but the capsules."""

    def __init__(self, joint_count: int, config: DenseHeadsConfig) -> None:
        super().__init__()
        side, latent = config.heatmap_side, 16 * joint_count
        self.to_2d = _create_mlp(latent, config.widths, 2 * joint_count, config.dropout)
        self.to_3d = _create_mlp(latent, config.widths, 3 * joint_count, config.dropout)
        self.predicts_depth = config.maps == "depth"
        map_count = 1 if self.predicts_depth else joint_count
        self.to_heatmaps = nn.Sequential(
            _create_mlp(latent, config.heatmap_widths, map_count * side * side, config.dropout),
            nn.ReLU6(),
            nn.Unflatten(1, (map_count, side, side)),
            _create_upsampling(map_count, config.upsampling),
        )

    def forward(self, capsules: Tensor, features: list[Tensor], with_heatmaps: bool) -> HeadOutput:
        latent = capsules.flatten(1)
        joints_2d = _promote_to_float32(self.to_2d(latent)).sigmoid().unflatten(1, (-1, 2))
        joints_3d = _promote_to_float32(self.to_3d(latent)).tanh().unflatten(1, (-1, 3))
        if not with_heatmaps:
            return joints_2d, joints_3d, None, None, None
        heatmaps = self.to_heatmaps(latent)
        peaks = heatmaps.detach().amax((2, 3)).clamp(0, 1)
        scores = torch.ones_like(joints_2d[..., 0]) if self.predicts_depth else peaks
        return joints_2d, joints_3d, heatmaps, scores, None


class QueryHeads(nn.Module):
    """A joint capsule yields a query; its heatmap is the softmax of the query-key products.

    3D joints are lifted from the 2D joints, which have no domain gap between rendered avatars and
    photos, and are then corrected from the capsules and the features at each joint.
    """

    def __init__(
        self, joint_count: int, level_channels: Sequence[int], config: QueryHeadsConfig
    ) -> None:
        super().__init__()
        widths = (level_channels[-1], *config.channels)
        self.merges = FeaturePyramid(level_channels, config.channels)
        self.query_weight = nn.Parameter(0.01 * torch.randn(joint_count, 16, widths[-1]))
        self.query_bias = nn.Parameter(0.1 * torch.randn(joint_count, widths[-1]))
        self.lifted_count = lifted_count = config.lifted_joint_count or joint_count
        self.anchor_joints = slice(*config.anchor_joints)
        outputs, feature_size = 1 + 3 * lifted_count, 16 + widths[-1] * config.use_local_features
        self.lifter = (
            _create_mlp(3 * lifted_count, config.lifter_widths, outputs, 0.0)
            if config.lifter_widths
            else None
        )
        inputs = (2 + feature_size) * lifted_count + outputs * bool(config.lifter_widths)
        self.to_3d = _create_mlp(inputs, config.widths, outputs, dropout=0.0)
        self.to_visibility = (
            nn.Parameter(torch.zeros(joint_count, feature_size + 2))
            if config.use_local_features
            else None
        )

    def forward(self, capsules: Tensor, features: list[Tensor], with_heatmaps: bool) -> HeadOutput:
        keys = self.merges(features)
        # Half precision is too coarse for coordinates.
        with torch.autocast(keys.device.type, enabled=False):
            queries = torch.einsum("bjp,jpc->bjc", capsules, self.query_weight) + self.query_bias
            pixels = keys.to(queries.dtype).flatten(2)
            heatmaps = (queries @ pixels).log_softmax(-1).unflatten(-1, keys.shape[2:])
            joints_2d, scores = decode_heatmaps(heatmaps)
            joint_features, visibility = capsules, None
            if self.to_visibility is not None:
                joint_features = torch.cat(
                    [capsules, heatmaps.detach().exp().flatten(2) @ pixels.mT], -1
                )
                visibility_inputs = torch.cat(
                    [joint_features, 4 * torch.stack([scores, torch.ones_like(scores)], -1)], -1
                )
                visibility = (visibility_inputs * self.to_visibility).sum(-1)
                scores = scores * visibility.detach().sigmoid()
            joints_3d = self._predict_joints_3d(joints_2d.detach(), joint_features)
        if not with_heatmaps:
            return joints_2d, joints_3d, None, None, None
        return joints_2d, joints_3d, heatmaps, scores, visibility

    def lift_joints(self, joints_2d: Tensor) -> Tensor:
        """Lift the first `lifted_count` joints [B, J, 2] to [B, J, 3], without image features."""
        return self._compose_joints_3d(
            self._normalize_joints(joints_2d), self._run_lifter(joints_2d)
        )

    def _run_lifter(self, joints_2d: Tensor) -> Tensor:
        assert self.lifter is not None
        at_border = (
            (joints_2d - 0.5).abs().amax(-1, keepdim=True) > 0.5 - 2 * BORDER_MARGIN
        ).float()
        return self.lifter(torch.cat([self._normalize_joints(joints_2d), at_border], -1).flatten(1))

    def _predict_joints_3d(self, joints_2d: Tensor, joint_features: Tensor) -> Tensor:
        normalized_joints = self._normalize_joints(joints_2d)
        if self.training:
            joint_features = joint_features.detach().lerp(joint_features, _3D_GRADIENT_SCALE)
        # The division lets the 2D joints outweigh the far more numerous features.
        inputs = torch.cat([normalized_joints, joint_features / 8], -1)
        inputs = inputs[:, : self.lifted_count].flatten(1)
        if self.lifter is None:
            return self._compose_joints_3d(normalized_joints, self.to_3d(inputs))
        estimate = self._run_lifter(joints_2d[:, : self.lifted_count]).detach()
        correction = self.to_3d(torch.cat([inputs, estimate], 1))
        return self._compose_joints_3d(normalized_joints, estimate + correction)

    def _normalize_joints(self, joints_2d: Tensor) -> Tensor:
        """Center joints [B, J, 2] on the root joint, and scale the lifted ones to unit RMS."""
        centered = joints_2d - joints_2d[:, :1]
        rms = centered[:, : self.lifted_count].square().mean((1, 2), keepdim=True).sqrt()
        return centered / (rms + 1e-3)

    def _compose_joints_3d(self, normalized_joints: Tensor, outputs: Tensor) -> Tensor:
        """Scale the normalized 2D joints, and add the predicted depth and perspective offsets."""
        scale, offsets = outputs[:, :1, None], outputs[:, 1:].unflatten(1, (-1, 3))
        if extra_count := normalized_joints.size(1) - self.lifted_count:
            anchor_offset = offsets[:, self.anchor_joints].mean(1, keepdim=True)
            offsets = torch.cat([offsets, anchor_offset.expand(-1, extra_count, -1)], 1)
        scaled_joints = functional.pad(normalized_joints * (1 + scale), (0, 1))
        return _TYPICAL_JOINT_RMS * (scaled_joints + offsets)


def get_pixel_centers(heatmaps: Tensor) -> tuple[Tensor, Tensor]:
    """Return the normalized x [W] and y [H] of the pixel centers of maps [..., H, W]."""
    y, x = (
        (torch.arange(size, device=heatmaps.device) + 0.5) / size for size in heatmaps.shape[-2:]
    )
    return x, y


def decode_heatmaps(heatmaps: Tensor) -> tuple[Tensor, Tensor]:
    """Decode log-probabilities [B, J, H, W] to positions [B, J, 2] and scores [B, J].

    These are the centroid and the probability mass of a window around the peak. The centroid of
    the whole map would fall between the modes of a bimodal map, such as two legs.
    """
    x, y = get_pixel_centers(heatmaps)
    peak = heatmaps.flatten(2).argmax(-1, keepdim=True)
    window_x = (x - x[peak % len(x)]).abs() < _PEAK_RADIUS
    window_y = (y - y[peak // len(x)]).abs() < _PEAK_RADIUS
    window = heatmaps.exp() * (window_y.unsqueeze(-1) & window_x.unsqueeze(-2))
    mass = window.sum((2, 3))
    sums = torch.stack([(window.sum(2) * x).sum(-1), (window.sum(3) * y).sum(-1)], -1)
    return sums / mass.unsqueeze(-1), mass.detach().clamp_max(1)


def _create_mlp(inputs: int, widths: Sequence[int], outputs: int, dropout: float) -> nn.Sequential:
    """The paper's DDGELU layers (linear, GELU, dropout), then a linear layer."""
    layers: list[nn.Module] = []
    for input_size, output_size in pairwise((inputs, *widths, outputs)):
        linear = nn.Linear(input_size, output_size)
        nn.init.xavier_uniform_(linear.weight)
        nn.init.zeros_(linear.bias)
        layers += [linear, nn.GELU(), nn.Dropout(dropout)]
    return nn.Sequential(*layers[:-2])


def _create_upsampling(map_count: int, kind: str) -> nn.Module:
    if kind != "transposed":
        return nn.Upsample(scale_factor=4, mode=kind)
    layer = nn.ConvTranspose2d(map_count, map_count, 4, stride=4)
    nn.init.xavier_uniform_(layer.weight)
    return layer


def _promote_to_float32(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))
