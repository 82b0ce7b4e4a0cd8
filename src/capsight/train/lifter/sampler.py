"""Training windows: motion with random body proportions, seen by a random perspective camera."""

from typing import NamedTuple

import numpy as np
from scipy.cluster.vq import vq
from scipy.spatial.transform import Rotation

from capsight.kinematics import features as layout
from capsight.kinematics.body import LIMB_JOINTS, REFERENCE_LENGTHS
from capsight.kinematics.features import INPUT_JOINTS, LIFTER_RATE, WINDOW_LENGTH
from capsight.kinematics.vectors import compute_dot
from capsight.structures.skeleton import BODY
from capsight.train.lifter.errors_2d import ErrorModel, sample_drift
from capsight.train.lifter.motions import (
    HEAD,
    HIP_AXIS,
    LIMB_ROWS,
    MOTION_RATE,
    NECK,
    SHOULDER_AXIS,
    TRUNK,
    VECTOR_COUNT,
    Motions,
)

_FORWARD = VECTOR_COUNT  # an added row: the trunk's anterior axis
_HIPS, _SHOULDERS = [1, 4], [14, 11]  # right, left
_HINGE_ROWS = [rows[2] for rows in LIMB_ROWS]
_MIRRORED_ROWS = [0, 1, 2, 3, 4, 7, 8, 5, 6, 11, 12, 9, 10, 14, 13, 16, 15]
# Half the hip width, trunk, half the shoulder width, neck, head, thigh, shank, upper arm and
# forearm in meters, and their relative standard deviations.
_LENGTHS = REFERENCE_LENGTHS[[0, 6, 10, 8, 9, 1, 2, 11, 12]] * (1, 2, 1, 1, 1, 1, 1, 1, 1)
_LENGTH_DEVIATIONS = np.array([0.07, 0.04, 0.06, 0.2, 0.08, 0.035, 0.035, 0.04, 0.04])
_ANCHOR_STEP, _CLUSTER_COUNT = 20, 100


class Batch(NamedTuple):
    features: np.ndarray  # [B, T, FEATURE_COUNT]
    targets: np.ndarray  # [B, T, OUTPUT_COUNT]
    is_valid: np.ndarray  # [B, T]


class Scene(NamedTuple):
    """Ground truth in camera axes, and the detections."""

    joints: np.ndarray  # [B, T, 17, 3], meters from the camera
    hinges: np.ndarray  # [B, T, 4, 3]
    up: np.ndarray  # [B, 1, 3]
    contacts: np.ndarray  # [B, T, 2]
    points: np.ndarray  # [B, T, len(INPUT_JOINTS), 2], in true focal lengths
    scores: np.ndarray  # [B, T, len(INPUT_JOINTS)]


class WindowSampler:
    def __init__(self, motions: Motions, error_model: ErrorModel) -> None:
        self.motions, self.error_model = motions, error_model
        self.clip_ends = np.cumsum(motions.frame_counts)
        self.anchors = np.arange(0, len(motions.root), _ANCHOR_STEP)
        self.cumulative_weights = np.cumsum(self._compute_anchor_weights())

    def sample_batch(self, batch_size: int, rng: np.random.Generator) -> Batch:
        anchors = self.anchors[
            self.cumulative_weights.searchsorted(
                rng.random(batch_size) * self.cumulative_weights[-1]
            )
        ]
        clips = self.clip_ends.searchsorted(anchors, side="right")
        ends = self.clip_ends[clips, None]
        starts = ends - self.motions.frame_counts[clips, None]
        steps = MOTION_RATE / LIFTER_RATE * np.exp(rng.normal(-0.05, 0.2, (batch_size, 1)))
        steps[rng.random(batch_size) < 0.04] = 0  # a held pose
        offsets = np.arange(WINDOW_LENGTH) - rng.uniform(8, WINDOW_LENGTH - 8, (batch_size, 1))
        frames = np.rint(anchors[:, None] + steps * offsets).astype(int)
        clipped_frames = frames.clip(starts, ends - 1)
        scene = self.render_scene(clipped_frames, rng)
        scores = scene.scores * (frames == clipped_frames)[..., None]

        # The focal length is unknown at inference, and the camera may pan.
        focal_errors = np.exp(rng.normal(0, 0.2, (batch_size, 1, 1, 1)).clip(-0.5, 0.5))
        focal_errors[rng.random(batch_size) < 0.1] *= 2
        is_panning = rng.random((batch_size, 1, 1, 1)) < 0.15
        pelvis = scene.joints[:, :, :1, :2] / scene.joints[:, :, :1, 2:]
        shifts = (
            is_panning
            * (pelvis.mean(1, keepdims=True) - pelvis)
            * rng.random((batch_size, 1, 1, 1))
        )
        shifts += is_panning * 0.004 * sample_drift(rng, pelvis.shape, white=0.02)
        observed = ((scene.points + shifts) * focal_errors).astype(np.float32)
        features, _ = layout.compute_features(observed, scores)
        _, views = layout.compute_features(scene.points, scores)

        joints = scene.joints @ views.rotations.mT
        root = joints[:, :, 0]
        depths = np.maximum(root[..., 2:], 0.1) * views.scales[..., None]
        parts = (
            joints - joints[:, :, :1],
            scene.hinges @ views.rotations.mT,
            scene.up[:, None] @ views.rotations.mT,
            root[..., :2] / depths,
            np.log(depths),
            scene.contacts,
        )
        targets = [part.reshape(batch_size, WINDOW_LENGTH, -1) for part in parts]
        return Batch(features, np.concatenate(targets, -1, dtype=np.float32), views.is_valid)

    def render_scene(self, frames: np.ndarray, rng: np.random.Generator) -> Scene:
        """Project the motion at indices `frames` [B, T], each row with its own body and camera."""
        batch_size = len(frames)
        vectors = self.motions.vectors[frames].astype(np.float32)
        root, contacts = self.motions.root[frames], self.motions.contacts[frames]
        root = root - root.mean(1, keepdims=True)
        is_mirrored = rng.random(batch_size) < 0.5
        mirrored = vectors[is_mirrored][:, :, _MIRRORED_ROWS] * np.array([-1, 1, 1], "f4")
        mirrored[:, :, [HIP_AXIS, SHOULDER_AXIS, *_HINGE_ROWS]] *= -1
        vectors[is_mirrored], contacts[is_mirrored] = mirrored, contacts[is_mirrored, :, ::-1]
        root[is_mirrored, :, 0] *= -1

        rotations, positions = _sample_cameras(root, rng)
        vectors = (vectors.reshape(batch_size, -1, 3) @ rotations.mT).reshape(vectors.shape)
        forward = np.cross(vectors[:, :, TRUNK], vectors[:, :, HIP_AXIS])
        vectors = np.concatenate([vectors, forward[:, :, None]], axis=2)
        root = (root @ rotations.mT + positions[:, None])[:, :, None]
        joint_weights, label_weights = _sample_bodies(batch_size, rng)
        labels = label_weights[:, None, INPUT_JOINTS] @ vectors + root
        points, scores = self.error_model.corrupt_points(
            labels[..., :2] / np.maximum(labels[..., 2:], 0.3), rng
        )
        joints = joint_weights[:, None] @ vectors + root
        up = rotations[:, None, :, 1]
        return Scene(joints, vectors[:, :, _HINGE_ROWS], up, contacts, points, scores)

    def _compute_anchor_weights(self) -> np.ndarray:
        """Rare postures are sampled more often: by the inverse square root of a cluster's size."""
        heights = self.motions.vectors[self.anchors, :13, 1].astype(np.float32)
        heights[:, [TRUNK, 5, 6, 7, 8]] *= 2
        # Farthest-point centers keep the common postures in few, large clusters.
        centers = np.empty((_CLUSTER_COUNT, heights.shape[1]), np.float32)
        distances = np.full(len(heights), np.inf)
        for center in centers:
            center[:] = heights[distances.argmax()]
            distances = np.minimum(distances, compute_dot(heights - center, heights - center))
        clusters, _ = vq(heights, centers)
        return (np.bincount(clusters)[clusters] + 200.0) ** -0.4


def _sample_cameras(root: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return world-to-camera rotations [B, 3, 3], and the world origin in camera axes [B, 3]."""
    batch_size = len(root)
    is_handheld = rng.random(batch_size) < 0.7
    elevations = np.where(
        is_handheld, rng.normal(7, 8, batch_size), rng.uniform(-15, 50, batch_size)
    )
    rolls = rng.normal(0, np.where(is_handheld, 2, 6))
    distances = np.exp(rng.normal(np.log(3.8), 0.45, batch_size)).clip(1.6)
    distances += np.abs(root).max((1, 2)) / 2
    world = Rotation.from_euler(
        "XY", np.column_stack([180 + elevations, rng.uniform(0, 360, batch_size)]), degrees=True
    )
    off_axis = np.column_stack([rolls, *rng.normal(0, [[8], [12]], (2, batch_size))])
    camera = Rotation.from_euler("ZXY", off_axis, degrees=True)
    positions = camera.apply(distances[:, None] * (0, 0, 1))
    return (camera * world).as_matrix().astype("f4"), positions.astype("f4")


def _sample_bodies(batch_size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights [B, 17, rows] of a frame's vectors in its joint centers and 2D labels."""
    lengths = _LENGTHS * (1 + _LENGTH_DEVIATIONS * rng.standard_normal((batch_size, len(_LENGTHS))))
    lengths *= _LENGTHS[[1, 5, 6]].sum() / lengths[:, [1, 5, 6]].sum(1, keepdims=True)
    hip, trunk, shoulder, neck, head, *limbs = lengths.T[..., None]
    weights = np.zeros((batch_size, len(BODY.joints), VECTOR_COUNT + 1), np.float32)
    weights[:, 7, [TRUNK]], weights[:, 8:, TRUNK] = trunk / 2, trunk
    weights[:, 9:11, NECK], weights[:, 10, [HEAD]] = neck, head
    for joints, rows, side in zip(LIMB_JOINTS, LIMB_ROWS, (1, -1, -1, 1), strict=True):
        is_leg = joints[0] in _HIPS
        weights[:, joints, HIP_AXIS if is_leg else SHOULDER_AXIS] = side * (
            hip if is_leg else shoulder
        )
        weights[:, joints[1:], rows[0]] = limbs[0 if is_leg else 2]
        weights[:, joints[2:], rows[1]] = limbs[1 if is_leg else 3]

    # In COCO's labels of 6,060 upright frontal people scaled to this body, the hips are 0.23 m
    # apart, and the trunk is 0.55 m long. The other offsets vary with clothing and labeler.
    def sample_offsets(mean: float, deviation: float) -> np.ndarray:
        return rng.normal(mean, deviation, (batch_size, 1))

    labels = weights.copy()
    labels[:, _HIPS, HIP_AXIS] += sample_offsets(0.02, 0.012) * (1, -1)
    labels[:, _HIPS, TRUNK] += sample_offsets(0, 0.018)
    labels[:, _HIPS, _FORWARD] += sample_offsets(0, 0.012)
    labels[:, _SHOULDERS, SHOULDER_AXIS] += sample_offsets(0, 0.01) * (1, -1)
    labels[:, _SHOULDERS, TRUNK] += sample_offsets(0.012, 0.01)
    labels[:, _SHOULDERS, _FORWARD] += sample_offsets(0, 0.01)
    labels[:, 9:11, _FORWARD] += sample_offsets(0, 0.025)
    labels[:, [2, 5], [5, 7]] += sample_offsets(0, 0.01)
    labels[:, [3, 6], [6, 8]] += sample_offsets(0, 0.012)
    labels[:, [13, 16], [10, 12]] += sample_offsets(-0.005, 0.012)
    return weights, labels
