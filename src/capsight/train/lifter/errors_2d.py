"""The 2D errors of a pose model: measured on labeled images, and added to projected motion."""

from typing import NamedTuple

import numpy as np
from pydantic import BaseModel
from scipy.special import ndtr

from capsight.kinematics.features import INPUT_FLIP_INDICES, INPUT_JOINTS
from capsight.structures.skeleton import BODY

_NAMES = [BODY.joints[index] for index in INPUT_JOINTS]
_SCORE_BIN_EDGES = np.array([0.1, 0.3, 0.5, 0.65, 0.8, 0.9, 1.0])
_RAYLEIGH_MEDIAN = 1.177  # in standard deviations


class Confusion(NamedTuple):
    """Joints that are detected on the opposite side of the body for a few frames."""

    joints: tuple[str, ...]
    probability: float  # for each window


_CONFUSIONS = (
    Confusion(("left_knee", "left_ankle", "right_knee", "right_ankle"), 0.14),
    Confusion(("left_ankle", "right_ankle"), 0.1),
    Confusion(("left_knee", "left_ankle"), 0.08),
    Confusion(("right_knee", "right_ankle"), 0.08),
    Confusion(("left_knee",), 0.04),
    Confusion(("right_knee",), 0.04),
    Confusion(("left_ankle",), 0.08),
    Confusion(("right_ankle",), 0.08),
    Confusion(("left_wrist",), 0.05),
    Confusion(("right_wrist",), 0.05),
    Confusion(("left_elbow", "left_wrist", "right_elbow", "right_wrist"), 0.03),
    Confusion(tuple(_NAMES), 0.04),
)


class ErrorModel(BaseModel, frozen=True):
    """Errors are standard deviations along one axis, over the longer side of the person's box."""

    score_quantiles: list[list[float]]  # [len(INPUT_JOINTS), 11]
    scores: list[float]
    errors: list[float]  # at each of `scores`
    joint_factors: list[float]  # [len(INPUT_JOINTS)], which multiply `errors`

    @classmethod
    def from_measurements(cls, distances: np.ndarray, scores: np.ndarray) -> ErrorModel:
        """Fit `distances` to the labels (NaN without a label) and `scores`, both [N, joints]."""
        is_used = np.isfinite(distances) & (scores > _SCORE_BIN_EDGES[0])
        bins = np.where(is_used, np.digitize(scores, _SCORE_BIN_EDGES[1:-1]), -1)
        masks = [bins == index for index in np.unique(bins[is_used])]
        bin_scores = [float(np.median(scores[mask])) for mask in masks]
        errors = [float(np.median(distances[mask])) / _RAYLEIGH_MEDIAN for mask in masks]
        ratios = distances / _RAYLEIGH_MEDIAN / np.interp(scores, bin_scores, errors)
        factors = [
            float(np.median(column[mask])) if mask.any() else 1.5
            for column, mask in zip(ratios.T, is_used.T, strict=True)
        ]
        quantiles = np.quantile(scores, np.linspace(0, 1, 11), axis=0).T
        return cls(
            score_quantiles=quantiles.round(3).tolist(),
            scores=np.round(bin_scores, 3).tolist(),
            errors=np.round(errors, 4).tolist(),
            joint_factors=np.round(factors, 2).tolist(),
        )

    def corrupt_points(
        self, points: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return `points` [B, T, joints, 2] as the pose model might detect them, and scores."""
        batch_size, length, joint_count, _ = points.shape
        sizes = np.ptp(points, axis=2).max(-1)[..., None]
        quality = 0.8 * sample_drift(rng, (batch_size, length, joint_count))
        # A person who is filmed for analysis is easier than the average labeled one.
        quality += rng.normal(0.7, 0.6, (batch_size, 1, 1))
        table = np.array(self.score_quantiles)
        # One interpolation serves all joints: their tables are laid end to end.
        positions = 10 * ndtr(quality) + 11 * np.arange(joint_count)
        scores = np.interp(positions, np.arange(table.size), table.ravel())
        deviations = np.interp(scores, self.scores, self.errors) * self.joint_factors * sizes
        # The measured errors include those of the labels, and of crowded low-resolution images.
        deviations *= rng.uniform(0.25, 0.9, (batch_size, 1, 1))
        deviations *= np.exp(0.4 * sample_drift(rng, scores.shape))

        points = points.copy()
        for confusion in _CONFUSIONS:
            rows = np.flatnonzero(rng.random(batch_size) < confusion.probability)
            is_active = sample_drift(rng, (len(rows), length), constant=0.1, white=0.3) > 0.9
            mask = is_active[..., None] & np.isin(_NAMES, confusion.joints)
            points[rows] = np.where(
                mask[..., None], points[rows][:, :, INPUT_FLIP_INDICES], points[rows]
            )
            scores[rows] *= np.where(mask, rng.uniform(0.5, 0.95, mask.shape), 1)
        points = points + deviations[..., None] * sample_drift(rng, points.shape)
        # Other pose models calibrate their scores differently.
        scores **= np.exp(rng.normal(0, 0.3, (batch_size, 1, 1)))
        scores *= _sample_visibility(points, rng)
        return points.astype(np.float32), scores.astype(np.float32)


def sample_drift(
    rng: np.random.Generator, shape: tuple[int, ...], constant: float = 0.25, white: float = 0.25
) -> np.ndarray:
    """Return unit Gaussian noise [B, T, ...] that is correlated along T.

    `constant` and `white` are fractions of the variance; the rest has a time constant of 4 frames.
    """
    batch_size, length = shape[:2]
    lags = np.abs(np.subtract.outer(np.arange(length), np.arange(length)))
    covariance = constant + white * (lags == 0) + (1 - constant - white) * np.exp(-(lags**2) / 32)
    noise = rng.standard_normal((batch_size, length, int(np.prod(shape[2:]))), np.float32)
    return (np.linalg.cholesky(covariance).astype(np.float32) @ noise).reshape(shape)


def _sample_visibility(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Truncation by the image border, occluded joints, missing frames and ends of tracks."""
    batch_size, length, joint_count, _ = points.shape
    borders = rng.choice(4, batch_size, p=(0.6, 0.16, 0.12, 0.12))
    normals = np.array([(0, 1), (0, -1), (1, 0), (-1, 0)])[borders]
    depths = np.einsum("btjc,bc->btj", points, normals)
    low, high = depths.min((1, 2)), depths.max((1, 2))
    fractions = np.where(borders == 0, 0.35, 0.7)
    limits = np.where(
        rng.random(batch_size) < 0.2, low + rng.uniform(fractions, 1) * (high - low), high
    )
    is_visible = depths <= limits[:, None, None]
    is_visible &= rng.random((batch_size, 1, joint_count)) > 0.01
    is_visible &= sample_drift(rng, (batch_size, length, 1), constant=0.5, white=0.1) < 2.2
    frames = np.arange(length)[:, None]
    start, end = rng.integers(-6 * length, 0.6 * length, (2, batch_size, 1, 1))
    return is_visible & (frames >= start) & (frames < length - end)
