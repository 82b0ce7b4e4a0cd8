"""Random training samples for CapsulePose."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL.Image import Image

from capsight.data.samples import PoseData, PoseSample
from capsight.media.images import read_image
from capsight.media.warp import warp_image
from capsight.structures.boxes import points_in_box
from capsight.structures.crop import Box, Crop, compute_joint_box
from capsight.train.augment import augment_appearance, jitter_crop, occlude_patch
from capsight.train.cache import load_cached_person
from capsight.train.recipe import PoseRecipe

# With fewer labeled joints than this, their bounding box does not approximate the person's.
_MIN_LABELED_FRACTION = 0.5


def compute_dataset_probabilities(recipe: PoseRecipe, datasets: Sequence[PoseData]) -> np.ndarray:
    """Return each data set's fraction of the samples that show a person."""
    generated = np.array([dataset.generated for dataset in datasets])
    # Square-root weighting keeps a large noisy data set from dominating a small clean one.
    weights = np.sqrt([len(dataset.splits["train"]) for dataset in datasets])
    if generated.any() and not generated.all():
        weights[generated] *= recipe.synthetic_fraction / weights[generated].sum()
        weights[~generated] *= (1 - recipe.synthetic_fraction) / weights[~generated].sum()
    return weights / weights.sum()


class PoseSampler:
    """Sample n depends only on the recipe's seed and on n."""

    def __init__(
        self,
        recipe: PoseRecipe,
        datasets: Sequence[PoseData],
        background_paths: list[Path],
        cache_directory: Path,
    ) -> None:
        self.recipe, self.datasets, self.background_paths, self.cache_directory = (
            recipe,
            datasets,
            background_paths,
            cache_directory,
        )
        self.skeleton = datasets[0].skeleton
        self.probabilities = compute_dataset_probabilities(recipe, datasets)

    def __getitem__(self, sample_index: int) -> dict[str, np.ndarray]:
        """2D joints are normalized to the crop and may lie outside it. NaN marks missing labels."""
        recipe, rng = self.recipe, np.random.default_rng([self.recipe.seed, sample_index])
        is_negative = bool(self.background_paths) and rng.random() < recipe.negative_fraction
        sample = self._sample_background(rng) if is_negative else self._sample_person(rng)
        image, joints, box = sample.image, sample.joints_2d, sample.box
        inverse_depth = sample.inverse_depth if recipe.model.predicts_depth else None
        if np.isfinite(joints[:, 0]).mean() > _MIN_LABELED_FRACTION:
            if rng.random() < recipe.augmentation.truncation_probability:
                window = _sample_truncation_box(
                    compute_joint_box(joints, image.size), image.size, rng
                )
                image, joints = image.crop(window), joints - window[:2]
                inverse_depth = inverse_depth and inverse_depth.crop(window)
                box = compute_joint_box(joints, image.size)
            elif rng.random() < recipe.augmentation.tight_box_probability:
                box = compute_joint_box(joints, image.size)
        crop = jitter_crop(recipe.preprocessing.get_crop(image.size, box), rng, recipe.augmentation)
        if not self.skeleton.mirror_pairs:  # it may have left and right joints that are not paired
            crop = dataclasses.replace(crop, mirror=False)
        pixels = augment_appearance([warp_image(image, crop)], rng, recipe.augmentation)
        patch = occlude_patch(pixels, rng, recipe.augmentation)

        joints_2d = crop.to_crop(joints)
        visible = points_in_box(joints, (0, 0, *image.size)) & points_in_box(
            joints_2d, (0, 0, 1, 1)
        )
        visible &= ~points_in_box(joints_2d, patch)
        visibility = np.where(np.isnan(joints[:, 0]), np.nan, visible)
        if sample.hidden is not None:
            visibility[sample.hidden] = 0
        order = self.skeleton.get_flip_indices() if crop.mirror else slice(None)
        return {
            "pixels": pixels[0],
            "joints_2d": joints_2d[order].astype(np.float32),
            "joints_3d": self._transform_joints_3d(sample, crop)[order].astype(np.float32),
            "visible": visibility[order].astype(np.float32),
            "has_person": np.array(not is_negative),
            **(
                {"inverse_depth": _warp_depth_map(inverse_depth, crop)}
                if recipe.model.predicts_depth
                else {}
            ),
        }

    def _sample_person(self, rng: np.random.Generator) -> PoseSample:
        dataset_index = rng.choice(len(self.datasets), p=self.probabilities)
        samples = self.datasets[dataset_index].splits["train"]
        index = int(rng.integers(len(samples)))
        if self.datasets[dataset_index].generated:
            return samples[index]
        path, side = (
            self.cache_directory / f"{dataset_index}-{index}",
            self.recipe.preprocessing.side,
        )
        return load_cached_person(path, lambda: samples[index], 2 * side)

    def _sample_background(self, rng: np.random.Generator) -> PoseSample:
        index, count = rng.integers(len(self.background_paths)), len(self.skeleton.joints)
        joints, hidden = np.full((count, 2), np.nan), np.ones(count, bool)
        image = load_cached_person(
            self.cache_directory / f"scene-{index}",
            lambda: PoseSample(read_image(self.background_paths[index]), joints),
            3 * self.recipe.preprocessing.side,
        ).image
        extent = rng.uniform(0.15, 1, 2) * image.size
        corner = rng.random(2) * (image.size - extent)
        return PoseSample(image, joints, box=(*corner, *corner + extent), hidden=hidden)

    def _transform_joints_3d(self, sample: PoseSample, crop: Crop) -> np.ndarray:
        if sample.joints_3d is None:
            return np.full((len(sample.joints_2d), 3), np.nan)
        joints = sample.joints_3d / self.recipe.preprocessing.reach
        return np.column_stack([joints[:, :2] @ crop.get_orientation(), joints[:, 2]])


def _warp_depth_map(depth_map: Image | None, crop: Crop) -> np.ndarray:
    """Return the crop [H, W] of a grayscale depth map in [0, 1], or NaN if there is none."""
    if depth_map is None:
        return np.full(crop.size[::-1], np.nan, np.float32)
    return np.asarray(warp_image(depth_map, crop), np.float32) / 255


def _sample_truncation_box(
    box: Box, size: tuple[int, int], rng: np.random.Generator
) -> tuple[int, int, int, int]:
    """Sample an image region that truncates the person in `box`, most often at the legs."""
    edge = rng.choice(4, p=(0.1, 0.05, 0.1, 0.75))
    removed_fraction = rng.uniform(0.1, 0.65 if edge == 3 else 0.4)
    window = [0, 0, *size]
    position = box[edge] + removed_fraction * (box[(edge + 2) % 4] - box[edge])
    window[edge] = int(position) + (edge > 1)
    return window[0], window[1], window[2], window[3]
