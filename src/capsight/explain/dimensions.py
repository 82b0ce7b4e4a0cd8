"""The response of one class capsule's pose to the properties of a moving shape.

These are VideoCapsuleNet's Figures 5 and 7 to 10, standardized as in its Appendix A.
"""

import dataclasses
import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from matplotlib.figure import Figure

from capsight.evaluate.capsules import encode_clip, iterate_clips
from capsight.media.sources import read_frames
from capsight.predict import ActionPredictor
from capsight.synthetic.motion import MotionClip

_MOTION_CLASS = "linear"
_REFERENCE_CLIPS_PER_SAMPLE = 16
_MIN_STATISTICS_CLIPS = 16


class Factor(NamedTuple):
    values: np.ndarray  # they span the generator's range
    unit: str


FACTORS = {
    "direction": Factor(np.linspace(0, 1.75 * math.pi, 8), "radians, clockwise from rightwards"),
    "speed": Factor(np.linspace(3, 9, 7), "pixels per frame"),
    "size": Factor(np.linspace(7, 18, 7), "radius in pixels"),
    "rotation": Factor(np.linspace(-math.pi, math.pi, 7), "radians over the clip"),
    "zoom": Factor(np.exp(np.linspace(-0.4, 0.4, 7)), "scale of the last frame over the first"),
}


class CapsuleProbe:
    """One class capsule, with the mean and deviation of its pose over clips of linear motion.

    `class_name` defaults to "linear", or else to the most frequent prediction for those clips.
    """

    def __init__(
        self, predictor: ActionPredictor, class_name: str | None, sample_count: int
    ) -> None:
        self._predictor, self._sample_count = predictor, sample_count
        self._rng, classes = np.random.default_rng(0), predictor.card.classes
        self._reference_clips = self._sample_clips(_REFERENCE_CLIPS_PER_SAMPLE * sample_count)
        poses, activations = self._encode_clips(self._reference_clips)
        predictions = activations.argmax(1)
        self.class_name = class_name or (
            _MOTION_CLASS
            if _MOTION_CLASS in classes
            else classes[np.bincount(predictions).argmax()]
        )
        self._class_index = classes.index(self.class_name)
        self._reference_poses = poses[:, self._class_index]
        # The paper uses only correctly classified clips, if there are enough for a deviation.
        correct_poses = self._reference_poses[predictions == self._class_index]
        if len(correct_poses) < _MIN_STATISTICS_CLIPS:
            correct_poses = self._reference_poses
        self._mean, self._deviation = correct_poses.mean(0), correct_poses.std(0) + 1e-12

    def sweep_factor(self, factor: str) -> np.ndarray:
        """Return (mean - pose) / deviation [values, samples, 16], with new clips for each value."""
        poses = []
        for value in FACTORS[factor].values:
            clips = self._sample_clips(self._sample_count)
            modified_clips = (dataclasses.replace(clip, **{factor: value}) for clip in clips)
            poses.append(self._encode_clips(modified_clips)[0][:, self._class_index])
        return (self._mean - np.array(poses)) / self._deviation

    def compute_explained_variance(self, factor: str) -> float:
        """Return the held-out R² of a linear regression of `factor` on the pose."""
        targets = np.array([getattr(clip, factor) for clip in self._reference_clips])[:, None]
        if factor == "direction":
            targets = np.hstack([np.cos(targets), np.sin(targets)])
        standardized = (self._reference_poses - self._mean) / self._deviation
        inputs = np.column_stack([standardized, np.ones(len(targets))])
        coefficients = np.linalg.lstsq(inputs[::2], targets[::2])[0]
        errors = inputs[1::2] @ coefficients - targets[1::2]
        return max(0.0, float(1 - np.square(errors).mean(0).sum() / targets[1::2].var(0).sum()))

    def _sample_clips(self, count: int) -> list[MotionClip]:
        return [MotionClip.random(self._rng, _MOTION_CLASS) for _ in range(count)]

    def _encode_clips(self, clips: Iterable[MotionClip]) -> tuple[np.ndarray, np.ndarray]:
        """Return poses [N, K, 16] and activations [N, K]."""
        preprocessing, capsules = self._predictor.card.preprocessing, []
        for clip in clips:
            frames = read_frames(clip.render()[0], 1 / preprocessing.interval)
            first_clip = next(iterate_clips(frames, preprocessing))
            capsules.append(encode_clip(self._predictor, first_clip).classes)
        poses, activations = map(torch.cat, zip(*capsules, strict=True))
        return poses.flatten(2).numpy(force=True), activations.numpy(force=True)


def draw_sweep(sweep: np.ndarray, factor: str, class_name: str) -> Figure:
    """Plot the mean, within two standard errors, of each entry of the 4x4 pose."""
    values, unit = FACTORS[factor]
    means, margins = sweep.mean(1).T, 2 * sweep.std(1).T / math.sqrt(sweep.shape[1])
    figure = Figure((5.6, 4.6), layout="constrained")
    grid = figure.subplots(4, 4, sharex=True, sharey=True)
    for index, (axes, mean, margin) in enumerate(zip(grid.flat, means, margins, strict=True)):
        axes.axhline(0, color="0.8", linewidth=0.8)
        axes.fill_between(values, mean - margin, mean + margin, alpha=0.25, linewidth=0)
        axes.plot(values, mean, ".-")
        axes.text(0.04, 0.95, str(index + 1), transform=axes.transAxes, va="top", color="0.4")
    figure.suptitle(f"The pose of the capsule '{class_name}', by {factor}", parse_math=False)
    figure.supxlabel(f"{factor} ({unit})", fontsize=10)
    figure.supylabel("(reference mean - mean) / deviation", fontsize=10)
    return figure
