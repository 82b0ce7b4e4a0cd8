"""A small viewpoint data set: chains of balls in the shapes of pentacubes, as depth images."""

import torch
from torch import Tensor

IMAGE_SIDE = 24
# Each class is five unit steps on a lattice. No two are congruent or mirror images.
_SHAPES = torch.tensor(
    [
        [[0, 0, 0], [1, 0, 0], [2, 0, 0], [2, 1, 0], [2, 2, 0]],
        [[0, 0, 0], [1, 0, 0], [2, 0, 0], [1, 1, 0], [1, 1, 1]],
        [[0, 0, 0], [1, 0, 0], [2, 0, 0], [0, 1, 0], [2, 0, 1]],
        [[0, 0, 0], [1, 0, 0], [1, 1, 0], [1, 1, 1], [2, 1, 1]],
        [[0, 0, 0], [0, 1, 0], [1, 1, 0], [1, 1, 1], [1, 2, 1]],
    ],
    dtype=torch.float32,
)
CLASS_COUNT = len(_SHAPES)
_BALL_RADIUS = 0.55  # in lattice steps


def render_polycubes(count: int, azimuths: tuple[float, float], seed: int) -> tuple[Tensor, Tensor]:
    """Images [count, 1, 24, 24] on a black background, and balanced class indices [count].

    The azimuth is uniform in the range `azimuths`, in degrees. Elevation, roll, scale, position
    and each ball's offset are random too.
    """
    generator = torch.Generator().manual_seed(seed)

    def sample_uniform(low: float, high: float, *shape: int) -> Tensor:
        return low + (high - low) * torch.rand(count, *shape, generator=generator)

    labels = torch.arange(count) % CLASS_COUNT
    centers = _SHAPES[labels] + sample_uniform(-0.2, 0.2, 5, 3)
    centers = centers - centers.mean(1, keepdim=True)
    for axes, degrees in ([0, 2], azimuths), ([1, 2], (-30, 30)), ([0, 1], (-30, 30)):
        phase = torch.polar(torch.ones(count, 1), sample_uniform(*degrees, 1).deg2rad())
        centers[..., axes] = torch.view_as_real(torch.view_as_complex(centers[..., axes]) * phase)

    pixels = torch.cartesian_prod(*[torch.arange(IMAGE_SIDE) - (IMAGE_SIDE - 1) / 2] * 2).flip(-1)
    points = (pixels - sample_uniform(-2, 2, 1, 2)) / sample_uniform(3.2, 4.4, 1, 1)
    squared_heights = _BALL_RADIUS**2 - torch.cdist(centers[..., :2], points).square()
    brightness = 0.5 + 0.2 * (centers[..., 2:] + squared_heights.clamp_min(0).sqrt())
    images = brightness.where(squared_heights > 0, 0).amax(1)
    return images.view(count, 1, IMAGE_SIDE, IMAGE_SIDE), labels
