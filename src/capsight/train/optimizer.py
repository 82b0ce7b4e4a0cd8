"""The optimizer and the learning rate schedule."""

import math
from collections import defaultdict

import torch
from torch import Tensor, nn

from capsight.models.backbones.vit import Vit
from capsight.models.presets import Network
from capsight.train.muon import MuonAdamW
from capsight.train.pretrained import get_backbone
from capsight.train.recipe import OptimizerConfig

_WARMUP_FRACTION = 0.04


def create_optimizer(
    objective: nn.Module, network: Network, settings: OptimizerConfig
) -> torch.optim.Optimizer:
    rates = _get_backbone_learning_rates(get_backbone(network), settings)
    groups: dict[tuple[float, float, bool], list[Tensor]] = defaultdict(list)
    for parameter in objective.parameters():
        rate = rates.get(parameter, settings.learning_rate)
        # No weight decay on biases, normalization parameters and loss weights.
        decay = settings.weight_decay if parameter.ndim > 1 else 0.0
        if not rate:
            parameter.requires_grad_(False)
        elif parameter.requires_grad:
            groups[rate, decay, settings.muon and _is_hidden_convolution(parameter)].append(
                parameter
            )
    return MuonAdamW(
        [
            {"params": group, "lr": rate, "initial_lr": rate, "weight_decay": decay, "muon": muon}
            for (rate, decay, muon), group in groups.items()
        ],
        betas=settings.betas,
        eps=settings.epsilon,
        fused=True,
    )


def _is_hidden_convolution(weight: Tensor) -> bool:
    """Input and output layers have few channels, and capsule weights end in 4x4 matrices."""
    return weight.ndim == 4 and min(weight.shape[:2]) > 8 and weight.shape[2:] != (4, 4)


def _get_backbone_learning_rates(
    backbone: nn.Module, settings: OptimizerConfig
) -> dict[Tensor, float]:
    rate = (
        settings.learning_rate
        if settings.encoder_learning_rate is None
        else settings.encoder_learning_rate
    )
    if not isinstance(backbone, Vit):
        return dict.fromkeys(backbone.parameters(), rate)
    rates: dict[Tensor, float] = {}
    for module in backbone.norm, *reversed(backbone.blocks), backbone:
        rates = dict.fromkeys(module.parameters(), rate) | rates
        rate *= settings.layer_decay
    return rates


def compute_learning_rate_factor(
    settings: OptimizerConfig, progress: float, step_count: int
) -> float:
    if settings.schedule == "constant":
        return 1.0
    warmup_factor = min(1.0, (progress + 1 / step_count) / _WARMUP_FRACTION)
    return warmup_factor * (1 + math.cos(math.pi * progress)) / 2
