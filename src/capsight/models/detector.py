"""An anchor-free person detector: one score and four side distances for each cell at stride 8."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from capsight.models.backbones.resnet import ResNet
from capsight.models.configs import PersonDetectorConfig
from capsight.models.pyramid import FeaturePyramid

STRIDE = 8
_INITIAL_SCORE = 0.01
_INITIAL_DISTANCE = 32  # pixels
_MAX_LOG_DISTANCE = 5.0


class DetectorOutput(NamedTuple):
    """N counts the cells, row by row."""

    scores: Tensor  # [B, N], an estimate of the box's IoU with a person
    boxes: Tensor  # [B, N, 4], x1, y1, x2, y2 in input pixels


class PersonDetector(nn.Module):
    def __init__(self, config: PersonDetectorConfig) -> None:
        super().__init__()
        self.config = config
        self.encoder = ResNet(config.encoder)
        self.pyramid = FeaturePyramid(self.encoder.channels, config.pyramid_widths)
        self.head = nn.Sequential(
            nn.Conv2d(config.pyramid_widths[-1], config.head_width, 3, padding=1, bias=False),
            nn.BatchNorm2d(config.head_width),
            nn.ReLU(inplace=True),
        )
        self.output = nn.Conv2d(config.head_width, 5, 1)
        nn.init.normal_(self.output.weight, std=0.01)

    def forward(self, images: Tensor) -> DetectorOutput:
        """Detect people in `images` [B, 3, H, W] from 0 to 1. H and W are multiples of 32."""
        logits, boxes = self.compute_logits(images)
        return DetectorOutput(logits.sigmoid(), boxes)

    def compute_logits(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """As `forward`, with the scores as logits."""
        maps = self.output(self.head(self.pyramid(self.encoder(images)))).float()
        logits, log_distances = maps.flatten(2).mT.split([1, 4], -1)
        distances = _INITIAL_DISTANCE * log_distances.clamp_max(_MAX_LOG_DISTANCE).exp()
        centers = get_cell_centers(maps.size(2), maps.size(3), maps.device)
        boxes = torch.cat([centers - distances[..., :2], centers + distances[..., 2:]], -1)
        return logits.squeeze(-1) + math.log(_INITIAL_SCORE), boxes


def get_cell_centers(row_count: int, column_count: int, device: torch.device) -> Tensor:
    """The x and y [N, 2] of the cells, in input pixels."""
    x, y = ((torch.arange(n, device=device) + 0.5) * STRIDE for n in (column_count, row_count))
    return torch.stack(torch.meshgrid(x, y, indexing="xy"), -1).flatten(0, 1)
