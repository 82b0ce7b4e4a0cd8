"""Capsule layers for a config, or ablation baselines without routing of the same size."""

import torch
from torch import nn

from capsight.capsules import Capsules, ClassCapsules, ConvCapsules
from capsight.convolution.layer import expand_per_axis
from capsight.models.configs import CapsuleLayer, RoutingConfig


def create_convolutional_layer(
    config: RoutingConfig, types: int, layer: CapsuleLayer, pool: bool = False
) -> nn.Module:
    if config.routing == "plain":
        return _PlainConvolution(types, layer, pool)
    return ConvCapsules(
        types,
        layer.types,
        layer.kernel,
        layer.stride,
        layer.padding,
        routing=config.routing,
        pool=pool,
        iterations=config.iterations,
        variance_floor=config.variance_floor,
        initialization=config.initialization,
    )


def create_class_layer(
    config: RoutingConfig, types: int, classes: int
) -> ClassCapsules | PlainClasses:
    if config.routing == "plain":
        return PlainClasses(types, classes)
    return ClassCapsules(
        types,
        classes,
        routing=config.routing,
        coordinates=config.coordinates,
        iterations=config.iterations,
        variance_floor=config.variance_floor,
        initialization=config.initialization,
    )


class _PlainConvolution(nn.Module):
    """A convolution in 16 groups, which has as many weights as the capsule layer has."""

    def __init__(self, types: int, layer: CapsuleLayer, pool: bool) -> None:
        super().__init__()
        axis_count, channels = len(layer.kernel), (16 * types, 16 * layer.types)
        window = (
            layer.kernel,
            *(expand_per_axis(value, layer.kernel) for value in (layer.stride, layer.padding)),
        )
        convolution = getattr(nn, f"Conv{axis_count}d")
        self.layers = nn.Sequential(
            getattr(nn, f"AvgPool{axis_count}d")(*window) if pool else nn.Identity(),
            convolution(*channels, *((1,) if pool else window), groups=16, bias=False),
            getattr(nn, f"BatchNorm{axis_count}d")(channels[1]),
            nn.ReLU(),
        )

    def forward(self, children: Capsules) -> Capsules:
        features = (children.pose * children.activation[..., None, None]).flatten(-3).movedim(-1, 1)
        pose = self.layers(features.float()).movedim(1, -1).unflatten(-1, (4, 4, -1))
        # Channel shuffle, so that the next grouped convolution mixes this one's groups.
        pose = pose.movedim(-1, -3).float()
        return Capsules(pose, torch.ones_like(pose[..., 0, 0]))


class PlainClasses(nn.Module):
    """Average pooling and a linear layer, with the weights' shape of `ClassCapsules`."""

    def __init__(self, types: int, classes: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(types, classes, 4, 4) / (4 * types) ** 0.5)
        self.to_logit = nn.Parameter(0.1 * torch.randn(classes, 4, 4))

    def forward(self, children: Capsules) -> Capsules:
        pooling_weights = children.activation.flatten(1, -2)
        pooling_weights = pooling_weights / pooling_weights.sum(1, keepdim=True).clamp_min(1e-6)
        with torch.autocast(pooling_weights.device.type, enabled=False):
            pooled = (children.pose.flatten(1, -4) * pooling_weights[..., None, None]).sum(1)
            pose = torch.einsum("btrk,tjkc->bjrc", pooled, self.weight)
        return Capsules(pose, (pose * self.to_logit).sum((2, 3)).sigmoid())
