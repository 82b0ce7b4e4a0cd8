"""Random training clips for VideoCapsuleNet."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from capsight.data.samples import ActionData, ActionSample, Track
from capsight.media.sources import read_frames
from capsight.media.warp import warp_image
from capsight.structures.crop import Crop, Size
from capsight.train.action.silhouettes import Silhouettes
from capsight.train.augment import (
    augment_appearance,
    jitter_crop,
    occlude_patch,
    sample_scale_factor,
)
from capsight.train.cache import CachedVideo, InMemoryVideo
from capsight.train.recipe import ActionRecipe

NO_ACTION = -1
_UNLABELED = 128  # the mask value inside a box that has no pixel labels
_MAX_ACTORS = 16
_MIN_VISIBLE_FRACTION = 0.25  # of an actor's box
_MAX_CENTER_OFFSET = 0.35  # of the anchor actor from the crop's center, in crop sizes
_EDGE_MIDPOINTS = np.array([[0, 0.5], [1, 0.5], [0.5, 0], [0.5, 1]])


class _Clip(NamedTuple):
    pixels: np.ndarray  # [F, H, W, 3]
    masks: np.ndarray  # [F, H, W]
    is_labeled: np.ndarray  # [F]
    actors: list[tuple[int, np.ndarray]]  # class index, and boxes [F, 4] in pixels or NaN


class ActionSampler:
    """Sample n depends only on the recipe's seed and on n."""

    def __init__(
        self,
        recipe: ActionRecipe,
        datasets: Sequence[ActionData],
        classes: Sequence[str],
        background_paths: list[Path],
        cache_directory: Path,
    ) -> None:
        self.recipe, self.datasets, self.classes = recipe, datasets, classes
        self.background_paths, self.cache_directory = background_paths, cache_directory
        self.silhouettes = Silhouettes(recipe.silhouettes)
        sizes = np.array([len(dataset.splits["train"]) for dataset in datasets])
        self.probabilities = sizes / sizes.sum()

    def __getitem__(self, sample_index: int) -> dict[str, np.ndarray]:
        """`classes` is the class of the actor in `boxes[0]`, or NO_ACTION."""
        recipe, rng = self.recipe, np.random.default_rng([self.recipe.seed, sample_index])
        width, height = recipe.crop_size
        if rng.random() < recipe.augmentation.side_by_side_probability:
            left_width = int(width * rng.uniform(0.35, 0.65))
            clip = _concatenate_clips(
                self._sample_clip(rng, (left_width, height)),
                self._sample_clip(rng, (width - left_width, height)),
            )
        else:
            clip = self._sample_clip(rng, recipe.crop_size)
        boxes = np.full((_MAX_ACTORS, len(clip.pixels), 4), np.nan, np.float32)
        for row, (_, actor_boxes) in zip(boxes, clip.actors, strict=False):
            row[:] = actor_boxes / (recipe.crop_size * 2)
        return {
            "pixels": clip.pixels,
            "masks": clip.masks,
            "labelled": clip.is_labeled,
            "boxes": boxes,
            "classes": np.array(clip.actors[0][0] if clip.actors else NO_ACTION),
        }

    def _sample_clip(self, rng: np.random.Generator, crop_size: Size) -> _Clip:
        recipe = self.recipe
        sample, video = self._sample_video(rng)
        tracks = [sample.tracks[index] for index in rng.permutation(len(sample.tracks))]
        all_indices = np.arange(len(video.times))
        labeled_indices = all_indices if sample.labelled is None else sample.labelled
        is_on_track = tracks and rng.random() >= recipe.uniform_clip_fraction
        anchor_track = tracks[0] if is_on_track else None
        candidates = anchor_track.indices if anchor_track else labeled_indices
        anchor = int(min(rng.choice(candidates), all_indices[-1]))
        indices = self._sample_frame_indices(video.times, anchor, rng)
        images = video.read_images(indices)
        crops = self._sample_crops(
            images[0].size, crop_size, anchor_track and anchor_track.get_box(anchor), rng
        )

        pixels = augment_appearance(
            [*map(warp_image, images, crops, strict=False)], rng, recipe.augmentation
        )
        occlude_patch(pixels, rng, recipe.augmentation)
        masks = [
            warp_image(self._render_mask(sample, index, images[0].size), crop)
            for index, crop in zip(indices, crops, strict=True)
        ]
        actors = [
            (self.classes.index(track.label), boxes)
            for track in tracks
            if np.isfinite(boxes := _transform_boxes(crops, track, indices, images[0].size)).any()
        ]
        return _Clip(
            pixels, np.stack([*map(np.asarray, masks)]), np.isin(indices, labeled_indices), actors
        )

    def _sample_video(
        self, rng: np.random.Generator
    ) -> tuple[ActionSample, InMemoryVideo | CachedVideo]:
        if self.background_paths and rng.random() < self.recipe.negative_fraction:
            path = self.background_paths[index := int(rng.integers(len(self.background_paths)))]
            name, sample = f"scene-{index}", ActionSample("", (), lambda: read_frames(path))
        else:
            dataset_index = rng.choice(len(self.datasets), p=self.probabilities)
            dataset = self.datasets[dataset_index]
            index = int(rng.integers(len(dataset.splits["train"])))
            name, sample = f"{dataset_index}-{index}", dataset.splits["train"][index]
            if dataset.generated:
                return sample, InMemoryVideo(sample)
        return sample, CachedVideo(self.cache_directory / name, sample, self._get_cached_size)

    def _get_cached_size(self, source: Size) -> Size:
        width, height = self.recipe.preprocessing.get_crop(source).size
        scale = min(width, height) * min(self.recipe.augmentation.max_zoom, 1.15) / min(source)
        return max(1, round(scale * source[0])), max(1, round(scale * source[1]))

    def _sample_frame_indices(
        self, times: np.ndarray, anchor: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Sample evenly timed frames that include `anchor`. A short video repeats its last one."""
        preprocessing = self.recipe.preprocessing
        speed_factor = sample_scale_factor(rng, self.recipe.augmentation.max_speed_factor)
        offsets = preprocessing.interval * speed_factor * np.arange(preprocessing.frames)
        # Choose among the start times that leave the least of the clip outside the video.
        starts = times[anchor] - offsets
        overrun = (starts + offsets[-1] - times[-1]).clip(0)
        outside = (-starts).clip(0) * preprocessing.frames + overrun
        start = rng.choice(starts[outside <= outside.min() + 1e-6])
        return np.searchsorted((times[1:] + times[:-1]) / 2, start + offsets)

    def _sample_crops(
        self, source: Size, crop_size: Size, actor_box: np.ndarray | None, rng: np.random.Generator
    ) -> list[Crop]:
        """Sample one crop per frame near `actor_box`, at the scale that prediction uses."""
        preprocessing, augmentation = self.recipe.preprocessing, self.recipe.augmentation
        full_crop = preprocessing.get_crop(source)
        extent = np.multiply(crop_size, source) / full_crop.size
        center = full_crop.center + (source - extent).clip(0) * rng.uniform(-0.5, 0.5, 2)
        if actor_box is not None and self.recipe.model.boxes is not None:
            actor_center = (actor_box[:2] + actor_box[2:]) / 2 * source
            radius, max_offset = _MAX_CENTER_OFFSET * extent, (source - extent).clip(0) / 2
            center = center.clip(actor_center - radius, actor_center + radius)
            center = center.clip(full_crop.center - max_offset, full_crop.center + max_offset)
        crop = jitter_crop(Crop(tuple(center), tuple(extent), crop_size), rng, augmentation)
        drift = augmentation.max_camera_drift * extent * rng.uniform(-1, 1, 2) * rng.random() ** 2
        return [
            dataclasses.replace(crop, center=tuple(crop.center + fraction * drift))
            for fraction in np.linspace(-0.5, 0.5, preprocessing.frames)
        ]

    def _render_mask(self, sample: ActionSample, index: int, size: Size) -> Image.Image:
        """Render the target mask. Without a box head, filled boxes count as foreground."""
        mask = np.zeros(size[::-1], np.uint8)
        for track_index, track in enumerate(sample.tracks):
            if (box := track.get_box(index)) is None:
                continue
            silhouette = track.get_mask(index, size)
            if silhouette is None:
                silhouette = self.silhouettes.get_mask(sample.name, track_index, index, box, size)
            is_foreground = silhouette is not None or self.recipe.model.boxes is None
            pixels = track.get_mask_or_box(index, size) if silhouette is None else silhouette
            np.maximum(mask, pixels * np.uint8(255 if is_foreground else _UNLABELED), out=mask)
        return Image.fromarray(mask)


def _transform_boxes(
    crops: list[Crop], track: Track, indices: np.ndarray, source: Size
) -> np.ndarray:
    """Return the track's boxes [F, 4] in crop pixels; NaN where absent or mostly truncated."""
    boxes = np.full((len(crops), 4), np.nan)
    for row, crop, index in zip(boxes, crops, indices, strict=True):
        if (box := track.get_box(index)) is not None:
            points = crop.to_crop((box[:2] + _EDGE_MIDPOINTS * (box[2:] - box[:2])) * source)
            corners = np.stack([points.min(0), points.max(0)])
            clipped = corners.clip(0, 1)
            visible_area, area = np.ptp(clipped, axis=0).prod(), np.ptp(corners, axis=0).prod()
            if visible_area > _MIN_VISIBLE_FRACTION * area:
                row[:] = (clipped * crop.size).ravel()
    return boxes


def _concatenate_clips(left: _Clip, right: _Clip) -> _Clip:
    """Place two clips side by side, so that the network learns one action per actor."""
    shift = np.array([left.pixels.shape[2], 0] * 2)
    actors = left.actors + [(label, boxes + shift) for label, boxes in right.actors]
    if left.actors and right.actors and shift[0] % 2:  # either side's actor may come first
        actors.insert(0, actors.pop(len(left.actors)))
    pixels, masks = (np.concatenate(arrays, 2) for arrays in zip(left[:2], right[:2], strict=True))
    return _Clip(pixels, masks, left.is_labeled & right.is_labeled, actors)
