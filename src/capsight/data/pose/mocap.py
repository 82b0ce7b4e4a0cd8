"""CMU motion capture (ASF skeletons and AMC clips), which poses the rendered avatar."""

import re
from pathlib import Path

import numpy as np

from capsight.data.pose.avatars import create_avatar_samples
from capsight.data.samples import PoseData, Split
from capsight.errors import CapsightError
from capsight.formats.labels import read_text
from capsight.structures.skeleton import BODY
from capsight.synthetic.rig import ADULT, Bone, Movement

_METERS_PER_UNIT = 0.056444
_CREDIT = "renders of CMU motion capture (mocap.cs.cmu.edu, funded by NSF EIA-0196217)"
# Maps a subject's index modulo 6 to its split; all other subjects are for training.
_HELD_OUT_SPLITS: dict[int, Split] = {1: "validation", 3: "test"}


def is_mocap(directory: Path) -> bool:
    return any(directory.glob("*/*.asf"))


def read_mocap(directory: Path, backgrounds: list[Path]) -> PoseData:
    """Read one subdirectory for each subject, with a skeleton and its clips. Split by subject."""
    movements: dict[Split, list[Movement]] = {"train": [], "validation": [], "test": []}
    skeletons = sorted(directory.glob("*/[!.]*.asf"), key=lambda path: path.parent.name.zfill(8))
    for index, path in enumerate(skeletons):
        bones, channels = read_asf(path)
        for clip in sorted(path.parent.glob("[!.]*.amc")):
            movement = Movement(bones, read_amc(clip, bones, channels))
            movements[_HELD_OUT_SPLITS.get(index % 6, "train")].append(movement)
    splits = {
        split: create_avatar_samples(split, clips, backgrounds)
        for split, clips in movements.items()
    }
    return PoseData("CMU mocap renders", _CREDIT, BODY, splits, generated=True)


def read_asf(path: Path) -> tuple[list[Bone], dict[str, list[int]]]:
    """Return the bones, parents first, and the rotation axes of each bone's AMC channels."""
    try:
        bone_text, hierarchy = read_text(path).split(":bonedata")[1].split(":hierarchy")
        fields = {}
        for block in re.findall(r"\bbegin\b(.*?)\bend\b", bone_text, re.DOTALL):
            lines = {words[0]: words[1:] for words in _tokenize_lines(block)}
            fields[lines["name"][0]] = lines
        bones, channels = [Bone("root", None, (0, 0, 0))], {"root": [0, 1, 2]}
        for parent, *children in _tokenize_lines(hierarchy):
            for name in children:
                lines = fields[name]
                offset = (
                    np.array(lines["direction"], float)
                    * float(lines["length"][0])
                    * _METERS_PER_UNIT
                )
                bones.append(
                    Bone(name, parent, tuple(offset), tuple(map(float, lines["axis"][:3])))
                )
                channels[name] = [["rx", "ry", "rz"].index(dof) for dof in lines.get("dof", [])]
    except (IndexError, KeyError, ValueError) as error:
        raise CapsightError(f"{path}: not an ASF skeleton ({error!r})") from error
    _check_bones(path, bones)
    if missing := {bone.name for bone in ADULT} - channels.keys():
        raise CapsightError(f"{path}: not the CMU skeleton; it has no bone {min(missing)}")
    return bones, channels


def _check_bones(path: Path, bones: list[Bone]) -> None:
    parents: set[str | None] = {None}
    for bone in bones:
        if bone.parent not in parents:
            raise CapsightError(f"{path}: bone {bone.name} precedes its parent, {bone.parent}")
        values = [*bone.offset, *bone.axis]
        if len(bone.offset) != 3 or len(bone.axis) != 3 or not np.isfinite(values).all():
            raise CapsightError(f"{path}: bone {bone.name} needs a finite 3D direction and axis")
        parents.add(bone.name)


def read_amc(path: Path, bones: list[Bone], channels: dict[str, list[int]]) -> np.ndarray:
    """Return angles [frames, bones, 3] in degrees, without the root's translation."""
    bone_values: dict[str, list[list[str]]] = {name: [] for name, axes in channels.items() if axes}
    try:
        for name, *values in _tokenize_lines(read_text(path)):
            if not name.isdigit() and not name.startswith(":"):
                bone_values[name].append(values[3:] if name == "root" else values)
        angles = np.zeros((len(bone_values["root"]), len(bones), 3))
        for index, bone in enumerate(bones):
            if axes := channels[bone.name]:
                rows = np.array(bone_values[bone.name], float)
                angles[:, index, axes] = rows.reshape(len(angles), len(axes))
    except (KeyError, ValueError) as error:
        raise CapsightError(f"{path}: not an AMC clip of this skeleton ({error!r})") from error
    if not len(angles) or not np.isfinite(angles).all():
        raise CapsightError(f"{path}: the clip has no frames, or angles that are not finite")
    return angles


def _tokenize_lines(text: str) -> list[list[str]]:
    return [words for line in text.splitlines() if (words := line.partition("#")[0].split())]
