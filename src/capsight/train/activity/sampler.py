"""Training sequences: labeled motion, seen by a random camera through an imperfect pose model."""

import itertools
from collections.abc import Sequence
from importlib.resources import files
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation
from scipy.special import ndtri

from capsight.activity.features import SAMPLE_RATE, compute_features
from capsight.kinematics.features import INPUT_FLIP_INDICES
from capsight.kinematics.vectors import compute_norm
from capsight.structures.segments import ACTIVITY_LABELS
from capsight.train.activity.clips import (
    ANKLES,
    BONE_COUNT,
    BONE_LENGTHS,
    CLIP_RATE,
    ELBOWS,
    HIPS,
    IGNORED,
    KNEES,
    LABEL_INDICES,
    SHOULDERS,
    WRISTS,
    Recording,
    compute_joints,
)
from capsight.train.lifter.errors_2d import ErrorModel, sample_drift
from capsight.train.lifter.motions import HIP_AXIS, SHOULDER_AXIS

SEQUENCE_LENGTH = 64  # samples at SAMPLE_RATE
# How often a sequence is centered on each of ACTIVITY_LABELS.
_LABEL_WEIGHTS = np.array([12, 19, 6, 4, 4, 12, 4, 4, 4, 5, 14, 5, 7])
_MIRRORED_ROWS = [0, 1, 2, 3, 4, 7, 8, 5, 6, 11, 12, 9, 10]
_MOTION_WEIGHT = 0.4  # of sequences drawn by description, relative to those drawn by label


class Batch(NamedTuple):
    features: np.ndarray  # [B, T, FEATURE_COUNT]
    labels: np.ndarray  # [B, T / 2], of the even samples
    bones: np.ndarray  # [B, T / 2, BONE_COUNT, 3], the true directions in body axes
    motions: np.ndarray  # [B], indices into the sampler's descriptions, or IGNORED


class SequenceSampler:
    """Samples from `sources`, each a list of recordings. Small sources are oversampled."""

    def __init__(self, sources: Sequence[Sequence[Recording]]) -> None:
        _, descriptions, clips = zip(*itertools.chain(*sources), strict=True)
        names, motions = np.unique(descriptions, return_inverse=True)
        self._motions = np.where(names[motions] == "", IGNORED, motions)
        self._bones, self._root, self._labels = map(np.concatenate, zip(*clips, strict=True))
        self._frame_counts = np.array([len(clip.root) for clip in clips])
        self._clip_ends = np.cumsum(self._frame_counts)
        source_sizes = [sum(len(each.clip.root) for each in source) for source in sources]
        source_indices = np.repeat(np.arange(len(sources)), source_sizes)
        counts = np.zeros((len(sources), len(ACTIVITY_LABELS) + 1))  # IGNORED indexes the last
        np.add.at(counts, (source_indices, self._labels), 1)
        shares = np.sqrt(counts) / np.maximum(np.sqrt(counts).sum(0), 1)
        weights = shares * [*_LABEL_WEIGHTS, 0] / np.maximum(counts, 1)
        label_weights = weights[source_indices, self._labels]
        # Every described motion is seen, also where no frame of it has a label.
        frame_motions = np.repeat(motions, self._frame_counts)
        motion_weights = (np.bincount(frame_motions) ** -0.4 * (names != ""))[frame_motions]
        motion_weights *= np.array(source_sizes)[source_indices] ** -0.3
        self._cumulative_weights = np.cumsum(
            label_weights / label_weights.sum()
            + _MOTION_WEIGHT * motion_weights / max(motion_weights.sum(), 1e-9)
        )
        errors = files("capsight.train.lifter").joinpath("pose_errors.json").read_text()
        self._error_model = ErrorModel.model_validate_json(errors)

    def sample_batch(self, batch_size: int, rng: np.random.Generator) -> Batch:
        draws = rng.random(batch_size) * self._cumulative_weights[-1]
        anchors = self._cumulative_weights.searchsorted(draws)[:, None]
        clips = self._clip_ends.searchsorted(anchors, side="right")
        steps = CLIP_RATE / SAMPLE_RATE * np.exp(rng.normal(-0.06, 0.16, anchors.shape))
        offsets = np.arange(SEQUENCE_LENGTH) - rng.uniform(2, SEQUENCE_LENGTH - 8, anchors.shape)
        is_short = rng.random(anchors.shape) < 0.15
        radii = np.where(is_short, rng.uniform(4, 16, anchors.shape), np.inf)
        positions = anchors + steps * offsets
        ends = self._clip_ends[clips]
        clipped = positions.clip(ends - self._frame_counts[clips], ends - 1.001)
        frames, fractions = clipped.astype(int), (clipped % 1).astype("f4")[..., None]
        root = self._root[frames] * (1 - fractions) + self._root[frames + 1] * fractions
        frames = np.rint(clipped).astype(int)
        labels = self._labels[frames]

        bones = self._bones[frames]
        points = _project_joints(_sample_bodies(bones, rng), root, rng)
        points, scores = self._error_model.corrupt_points(points, rng)
        _add_pose_failures(points, scores, labels, rng)
        _truncate_bodies(points, scores, labels, rng)
        scores *= ((positions == clipped) & (np.abs(offsets) < radii))[..., None]
        is_mirrored = rng.random(batch_size) < 0.5
        points[is_mirrored], scores[is_mirrored] = mirror_joints(
            points[is_mirrored], scores[is_mirrored]
        )
        features = compute_features(points, scores)
        labels = np.where(features.any(-1), labels, IGNORED)[:, ::2]
        bones = _rotate_to_body_axes(bones[:, ::2], is_mirrored)
        return Batch(features, labels, bones, self._motions[clips[:, 0]])


def mirror_joints(points: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Flip `points` [..., joints, 2] and `scores` [..., joints] horizontally."""
    return points[..., INPUT_FLIP_INDICES, :] * np.array([-1, 1], "f4"), scores[
        ..., INPUT_FLIP_INDICES
    ]


def _rotate_to_body_axes(bones: np.ndarray, is_mirrored: np.ndarray) -> np.ndarray:
    """Rotate `bones` [B, T, BONE_COUNT, 3] about the vertical, so that they face +x."""
    headings = bones[..., 0] + 1j * bones[..., 2]
    forward = -1j * headings[..., HIP_AXIS]
    headings *= (forward.conj() / (np.abs(forward) + 0.1))[..., None]
    bones = np.stack([headings.real, bones[..., 1], headings.imag], axis=-1)
    bones[is_mirrored] = bones[is_mirrored][:, :, _MIRRORED_ROWS] * (1, 1, -1)
    bones[np.ix_(is_mirrored, range(bones.shape[1]), [HIP_AXIS, SHOULDER_AXIS])] *= -1
    return bones


def _sample_bodies(bones: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return joints [B, T, 14, 3] with random proportions, a posture bias and slow sway."""
    batch_size = len(bones)
    lengths = BONE_LENGTHS * rng.normal(1, 0.05, (batch_size, 1, BONE_COUNT))
    lengths[..., 5:9] *= rng.normal(0.98, 0.06, (batch_size, 1, 1))
    lengths[..., :5] *= rng.normal(1, (0.15, 0.03, 0.08, 0.3, 0.1), (batch_size, 1, 5))
    bias, sway = rng.normal(
        0, [[[[[0.04]]]], [[[[0.02]]]]], (2, batch_size, 1, BONE_COUNT, 3)
    ).astype("f4")
    phase = sample_drift(rng, (batch_size, bones.shape[1], BONE_COUNT, 1), white=0.01)
    return compute_joints(bones + bias + sway * phase, lengths.astype("f4"))


def _project_joints(joints: np.ndarray, root: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the image points [B, T, 14, 2] in a low, level, high or oblique camera."""
    batch_size = len(root)
    root = root - root.mean(1, keepdims=True)
    is_level = rng.random(batch_size) < 0.7
    elevations = np.where(is_level, rng.normal(10, 9, batch_size), rng.uniform(-12, 55, batch_size))
    azimuths, rolls = rng.uniform(0, 360, batch_size), rng.normal(0, np.where(is_level, 2.5, 7))
    distances = np.exp(rng.normal(np.log(3.3), 0.5, batch_size)).clip(1.5)
    world = Rotation.from_euler("XY", np.column_stack([180 + elevations, azimuths]), degrees=True)
    off_axis = np.column_stack([rolls, *rng.normal(0, [[7], [13]], (2, batch_size))])
    camera = Rotation.from_euler("ZXY", off_axis, degrees=True)
    rotations = (camera * world).as_matrix().astype("f4").mT
    root = root @ rotations
    distances += np.abs(root[..., 2]).max(1) + 0.5 * np.abs(root[..., 0]).max(1)
    root += camera.apply(distances[:, None] * (0, 0, 1)).astype("f4")[:, None]
    joints = (joints.reshape(batch_size, -1, 3) @ rotations).reshape(joints.shape)
    joints += root[:, :, None]
    points = joints[..., :2] / np.maximum(joints[..., 2:], 0.4)

    # A handheld camera shakes, and may follow the person.
    pelvis = points[:, :, HIPS].mean(2, keepdims=True)
    is_moving = rng.random((batch_size, 1, 1, 1)) < 0.25
    following = rng.uniform(0, (1.4, 0.5), (batch_size, 1, 1, 2)).clip(max=1)
    shake = 0.04 * rng.random((batch_size, 1, 1, 1)) * sample_drift(rng, pelvis.shape, white=0.01)
    shifts = is_moving * (shake / distances[:, None, None, None] * 2 - following * pelvis)
    return points + shifts.astype("f4")


def _truncate_bodies(
    points: np.ndarray, scores: np.ndarray, labels: np.ndarray, rng: np.random.Generator
) -> None:
    """In place: a close-up, in which the pose model puts the hidden joints inside the image."""
    is_low = np.isin(labels, [LABEL_INDICES["lying"], LABEL_INDICES["falling"]]).any(1)
    rows = np.flatnonzero((rng.random(len(points)) < 0.12) & ~is_low)
    if not len(rows):
        return
    selected, shape = points[rows], (len(rows), 1, 1)
    shoulders, hips = (
        selected[:, :, joints, 1].mean((1, 2)).reshape(shape) for joints in (SHOULDERS, HIPS)
    )
    trunk, depths = np.abs(hips - shoulders), rng.uniform(0.35, 1.9, shape)
    border = shoulders + depths * trunk
    is_hidden = selected[..., 1] > border
    noise = (
        sample_drift(rng, selected.shape, 0.6, 0.15)
        * trunk[..., None]
        * rng.uniform(0.05, 0.4, (*shape, 1))
    )
    guesses = np.stack([selected[..., 0] + noise[..., 0], border - np.abs(noise[..., 1])], -1)
    points[rows] = np.where(is_hidden[..., None], guesses, selected)
    factors = rng.uniform(-0.3, 0.7, shape).clip(0) * rng.random((len(rows), 1, points.shape[2]))
    scores[rows] *= np.where(is_hidden, factors, 1)
    # Without the hips, nothing shows whether a person stands or sits.
    is_static = np.isin(labels[rows], [LABEL_INDICES["standing"], LABEL_INDICES["sitting"]])
    labels[rows] = np.where(
        is_static & (depths[..., 0] < 0.9), LABEL_INDICES["unknown"], labels[rows]
    )


def _sample_episodes(
    shape: tuple[int, ...], fraction: float, rng: np.random.Generator
) -> np.ndarray:
    """Return a mask [B, T, ...] whose runs along T cover about `fraction` of it."""
    return sample_drift(rng, shape, constant=0.2, white=0.1) < ndtri(fraction)


def _add_pose_failures(
    points: np.ndarray, scores: np.ndarray, labels: np.ndarray, rng: np.random.Generator
) -> None:
    """In place: the gross errors that pose models make on furniture and on people who lie."""
    batch_size, length, joint_count, _ = points.shape
    low, size = points.min(2, keepdims=True), np.ptp(points, axis=2, keepdims=True)

    # A knee or an ankle is detected on furniture, or the legs are behind it.
    legs = KNEES + ANKLES
    is_seated = (labels == LABEL_INDICES["sitting"])[..., None]
    is_displaced = rng.random((batch_size, 1, 4)) < np.where(is_seated, 0.12, 0.03)
    displacements = rng.normal(0, 0.18, (batch_size, 1, 4, 2)) * size.max(-1, keepdims=True)
    points[:, :, legs] += is_displaced[..., None] * displacements
    scores[:, :, legs] *= np.where(is_displaced, rng.uniform(0.2, 0.9, (batch_size, 1, 4)), 1)
    scores[:, :, legs] *= np.where(rng.random((batch_size, 1, 1)) < 0.05, 0.1, 1)

    # A seated person's leg is detected on a chair's leg or a bed's edge, or anywhere near the hips.
    extent = size.max(-1, keepdims=True).mean(1, keepdims=True)
    failures = rng.random((batch_size, 1, 1, 1))
    is_persistent = rng.random((batch_size, 1, 1)) < 0.3
    for hip, leg in zip(HIPS, zip(KNEES, ANKLES, strict=True), strict=True):
        offsets = rng.normal(0, 0.07, (batch_size, 1, 2, 2)) + np.array([(0, 0.18), (0, 0.36)])
        offsets = np.where(
            failures < 0.1, rng.normal((0, 0.04), (0.2, 0.09), offsets.shape), offsets
        )
        is_affected = (failures < 0.1) | ((failures < 0.55) & (rng.random(failures.shape) < 0.5))
        mask = is_affected[..., 0] & is_seated & (rng.random((batch_size, 1, 2)) < 0.85)
        mask &= _sample_episodes((batch_size, length, 2), 0.5, rng) | is_persistent
        guesses = points[:, :, [hip]] + extent * (
            offsets + 0.03 * sample_drift(rng, (batch_size, length, 2, 2))
        )
        points[:, :, leg] = np.where(mask[..., None], guesses, points[:, :, leg])
        scores[:, :, leg] *= np.where(mask, rng.uniform(0.2, 0.9, (batch_size, 1, 2)), 1)

    # A limb's joint jumps to the background for a few frames.
    limbs = legs + ELBOWS + WRISTS
    is_outlier = _sample_episodes((batch_size, length, len(limbs)), 0.08, rng)
    is_outlier &= rng.random((batch_size, 1, 1)) < 0.5
    jumps = extent * rng.normal(0, 0.16, (batch_size, 1, len(limbs), 2))
    points[:, :, limbs] += is_outlier[..., None] * jumps
    scores[:, :, limbs] *= np.where(is_outlier, rng.uniform(0.3, 0.9, is_outlier.shape), 1)

    # A foreshortened or compact body gets an unrelated pose inside its box, with low scores.
    trunk = compute_norm(points[:, :, SHOULDERS].mean(2) - points[:, :, HIPS].mean(2))
    is_compact = trunk < 0.3 * size.max(-1)[..., 0]
    is_landing = np.roll(labels, -7, axis=1) == LABEL_INDICES["lying"]
    rates = np.select(
        [labels == LABEL_INDICES["lying"], labels == LABEL_INDICES["falling"], is_seated[..., 0]],
        [0.3 + 0.35 * is_compact, 0.05 + 0.3 * is_landing, 0.05],
        0.015,
    )
    draws = rng.random((batch_size, 1)) + 0.08 * sample_drift(rng, labels.shape, white=0.05)
    # From the middle of a fall on, the person may be lost. Dim light lowers all scores.
    is_down = (labels == LABEL_INDICES["lying"]) | (labels == LABEL_INDICES["falling"]) & is_landing
    is_lost = is_down & (rng.random((batch_size, 1)) < 0.25)
    scores *= np.where(is_lost, rng.uniform(-0.2, 0.7, (batch_size, 1)).clip(0), 1)[..., None]
    scores *= rng.uniform(0.3, 5, (batch_size, 1, 1)).clip(max=1)
    rows = np.flatnonzero((is_failed := is_lost | (draws < rates)).any(1))
    if not len(rows):
        return
    shape = len(rows), length, joint_count, 2
    templates = ((points - low) / (size + 1e-6))[rng.integers(batch_size, size=len(rows)), :1]
    noise = rng.uniform(0.04, 0.22, (len(rows), 1, 1, 1)) * sample_drift(rng, shape, 0.7, 0.1)
    box = size[rows] * rng.uniform(0.6, 1, (len(rows), 1, 1, 2))
    box += 0.12 * size[rows].max(-1, keepdims=True)
    failed_points = low[rows] + size[rows] / 2 + (templates + noise - 0.5) * box
    mask = is_failed[rows, :, None] & (
        rng.random((len(rows), 1, joint_count)) < rng.uniform(0.3, 1.2, (len(rows), 1, 1))
    )
    points[rows] = np.where(mask[..., None], failed_points, points[rows])
    factors = rng.uniform(0.3, 0.9, (len(rows), 1, 1)) * np.where(mask, 0.75, 1)
    scores[rows] *= np.where(is_failed[rows, :, None], factors, 1)
