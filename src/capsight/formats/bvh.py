"""Biovision Hierarchy (BVH) files: a skeleton, and its joint rotations in each frame."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from capsight.formats.parsing import report_parse_errors
from capsight.formats.person_tracks import (
    BodyMotion,
    ResampledTrack,
    generate_tracks,
    get_body_values,
    get_bone_lengths,
)
from capsight.kinematics import body
from capsight.kinematics.euler import compute_euler_angles
from capsight.structures.results import PoseResultData


@dataclass(frozen=True)
class BvhJoint:
    name: str  # an end site has its parent's name and the suffix "End"
    parent: int  # -1 for the root
    offset: tuple[float, ...]
    channels: tuple[str, ...]


@dataclass(frozen=True)
class BvhClip:
    joints: tuple[BvhJoint, ...]  # parents first
    frame_duration: float  # seconds
    values: np.ndarray  # [frames, channels]

    def compute_transforms(self) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """Return the global positions [frames, 3] and rotations [frames, 3, 3] by joint name."""
        frame_count, columns = len(self.values), iter(self.values.T)
        identity = np.tile(np.eye(3), (frame_count, 1, 1))
        positions: list[np.ndarray] = []
        rotations: list[np.ndarray] = []
        for joint in self.joints:
            is_root = joint.parent < 0
            rotation = (identity if is_root else rotations[joint.parent]).copy()
            position = np.tile(joint.offset, (frame_count, 1))
            for channel, column in zip(joint.channels, columns, strict=False):
                axis = "XYZ".index(channel[0])
                if channel.endswith("position"):
                    position[:, axis] = column
                elif column.any():
                    radians = np.radians(column)[:, None]
                    cosine, sine = np.cos(radians), np.sin(radians)
                    first, second = rotation[..., (axis + 1) % 3], rotation[..., (axis + 2) % 3]
                    first[:], second[:] = (
                        cosine * first + sine * second,
                        cosine * second - sine * first,
                    )
            if not is_root:
                offset = np.einsum("tij,tj->ti", rotations[joint.parent], position)
                position = positions[joint.parent] + offset
            positions.append(position)
            rotations.append(rotation)
        names = [joint.name for joint in self.joints]
        return dict(zip(names, positions, strict=True)), dict(zip(names, rotations, strict=True))


def read_bvh(path: Path, frame_step: int = 1) -> BvhClip:
    """Read every `frame_step`-th frame of a BVH file."""
    with report_parse_errors(path, "BVH file"):
        hierarchy, _, motion = path.read_text(encoding="utf-8").partition("MOTION")
        if len(lines := motion.strip().splitlines()) < 3:
            raise ValueError("expected MOTION, Frames, Frame Time and at least one frame")
        try:
            joints = _parse_hierarchy(hierarchy)
        except IndexError as error:
            raise ValueError("the hierarchy is truncated, or its braces are unbalanced") from error
        frame_duration = float(lines[1].partition(":")[2]) * frame_step
        values = np.loadtxt(lines[2::frame_step], ndmin=2)
        if values.shape[1] != (channel_count := sum(len(joint.channels) for joint in joints)):
            raise ValueError(f"a frame has {values.shape[1]} values, expected {channel_count}")
    return BvhClip(joints, frame_duration, values)


def _parse_hierarchy(text: str) -> tuple[BvhJoint, ...]:
    tokens = text.split()
    joints: list[BvhJoint] = []
    stack = [-1]
    for index, token in enumerate(tokens):
        if token == "}":
            stack.pop()
        elif token == "{":
            is_end_site = tokens[index - 2] == "End"
            name = f"{joints[stack[-1]].name}End" if is_end_site else tokens[index - 1]
            x, y, z = map(float, tokens[index + 2 : index + 5])
            channel_count = 0 if is_end_site else int(tokens[index + 6])
            channels = tuple(tokens[index + 7 : index + 7 + channel_count])
            if any(channel[0] not in "XYZ" for channel in channels):
                raise ValueError(f"joint {name} has channels {channels}, expected axes X, Y or Z")
            joints.append(BvhJoint(name, stack[-1], (x, y, z), channels))
            stack.append(len(joints) - 1)
    return tuple(joints)


class _Node(NamedTuple):
    name: str
    parent: str
    segment: int | None  # whose rotation it has; None keeps that of its parent
    bones: tuple[int, ...]  # whose sum is its offset from its parent
    end_site: tuple[float, float, float] | None = None  # in floor axes, over the shank's length


def _list_limb_nodes(side: str, leg: int, arm: int) -> list[_Node]:
    """`leg` and `arm` are the indices of the bones that end at the hip and at the shoulder."""
    thigh, shank, upper_arm, forearm = (
        body.BONES[bone].segment for bone in (leg + 1, leg + 2, arm + 1, arm + 2)
    )
    return [
        _Node(f"{side}UpLeg", "Hips", thigh, (leg,)),
        _Node(f"{side}Leg", f"{side}UpLeg", shank, (leg + 1,)),
        _Node(f"{side}Foot", f"{side}Leg", None, (leg + 2,), (0.4, -0.15, 0)),
        _Node(f"{side}Shoulder", "Spine1", body.SHOULDER_GIRDLE, (7,)),
        _Node(f"{side}Arm", f"{side}Shoulder", upper_arm, (arm,)),
        _Node(f"{side}ForeArm", f"{side}Arm", forearm, (arm + 1,)),
        _Node(f"{side}Hand", f"{side}ForeArm", None, (arm + 2,), (0, -0.25, 0)),
    ]


# MotionBuilder's joint names. Feet and hands are not measured, and follow their parents.
_NODES = (
    _Node("Hips", "", body.PELVIS, ()),
    _Node("Spine", "Hips", body.TRUNK, ()),
    _Node("Spine1", "Spine", None, (6,)),
    _Node("Neck", "Spine1", body.HEAD, (7,)),
    _Node("Head", "Neck", None, (8,), (0, 0.575, 0)),
    *_list_limb_nodes("Left", leg=3, arm=10),
    *_list_limb_nodes("Right", leg=0, arm=13),
)
# BVH's convention is a character that faces +z, with +x on its left, in centimeters.
_FLOOR_TO_BVH = np.array([(0, 0, -1), (0, 1, 0), (1, 0, 0)])
_CENTIMETERS_PER_METER = 100
_ROTATION_CHANNELS = "Zrotation Xrotation Yrotation"


def write_bvh(get_path: Callable[[int], Path], result: PoseResultData) -> None:
    """Write each person to `get_path(person.id)`. BVH has no gaps, so they are interpolated."""
    nodes = _sort_depth_first(_NODES[0])
    segments = {"": -1}  # the last segment is the floor, which is appended below
    for node in nodes:
        segments[node.name] = segments[node.parent] if node.segment is None else node.segment
    own = [segments[node.name] for node in nodes]
    parents = [segments[node.parent] for node in nodes]
    for track in generate_tracks(result, get_body_values):
        resampled, angles = ResampledTrack(track, result.source.frame_rate), None
        hierarchy = _format_node(_NODES[0], get_bone_lengths(result, track.id))
        timing = f"Frames: {resampled.row_count}", f"Frame Time: {1 / resampled.rate:.9f}"
        with get_path(track.id).open("w", encoding="ascii") as file:
            print("HIERARCHY", *hierarchy, "MOTION", *timing, sep="\n", file=file)
            for _, values, _ in resampled.generate_chunks():
                motion = BodyMotion.from_values(values)
                rotations = _FLOOR_TO_BVH @ motion.rotations @ _FLOOR_TO_BVH.T
                rotations = np.insert(rotations, rotations.shape[1], np.eye(3), axis=1)
                angles = compute_euler_angles(rotations[:, parents].mT @ rotations[:, own], angles)
                root = _CENTIMETERS_PER_METER * motion.root @ _FLOOR_TO_BVH.T
                table = np.hstack([root, angles.reshape(len(root), -1)])
                np.savetxt(file, table.round(4) + 0.0, "%.4f")  # no negative zero


def _list_children(node: _Node) -> list[_Node]:
    return [child for child in _NODES if child.parent == node.name]


def _sort_depth_first(node: _Node) -> list[_Node]:
    return [node, *(each for child in _list_children(node) for each in _sort_depth_first(child))]


def _format_node(node: _Node, lengths: np.ndarray) -> list[str]:
    """Return the hierarchy's lines for `node` and its descendants."""

    def format_offset(meters: np.ndarray) -> str:
        values = _CENTIMETERS_PER_METER * _FLOOR_TO_BVH @ meters
        return "OFFSET {:z.4f} {:z.4f} {:z.4f}".format(*values)

    offsets = (lengths[bone] * np.array(body.BONES[bone].direction) for bone in node.bones)
    channels = "3" if node.parent else "6 Xposition Yposition Zposition"
    content = [
        format_offset(sum(offsets, np.zeros(3))),
        f"CHANNELS {channels} {_ROTATION_CHANNELS}",
        *(line for child in _list_children(node) for line in _format_node(child, lengths)),
    ]
    if node.end_site:
        offset = format_offset(lengths[2] * np.array(node.end_site))
        content += ["End Site", "{", f"\t{offset}", "}"]
    keyword = "JOINT" if node.parent else "ROOT"
    return [f"{keyword} {node.name}", "{", *(f"\t{line}" for line in content), "}"]
