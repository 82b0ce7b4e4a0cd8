"""The temporal lifting network in NumPy. `capsight.train.lifter` trains its weights."""

import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors.numpy import load_file

from capsight.kinematics import features as layout
from capsight.kinematics.features import LIFTER_RATE, WINDOW_LENGTH
from capsight.kinematics.signals import filter_series, interpolate_series

WEIGHTS_PATH = Path(__file__).with_name("lifter.safetensors")
# Even and odd frames are lifted separately, which doubles the network's rate.
SAMPLE_RATE = 2 * LIFTER_RATE
WINDOW_STRIDE = WINDOW_LENGTH  # frames at SAMPLE_RATE, so that windows overlap by half


class LiftedMotion(NamedTuple):
    """In camera axes, and in meters for a person of REFERENCE_HEIGHT."""

    joints: np.ndarray  # [T, 17, 3], from the pelvis
    hinges: np.ndarray  # [T, 4, 3]
    up: np.ndarray  # [T, 3]
    root: np.ndarray  # [T, 3], the pelvis
    contacts: np.ndarray  # [T, 2], probabilities for the right and the left foot


class Lifter:
    def __init__(self, path: Path) -> None:
        self._weights = {name: array.astype(np.float32) for name, array in load_file(path).items()}
        frames = np.arange(WINDOW_LENGTH)
        lags = frames[None] - frames[:, None] + WINDOW_LENGTH - 1
        block_count = sum(name.endswith(".kernels") for name in self._weights)
        self._mixing_matrices = [
            np.ascontiguousarray(self._weights[f"blocks.{index}.kernels"][:, lags])
            for index in range(block_count)
        ]

    def run_network(self, features: np.ndarray) -> np.ndarray:
        """Map [B, WINDOW_LENGTH, FEATURE_COUNT] to [B, WINDOW_LENGTH, OUTPUT_COUNT]."""
        batch_size = len(features)
        hidden = self._apply_linear("embed", features.reshape(batch_size * WINDOW_LENGTH, -1))
        for index, matrices in enumerate(self._mixing_matrices):
            normalized = hidden - hidden.mean(1, keepdims=True)
            variances = np.einsum("nc,nc->n", normalized, normalized) / hidden.shape[1]
            normalized /= np.sqrt(variances + 1e-5)[:, None]
            groups = normalized.reshape(batch_size, WINDOW_LENGTH, len(matrices), -1)
            mixed = (matrices @ groups.swapaxes(1, 2)).swapaxes(1, 2).reshape(hidden.shape)
            expanded = self._apply_linear(f"blocks.{index}.expand", mixed)
            np.maximum(expanded, 0, out=expanded)
            hidden += self._apply_linear(f"blocks.{index}.project", expanded)
        return 0.1 * self._apply_linear("head", hidden).reshape(batch_size, WINDOW_LENGTH, -1)

    def lift_motion(self, points: np.ndarray, scores: np.ndarray) -> LiftedMotion:
        """Lift a sequence at SAMPLE_RATE, whose length T is a multiple of WINDOW_STRIDE.

        Args:
            points: [T, len(INPUT_JOINTS), 2], from the principal point, in focal lengths.
            scores: [T, len(INPUT_JOINTS)]; at least one frame must have enough detected joints.
        """
        starts = np.arange(0, len(points) - WINDOW_STRIDE, WINDOW_STRIDE)
        even_frames = starts[:, None] + 2 * np.arange(WINDOW_LENGTH)
        frames = np.concatenate([even_frames, even_frames + 1])
        # Odd frames are mirrored: a flip test at no cost, since neighbors are averaged below.
        odd = slice(len(starts), None)
        window_points, window_scores = points[frames].astype(np.float32), scores[frames]
        window_points[odd] = window_points[odd][:, :, layout.INPUT_FLIP_INDICES] * (-1, 1)
        window_scores[odd] = window_scores[odd][:, :, layout.INPUT_FLIP_INDICES]
        features, views = layout.compute_features(window_points, window_scores)
        outputs = self.run_network(features)

        root = outputs[..., layout.ROOT_CHANNELS]
        root[..., :2] *= views.scales[..., None]
        depths = np.exp(root[..., 2:]) / views.scales[..., None]
        root[..., 2] = 1
        root *= depths
        vectors = outputs[..., : layout.ROOT_CHANNELS.stop].reshape(*frames.shape, -1, 3)
        vectors = vectors @ views.rotations
        vectors[odd] = vectors[odd][:, :, layout.OUTPUT_FLIP_INDICES] * layout.OUTPUT_FLIP_SIGNS
        contacts = (1 + np.tanh(5 * outputs[..., layout.CONTACT_CHANNELS])) / 2  # the sigmoid
        contacts[odd] = contacts[odd, :, ::-1]

        taper = np.sin(np.pi * (np.arange(WINDOW_LENGTH) + 0.5) / WINDOW_LENGTH)
        weights = views.is_valid * taper * views.is_valid.mean(1, keepdims=True) ** 2
        rows = np.dstack([vectors.reshape(*frames.shape, -1), contacts, np.ones_like(weights)])
        sums = np.zeros((len(points), rows.shape[-1]))
        for window_frames, window_rows in zip(frames, rows * weights[..., None], strict=True):
            sums[window_frames] += window_rows
        valid_frames = np.flatnonzero(sums[:, -1])
        means = sums[valid_frames, :-1] / sums[valid_frames, -1:]
        means = interpolate_series(np.arange(len(points)), valid_frames, means)
        means = filter_series(means, np.array([0.25, 0.5, 0.25]), "edge")
        joints = means[:, layout.JOINT_CHANNELS].reshape(len(means), -1, 3)
        return LiftedMotion(
            joints - joints[:, :1],
            means[:, layout.HINGE_CHANNELS].reshape(len(means), -1, 3),
            means[:, layout.UP_CHANNELS],
            means[:, layout.ROOT_CHANNELS],
            means[:, layout.CONTACT_CHANNELS],
        )

    def _apply_linear(self, name: str, inputs: np.ndarray) -> np.ndarray:
        outputs = inputs @ self._weights[f"{name}.weight"].T
        outputs += self._weights[f"{name}.bias"]
        return outputs


@functools.cache
def load_shipped_lifter() -> Lifter:
    return Lifter(WEIGHTS_PATH)
