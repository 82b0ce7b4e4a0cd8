"""Short videos for the actor head: excerpts, animated photos and test patterns."""

import io
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
import torch
from PIL import Image, ImageOps
from torch.nn import functional

from capsight.data.samples import ActionSample
from capsight.media.frame import DEFAULT_FPS, Frame
from capsight.weights.card import ActionPreprocessing

_SYNTHETIC_SIZE = 224, 168
_STATIC_PROBABILITY, _PAN_PROBABILITY = 0.25, 0.3
_MAX_DEFORMATION, _MAX_PAN = 0.25, 0.1  # in half image sides
_MAX_NOISE = 2.0  # gray levels


def select_samples(samples: Iterable[ActionSample], count_per_class: int) -> list[ActionSample]:
    """Return up to `count_per_class` evenly spaced samples of each class."""
    samples = [sample for sample in samples if sample.label]
    totals, counts = Counter(sample.label for sample in samples), Counter[str | None]()
    selected = []
    for sample in samples:
        counts[sample.label] += 1
        if counts[sample.label] * count_per_class % totals[sample.label] < count_per_class:
            selected.append(sample)
    return selected


def read_excerpt(sample: ActionSample, preprocessing: ActionPreprocessing) -> Iterator[Frame]:
    """Yield the frames of one clip around the middle of the first track."""
    duration = (preprocessing.frames - 1) * preprocessing.interval
    middle_index = int(np.median(sample.tracks[0].indices))
    start_index = max(0, middle_index - int(duration * DEFAULT_FPS * 0.6))
    return limit_duration(itertools.islice(sample.frames(), start_index, None), duration)


def limit_duration(frames: Iterable[Frame], seconds: float) -> Iterator[Frame]:
    """Yield the frames that are at most `seconds` after the first."""
    start_time = None
    for frame in frames:
        start_time = frame.time if start_time is None else start_time
        if frame.time - start_time > seconds:
            return
        yield frame


def animate_image(
    image: Image.Image, preprocessing: ActionPreprocessing, rng: np.random.Generator
) -> list[Frame]:
    """Return one clip of `image` with compression, noise, and often a deformation and a pan.

    Without these, the head would learn to reject only what is sharp and perfectly still.
    """
    width, height = _SYNTHETIC_SIZE
    scale = rng.uniform(0.7, 1.4)
    image = ImageOps.fit(image.convert("RGB"), (round(scale * width), round(scale * height)))
    image.save(buffer := io.BytesIO(), "JPEG", quality=int(rng.integers(30, 90)))
    pixels = torch.tensor(np.array(Image.open(buffer), np.float32)).movedim(-1, 0)

    grid = np.stack(np.meshgrid(np.linspace(-1, 1, width), np.linspace(-1, 1, height)), -1)
    distances = np.linalg.norm(grid - rng.uniform(-0.4, 0.4, 2), axis=-1, keepdims=True)
    falloff = np.exp(-((distances / rng.uniform(0.3, 0.6)) ** 2))
    amplitude = 0.05 if rng.random() < _STATIC_PROBABILITY else 1.0
    deformation = amplitude * _MAX_DEFORMATION * rng.uniform(-1, 1, 2) * falloff
    pan = amplitude * _MAX_PAN * rng.uniform(-1, 1, 2) * (rng.random() < _PAN_PROBABILITY)
    phases = np.linspace(-0.5, 0.5, preprocessing.frames)[:, None, None, None]
    grids = grid + np.sin(rng.uniform(0.5, 2) * np.pi * phases) * deformation + phases * pan
    warped = functional.grid_sample(
        pixels.expand(len(grids), -1, -1, -1),
        torch.tensor(grids, dtype=torch.float32),
        padding_mode="border",
        align_corners=True,
    )
    noise = rng.normal(0.5, rng.uniform(0, _MAX_NOISE), (len(grids), height, width, 1))
    clip = (warped.movedim(1, -1).numpy() + noise).clip(0, 255).astype(np.uint8)
    interval = preprocessing.interval
    return [
        Frame.from_image(Image.fromarray(frame), index, index * interval, interval)
        for index, frame in enumerate(clip)
    ]


def generate_test_pattern(rng: np.random.Generator) -> Image.Image:
    """Return random bars, tiles or gradients."""
    row_count, column_count = rng.choice([1, 1, 2, 3, 8]), rng.integers(3, 12)
    levels = rng.choice([2, 256])
    colors = rng.integers(0, levels, (row_count, column_count, 3)) * (255 // (levels - 1))
    resampling = Image.Resampling.NEAREST if rng.random() < 0.8 else Image.Resampling.BILINEAR
    return Image.fromarray(colors.astype(np.uint8)).resize(_SYNTHETIC_SIZE, resampling)
