"""Augmentation of whole batches on the training device. Images are floats [B, 3, H, W], 0 to 1."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

_LUMA = 0.299, 0.587, 0.114


@dataclass(frozen=True)
class BatchRandom:
    """Random tensors of one `shape`, drawn on the generator's device."""

    generator: torch.Generator
    shape: tuple[int, ...]

    @classmethod
    def from_seed(
        cls, seed: tuple[int, ...], shape: tuple[int, ...], device: torch.device
    ) -> BatchRandom:
        state = int(np.random.SeedSequence(seed).generate_state(1)[0])
        return cls(torch.Generator(device).manual_seed(state), shape)

    def sample_uniform(self, low: float = 0.0, high: float = 1.0, *axes: int) -> Tensor:
        values = torch.empty(*self.shape, *axes, device=self.generator.device)
        return values.uniform_(low, high, generator=self.generator)

    def sample_triangular(self, limit: float, *axes: int) -> Tensor:
        return self.sample_uniform(0, limit, *axes) - self.sample_uniform(0, limit, *axes)

    def sample_bernoulli(self, probability: float) -> Tensor:
        return self.sample_uniform() < probability

    def sample_index(self, cumulative: Tensor) -> Tensor:
        """Indices into the distribution whose cumulative probabilities are `cumulative` [N]."""
        indices = torch.searchsorted(cumulative, self.sample_uniform().to(cumulative.dtype))
        return indices.clamp_max(len(cumulative) - 1)


def make_orientations(angles: Tensor, mirrored: Tensor) -> Tensor:
    """Matrices [..., 2, 2] that mirror and then rotate row vectors, as `Crop` does."""
    cos, sin, sign = angles.cos(), angles.sin(), 1 - 2 * mirrored.float()
    return torch.stack([sign * cos, sign * sin, -sin, cos], -1).unflatten(-1, (2, 2))


def transform_points(points: Tensor, matrices: Tensor) -> Tensor:
    """`points` [..., 2] times `matrices` [..., 2, 2], in float32 even under autocast or TF32."""
    return points[..., :1] * matrices[..., 0, :] + points[..., 1:] * matrices[..., 1, :]


def rotate_extents(extents: Tensor, orientations: Tensor) -> Tensor:
    """The width and height [..., 2] of a rotated body, taken as the ellipse inside its box."""
    return transform_points(extents.square(), orientations.square()).sqrt()


def make_pixel_grid(side: int, device: torch.device) -> Tensor:
    """The x and y [side, side, 2] of the pixel centers of a square image, from 0 to 1."""
    centers = (torch.arange(side, device=device) + 0.5) / side
    return torch.stack(torch.meshgrid(centers, centers, indexing="xy"), -1)


def contains_points(low: Tensor | float, high: Tensor | float, points: Tensor) -> Tensor:
    """Whether `points` [..., 2] lie in the rectangles from `low` to `high`. NaN does not."""
    return ((points >= low) & (points <= high)).all(-1)


def jitter_colors(images: Tensor, random: BatchRandom, strength: float) -> Tensor:
    """Random saturation, contrast, white balance, brightness and gamma for each image."""
    red, green, blue = images.split(1, 1)
    luma = _LUMA[0] * red + _LUMA[1] * green + _LUMA[2] * blue
    noise = strength * random.sample_uniform(-1, 1, 7)[..., None, None]
    saturation, contrast, brightness, gamma, balance = noise.split([1, 1, 1, 1, 3], 1)
    images = torch.lerp(luma, images, (1 + 3 * saturation).clamp(0, 1.5))
    images = torch.addcmul((brightness - contrast) / 4, images, (1 + contrast) * (1 + balance / 3))
    return images.clamp_(0, 1).pow_((gamma * math.log(3)).exp())


def to_pixels(images: Tensor) -> Tensor:
    """Bytes [B, H, W, 3], as the samplers of single samples give them."""
    return (images * 255).round_().to(torch.uint8).movedim(1, -1).contiguous()
