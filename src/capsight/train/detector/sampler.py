"""Batches of mosaics for the detector, cut from cached images on the training device."""

import math

import numpy as np
import torch
from torch import Tensor

from capsight.train.batch_augment import (
    BatchRandom,
    contains_points,
    jitter_colors,
    make_orientations,
    make_pixel_grid,
    rotate_extents,
    to_pixels,
    transform_points,
)
from capsight.train.image_cache import CacheLoader
from capsight.train.recipe import DetectorRecipe

_MAX_PEOPLE_PER_IMAGE, _MAX_PEOPLE_PER_MOSAIC = 16, 24
_MIN_VISIBLE_SHARE = 0.12  # of a person's box, or else the person counts as background
_ROTATION_PROBABILITY = 0.3
_MOSAIC_SCALE = 0.7  # of a tile, relative to a single image


class MosaicSampler:
    """A sample is one image, or four that meet at a random point."""

    def __init__(self, recipe: DetectorRecipe, loader: CacheLoader) -> None:
        self.recipe, self.loader = recipe, loader

    def prepare_device(self, device: torch.device, worker_count: int) -> None:
        recipe, self.device = self.recipe, device
        self.cache = cache = self.loader.load(device, worker_count)
        is_generated = [*(dataset.generated for dataset in self.loader.datasets), False]
        generated = np.array(is_generated)[cache.source_indices]
        counts = np.bincount(cache.image_indices, minlength=len(generated))
        slots = (
            np.arange(len(cache.image_indices)) - (counts.cumsum() - counts)[cache.image_indices]
        )
        kept = slots < _MAX_PEOPLE_PER_IMAGE
        boxes = np.zeros((len(counts), _MAX_PEOPLE_PER_IMAGE, 4), np.float32)
        boxes[cache.image_indices[kept], slots[kept]] = cache.people.boxes[kept]
        self.boxes = torch.as_tensor(boxes, device=self.device)
        weights = np.zeros(len(counts))
        for group, share in (
            (generated, recipe.synthetic_fraction),
            (counts == 0, recipe.negative_fraction),
            (~generated & (counts > 0), 1 - recipe.synthetic_fraction - recipe.negative_fraction),
        ):
            weights[group] = share / max(1, group.sum())
        self.cumulative = torch.as_tensor(weights.cumsum() / weights.sum(), device=self.device)
        self.grid = make_pixel_grid(recipe.crop_side, self.device)

    def sample_batch(self, first_index: int, count: int) -> dict[str, Tensor]:
        """Bytes "pixels" [B, H, W, 3], and "boxes" [B, P, 4] in pixels, padded with zeros."""
        recipe, augment = self.recipe, self.recipe.augmentation
        random = BatchRandom.from_seed((recipe.seed, first_index), (count,), self.device)
        tile_random = BatchRandom(random.generator, (count, 4))
        indices = tile_random.sample_index(self.cumulative)
        sizes = self.cache.sizes[indices]

        # Tiles are rectangles in fractions of the view. A single image fills the first.
        is_mosaic = random.sample_bernoulli(recipe.mosaic_probability)[:, None]
        junction = random.sample_uniform(0.25, 0.75, 2).where(is_mosaic, 1.0)
        tile_indices = torch.arange(4, device=self.device)
        is_second = torch.stack([tile_indices % 2, tile_indices // 2], -1).bool()
        low, high = (
            junction[:, None].where(side, edge) for side, edge in ((is_second, 0), (~is_second, 1))
        )

        angles = tile_random.sample_triangular(math.radians(augment.max_rotation_degrees))
        angles *= tile_random.sample_bernoulli(_ROTATION_PROBABILITY)
        quarter_turns = tile_random.sample_uniform(1, 4).floor()
        angles += (
            math.pi
            / 2
            * quarter_turns
            * tile_random.sample_bernoulli(augment.full_rotation_probability)
        )
        orientations = make_orientations(angles, tile_random.sample_bernoulli(augment.flip / 2))
        zoom = (
            augment.max_zoom ** tile_random.sample_uniform(-1, 1)
            * _MOSAIC_SCALE ** is_mosaic.float()
        )
        scales = (zoom * recipe.preprocessing.side / recipe.crop_side / sizes.prod(-1).sqrt())[
            ..., None
        ]
        slack = rotate_extents(sizes * scales, orientations) - (high - low)
        origins = (low + high + slack * tile_random.sample_uniform(-1, 1, 2)) / 2

        # For each tile, the affine map from the view to fractions of its source image.
        inverses = orientations.mT / (scales * sizes)[..., None, :]
        affine = torch.cat([inverses.flatten(-2), 0.5 - transform_points(origins, inverses)], -1)
        is_past = self.grid >= junction[:, None, None]
        tiles = is_past[..., 0] + 2 * is_past[..., 1]
        affine = affine[torch.arange(count, device=self.device)[:, None, None], tiles]
        points = (
            transform_points(self.grid, affine[..., :4].unflatten(-1, (2, 2))) + affine[..., 4:]
        )
        images = self.cache.sample_pixels(indices, points, tiles)
        images = jitter_colors(images, random, augment.color_jitter)
        images *= contains_points(0, 1, points)[:, None]

        corners = self.boxes[indices].unflatten(-1, (2, 2))
        orientations, scales = orientations[:, :, None], scales[:, :, None]
        centers = transform_points(corners.mean(-2) - sizes[:, :, None] / 2, orientations)
        centers = centers * scales + origins[:, :, None]
        extents = rotate_extents(corners.diff(dim=-2).squeeze(-2), orientations) * scales
        boxes = _clip_boxes(centers, extents, low[:, :, None], high[:, :, None])
        return {"pixels": to_pixels(images), "boxes": boxes * recipe.crop_side}


def _clip_boxes(centers: Tensor, extents: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """The largest boxes [B, P, 4] of those [B, tiles, people, 2], each clipped to its tile."""
    first, second = ((centers + sign * extents / 2).clamp(low, high) for sign in (-1, 1))
    areas = (second - first).prod(-1)
    areas *= areas > _MIN_VISIBLE_SHARE * extents.prod(-1)
    boxes = (torch.cat([first, second], -1) * (areas > 0)[..., None]).flatten(1, 2)
    largest = areas.flatten(1).topk(_MAX_PEOPLE_PER_MOSAIC).indices
    return boxes.gather(1, largest[..., None].expand(-1, -1, 4))
