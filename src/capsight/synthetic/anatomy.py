"""An avatar's geometry and clothing, as colored ellipsoids."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from capsight.structures.skeleton import build_body_joints
from capsight.synthetic.rig import Body

_JOINT_BONES = {
    "hip": "hipjoint",
    "knee": "femur",
    "ankle": "tibia",
    "shoulder": "clavicle",
    "elbow": "humerus",
    "wrist": "radius",
}
_SPHERES_PER_BONE = 20
_TRUNK_ELLIPSOID_COUNT = 12
_HEAD_RADII = np.array([0.078, 0.11, 0.095])


@dataclass(frozen=True)
class Appearance:
    """An avatar's colors (RGB in [0, 1]), clothing and build."""

    skin: np.ndarray
    hair: np.ndarray
    shirt: np.ndarray
    stripes: np.ndarray
    trousers: np.ndarray
    shoes: np.ndarray
    arm_coverage: float  # the fraction of the arm that is clothed
    leg_coverage: float
    girth: float

    @classmethod
    def random(cls, rng: np.random.Generator) -> Appearance:
        def sample_fabric_color() -> np.ndarray:
            return rng.uniform(0.05, 1) * (1 - rng.random() * rng.random(3) ** 0.5)

        dark, light, shirt = (
            np.array([0.3, 0.19, 0.13]),
            np.array([0.98, 0.8, 0.7]),
            sample_fabric_color(),
        )
        return cls(
            skin=dark + (light - dark) * rng.random(),
            hair=np.array([0.75, 0.6, 0.4]) * rng.uniform(0.2, 1) ** 2,
            shirt=shirt,
            stripes=sample_fabric_color() if rng.random() < 0.3 else shirt,
            trousers=sample_fabric_color(),
            shoes=sample_fabric_color(),
            arm_coverage=float(rng.choice([0.0, 0.25, 0.35, 1.0])),
            leg_coverage=float(rng.choice([0.15, 0.3, 0.45, 1.0, 1.0])),
            girth=rng.uniform(0.85, 1.25),
        )


class Ellipsoids(NamedTuple):
    centers: np.ndarray  # [N, 3]
    axes: np.ndarray  # [N, 3, 3], a semi-axis in each column
    colors: np.ndarray  # [N, 3]


def compute_joints(body: Body) -> np.ndarray:
    """Return the joints [17, 3] of `body`, in meters."""
    joints = {
        f"{side}_{joint}": body.ends[side[0] + bone]
        for side in ("left", "right")
        for joint, bone in _JOINT_BONES.items()
    }
    head_top = _compute_head_center(body) + body.rotations["head"][:, 1] * _HEAD_RADII[1]
    return build_body_joints(joints | {"neck": _compute_neck(body), "head": head_top})


def build_ellipsoids(body: Body, appearance: Appearance) -> Ellipsoids:
    """Return the ellipsoids of a clothed avatar, in world coordinates."""
    parts = [_build_trunk(body, appearance), _build_head(body, appearance)]
    for side in "lr":
        hip, knee, ankle, shoulder, elbow, wrist = (
            body.ends[side + bone] for bone in _JOINT_BONES.values()
        )
        hand = wrist + 0.08 * _normalize_vector(wrist - elbow)
        toe = ankle + 0.16 * _normalize_vector(body.ends[side + "foot"] - ankle)
        leg_radii = np.array([0.085, 0.076, 0.054, 0.055, 0.035]) * appearance.girth
        arm_radii = np.array([0.052, 0.045, 0.038, 0.036, 0.026]) * appearance.girth
        parts += [
            _build_limb(
                [hip, knee, ankle],
                leg_radii,
                appearance.trousers,
                appearance.leg_coverage,
                appearance.skin,
            ),
            _build_limb(
                [shoulder, elbow, wrist],
                arm_radii,
                appearance.shirt,
                appearance.arm_coverage,
                appearance.skin,
            ),
            _build_sphere_chain(wrist, hand, 0.026, 0.036, appearance.skin),
            _build_sphere_chain(ankle, toe, 0.045, 0.034, appearance.shoes),
        ]
    return _concatenate_parts(parts)


def _compute_neck(body: Body) -> np.ndarray:
    return body.ends["lowerneck"] + 0.035 * body.rotations["lowerneck"][:, 1]


def _compute_head_center(body: Body) -> np.ndarray:
    return _compute_neck(body) + body.rotations["head"] @ (0, 0.1, 0.02)


def _build_trunk(body: Body, appearance: Appearance) -> Ellipsoids:
    ends, rotations = body.ends, body.rotations
    hips = (ends["lhipjoint"] + ends["rhipjoint"]) / 2
    shoulders = (ends["lclavicle"] + ends["rclavicle"]) / 2
    fractions = np.linspace(0, 1, _TRUNK_ELLIPSOID_COUNT)
    spine = [(3 * hips + ends["root"]) / 4, ends["lowerback"], ends["upperback"], shoulders]
    centers = _interpolate_points(spine, 0.93 * fractions)
    orientations = _interpolate_points(
        [rotations[bone] for bone in ("root", "lowerback", "upperback", "thorax")], fractions
    )
    radii = _interpolate_points(
        [(0.165, 0.1, 0.115), (0.135, 0.1, 0.1), (0.15, 0.1, 0.115), (0.18, 0.08, 0.1)], fractions
    )
    shirt = np.where(
        np.arange(_TRUNK_ELLIPSOID_COUNT)[:, None] % 3, appearance.shirt, appearance.stripes
    )
    colors = np.where(fractions[:, None] < 0.15, appearance.trousers, shirt)
    return Ellipsoids(
        centers, orientations * (radii * (appearance.girth, 1, appearance.girth))[:, None], colors
    )


def _build_head(body: Body, appearance: Appearance) -> Ellipsoids:
    dark = np.full(3, 0.08)
    offsets, radii, colors = zip(
        ((0, 0, 0), _HEAD_RADII, appearance.skin),
        ((0, 0.022, -0.016), (0.083, 0.094, 0.098), appearance.hair),
        ((0, -0.015, 0.092), (0.014, 0.024, 0.02), appearance.skin),  # nose
        ((0.031, 0.012, 0.081), (0.014, 0.008, 0.01), dark),  # eyes
        ((-0.031, 0.012, 0.081), (0.014, 0.008, 0.01), dark),
        ((0, -0.056, 0.076), (0.024, 0.006, 0.01), appearance.skin * (0.7, 0.4, 0.4)),  # mouth
        strict=True,
    )
    rotation, center = body.rotations["head"], _compute_head_center(body)
    head = Ellipsoids(
        center + offsets @ rotation.T, rotation * np.array(radii)[:, None], np.array(colors)
    )
    return _concatenate_parts(
        [head, _build_sphere_chain(body.ends["thorax"], center, 0.055, 0.045, appearance.skin)]
    )


def _build_limb(
    joints: list[np.ndarray],
    radii: np.ndarray,
    fabric_color: np.ndarray,
    coverage: float,
    skin_color: np.ndarray,
) -> Ellipsoids:
    fractions = np.linspace(0, 1, 2 * _SPHERES_PER_BONE + 1)
    is_clothed = fractions < coverage
    thickness = _interpolate_points(radii, fractions) + 0.006 * is_clothed
    colors = np.where(is_clothed[:, None], fabric_color, skin_color)
    return Ellipsoids(
        _interpolate_points(joints, fractions), np.eye(3) * thickness[:, None, None], colors
    )


def _build_sphere_chain(
    start: np.ndarray, end: np.ndarray, start_radius: float, end_radius: float, color: np.ndarray
) -> Ellipsoids:
    axes = np.eye(3) * np.linspace(start_radius, end_radius, 6)[:, None, None]
    return Ellipsoids(np.linspace(start, end, 6), axes, np.tile(color, (6, 1)))


def _interpolate_points(knots: ArrayLike, fractions: np.ndarray) -> np.ndarray:
    """Interpolate between evenly spaced values, at fractions from 0 to 1."""
    values = np.asarray(knots)
    positions = fractions * (len(values) - 1)
    weights = (1 - np.abs(positions[:, None] - np.arange(len(values)))).clip(0)
    return np.tensordot(weights, values, 1)


def _concatenate_parts(parts: list[Ellipsoids]) -> Ellipsoids:
    return Ellipsoids(*(np.concatenate(field) for field in zip(*parts, strict=True)))


def _normalize_vector(vector: np.ndarray) -> np.ndarray:
    return vector / np.linalg.norm(vector)
