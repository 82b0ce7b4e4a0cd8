"""Batches of person crops for CapsulePose, cut from cached images on the training device."""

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
from capsight.train.image_cache import CacheLoader, ImageCache
from capsight.train.pose.sampler import compute_dataset_probabilities
from capsight.train.recipe import PoseRecipe

# People with fewer cached pixels along their box, or fewer labelled joints, are drawn less often.
_FULL_WEIGHT_PIXELS, _FULL_WEIGHT_JOINTS, _MIN_SIZE_WEIGHT = 110, 10, 0.2
_ROTATION_PROBABILITY = 0.6
# Prediction masks what lies outside a person's box by more than a share of its longer side.
_MASK_PROBABILITY, _MASK_MARGINS = 0.5, (0.02, 0.2)
_PATCH_SIDES = 0.12, 0.4


class PoseBatchSampler:
    """Gives the same keys as `PoseSampler`, for a whole batch."""

    def __init__(self, recipe: PoseRecipe, loader: CacheLoader) -> None:
        self.recipe, self.loader = recipe, loader

    def prepare_device(self, device: torch.device, worker_count: int) -> None:
        recipe, skeleton = self.recipe, self.loader.skeleton
        self.cache = cache = self.loader.load(device, worker_count)
        self.device = device
        dataset_probabilities = compute_dataset_probabilities(recipe, self.loader.datasets)
        self.can_mirror = bool(skeleton.mirror_pairs)
        self.flip_indices = torch.tensor(skeleton.get_flip_indices(), device=self.device)
        self.grid = make_pixel_grid(recipe.preprocessing.side, self.device)

        # Each image without people gets one more row, which has no joints.
        sizes, people = cache.sizes.numpy(force=True), cache.people
        empty_indices = np.setdiff1d(np.arange(len(sizes)), cache.image_indices)
        empty_weights = np.full(
            len(empty_indices), recipe.negative_fraction / max(1, len(empty_indices))
        )
        weights = (1 - recipe.negative_fraction) * _compute_weights(cache, dataset_probabilities)
        weights = np.concatenate([weights, empty_weights])
        self.cumulative = torch.as_tensor(weights.cumsum() / weights.sum(), device=self.device)
        self.person_count = len(people.boxes)
        self.image_indices = torch.as_tensor(
            np.concatenate([cache.image_indices, empty_indices]), device=self.device
        )

        def append_rows(values: np.ndarray, fill: float | np.ndarray) -> Tensor:
            rows = np.broadcast_to(fill, (len(empty_indices), *values.shape[1:]))
            return torch.as_tensor(np.concatenate([values, rows]), device=self.device).float()

        self.boxes = append_rows(people.boxes, np.pad(sizes[empty_indices], ((0, 0), (2, 0))))
        self.joints_2d = append_rows(people.joints_2d, np.nan)
        self.joints_3d = append_rows(people.joints_3d / recipe.preprocessing.reach, np.nan)
        self.visibility = append_rows(people.visibility, 0)

    def sample_batch(self, first_index: int, count: int) -> dict[str, Tensor]:
        recipe, augment = self.recipe, self.recipe.augmentation
        random = BatchRandom.from_seed((recipe.seed, first_index), (count,), self.device)
        rows = random.sample_index(self.cumulative)
        has_person, image_indices = rows < self.person_count, self.image_indices[rows]
        sizes, joints = self.cache.sizes[image_indices], self.joints_2d[rows]
        low, high = self.boxes[rows].chunk(2, -1)
        empty_extents = random.sample_uniform(0.15, 1, 2) * sizes
        low = low.where(
            has_person[:, None], random.sample_uniform(0, 1, 2) * (sizes - empty_extents)
        )
        high = high.where(has_person[:, None], low + empty_extents)
        frame_low, frame_high = _sample_frames(
            low, high, sizes, random, augment.truncation_probability
        )
        low, high = low.maximum(frame_low), high.minimum(frame_high)

        angles = random.sample_triangular(math.radians(augment.max_rotation_degrees))
        angles *= random.sample_bernoulli(_ROTATION_PROBABILITY)
        angles += random.sample_uniform(0, math.tau) * random.sample_bernoulli(
            augment.full_rotation_probability
        )
        mirrored = random.sample_bernoulli(augment.flip * self.can_mirror / 2)
        orientations = make_orientations(angles, mirrored)[:, None]
        centers = ((low + high) / 2)[:, None]
        extents = rotate_extents((high - low).clamp_min(1)[:, None], orientations)
        sides = extents.amax(-1, keepdim=True) * recipe.preprocessing.margin
        sides *= augment.max_zoom ** random.sample_triangular(1, 1, 1)
        origins = 0.5 + random.sample_triangular(augment.max_shift, 1, 2)
        joints_2d = transform_points(joints - centers, orientations) / sides + origins

        points = (self.grid - origins[:, None]) * sides[:, None]
        points = transform_points(points, orientations.mT[:, None]) + centers[:, None]
        images = self.cache.sample_pixels(image_indices[:, None], points / sizes[:, None, None])
        patch_extents = random.sample_uniform(*_PATCH_SIDES, 1, 2)
        patch_extents *= random.sample_bernoulli(augment.occlusion_probability)[:, None, None]
        patch_centers = random.sample_uniform(0.15, 0.85, 1, 2)
        patch = patch_centers - patch_extents / 2, patch_centers + patch_extents / 2
        # The occluder is a part of another sample, with its stray limbs, or else one color.
        colors = random.sample_uniform(0, 1, 3, 1, 1)
        occluders = images.roll(1, 0).where(random.sample_uniform(0, 1, 1, 1, 1) < 0.7, colors)
        images = occluders.where(self._make_mask(*patch), images)
        images = jitter_colors(images, random, augment.color_jitter)

        margins = random.sample_uniform(*_MASK_MARGINS, 1, 1) * extents.amax(-1, keepdim=True)
        radii = (extents / 2 + margins) / sides
        radii += ~random.sample_bernoulli(_MASK_PROBABILITY)[:, None, None]
        window_centers = (origins + 0.5) / 2
        window = (window_centers - radii).clamp_min(0), (window_centers + radii).clamp_max(1)
        in_frame = contains_points(frame_low[:, None, None], frame_high[:, None, None], points)
        images *= in_frame[:, None] & self._make_mask(*window)

        shown = contains_points(frame_low[:, None], frame_high[:, None], joints)
        shown &= contains_points(*window, joints_2d) & ~contains_points(*patch, joints_2d)
        joints_3d = self.joints_3d[rows]
        joints_3d[..., :2] = transform_points(joints_3d[..., :2], orientations)
        targets = {
            "joints_2d": joints_2d,
            "joints_3d": joints_3d,
            "visible": self.visibility[rows] * shown,
        }
        for name, values in targets.items():
            is_mirrored = mirrored.view(-1, *[1] * (values.ndim - 1))
            targets[name] = values[:, self.flip_indices].where(is_mirrored, values)
        return {"pixels": to_pixels(images), "has_person": has_person, **targets}

    def _make_mask(self, low: Tensor, high: Tensor) -> Tensor:
        """The pixels [B, 1, H, W] in the rectangles from `low` to `high` [B, 1, 2]."""
        return contains_points(low[:, None], high[:, None], self.grid)[:, None]


def _compute_weights(cache: ImageCache, dataset_probabilities: np.ndarray) -> np.ndarray:
    """The probability [P] of drawing each person."""
    people, sizes = cache.people, cache.sizes.numpy(force=True)[cache.image_indices]
    lengths = ((people.boxes[:, 2:] - people.boxes[:, :2]) / sizes).max(1) * cache.pixels.size(-1)
    joint_counts = np.isfinite(people.joints_2d[..., 0]).sum(1)
    weights = (lengths / _FULL_WEIGHT_PIXELS).clip(_MIN_SIZE_WEIGHT, 1)
    sources = cache.source_indices[cache.image_indices]
    is_labelled_source = np.bincount(sources, joint_counts) > 0  # a teacher labels the others
    weights *= np.where(is_labelled_source[sources], joint_counts / _FULL_WEIGHT_JOINTS, 1).clip(
        0, 1
    )
    return weights * dataset_probabilities[sources] / np.bincount(sources, weights)[sources]


def _sample_frames(
    low: Tensor, high: Tensor, sizes: Tensor, random: BatchRandom, probability: float
) -> tuple[Tensor, Tensor]:
    """The corners [B, 2] of each image, or of a part that truncates the box: mostly its legs."""
    edge = random.sample_uniform(0, 1, 1) / max(probability, 1e-9)
    is_left, is_top, is_right, is_bottom = (
        (start <= edge) & (edge < end)
        for start, end in ((0, 0.1), (0.1, 0.17), (0.17, 0.27), (0.27, 1))
    )
    lost = (high - low) * (0.1 + random.sample_uniform(0, 1, 1) * (0.3 + 0.25 * is_bottom))
    return (
        (low + lost).where(torch.cat([is_left, is_top], -1), 0),
        (high - lost).where(torch.cat([is_right, is_bottom], -1), sizes),
    )
