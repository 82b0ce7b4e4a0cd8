"""OpenSim motion files (.mot), with the coordinates of the model of Rajagopal et al. 2016."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from capsight.formats.parsing import report_parse_errors
from capsight.formats.person_tracks import BodyMotion, generate_tracks, get_body_values
from capsight.kinematics import body
from capsight.kinematics.euler import compute_euler_angles
from capsight.structures.kinematics import ANGLE_NAMES
from capsight.structures.results import PoseResultData

# From the midpoint of the hips to the origin of the model's pelvis, in meters.
_PELVIS_ORIGIN = np.array([0.0563, 0.0785, 0])


def write_mot(get_path: Callable[[int], Path], result: PoseResultData) -> None:
    """Write each person to `get_path(person.id)`, with a row for each frame that shows them."""
    for track in generate_tracks(result, get_body_values):
        euler_angles = None
        with get_path(track.id).open("w", encoding="ascii") as file:
            for times, values in track.generate_chunks():
                motion, is_first = BodyMotion.from_values(values), euler_angles is None
                euler_angles = compute_euler_angles(_compute_joint_rotations(motion), euler_angles)
                columns = {"time": times, **_compute_coordinates(motion, euler_angles)}
                if is_first:
                    sizes = f"nRows={len(track.times)}", f"nColumns={len(columns)}"
                    header = "Coordinates", "version=1", *sizes, "inDegrees=yes", "endheader"
                    print(*header, "\t".join(columns), sep="\n", file=file)
                np.savetxt(file, np.column_stack([*columns.values()]).round(6) + 0.0, "%.6f", "\t")


def read_mot(path: Path) -> dict[str, np.ndarray]:
    """Return the columns by name, `time` first."""
    with report_parse_errors(path, "OpenSim motion file"):
        _, separator, table = path.read_text("utf-8-sig").partition("endheader")
        if not separator or len(lines := table.strip().splitlines()) < 2:
            raise ValueError("expected endheader, a line of column names and at least one row")
        return dict(zip(lines[0].split(), np.loadtxt(lines[1:], ndmin=2).T, strict=True))


def _compute_joint_rotations(motion: BodyMotion) -> np.ndarray:
    """Return [T, 6, 3, 3]: the pelvis, then the lumbar joint and the four limbs' ball joints."""
    rotations = motion.rotations
    children = np.hstack([rotations[:, [body.TRUNK]], rotations[:, body.PROXIMAL_SEGMENTS]])
    parents = rotations[:, [body.PELVIS] * 3 + [body.TRUNK] * 2]
    return np.hstack([rotations[:, [body.PELVIS]], parents.mT @ children])


def _compute_coordinates(motion: BodyMotion, euler_angles: np.ndarray) -> dict[str, np.ndarray]:
    """A coordinate is NaN where the angle that depends on the same joints is missing."""
    pelvis = motion.rotations[:, body.PELVIS]
    is_missing = dict(zip(ANGLE_NAMES, np.isnan(motion.angles).T, strict=True))
    coordinates: dict[str, np.ndarray] = {}

    def add_columns(names: str, values: np.ndarray, angle: str | None = None) -> None:
        if angle:
            values = np.where(is_missing[angle][:, None], np.nan, values)
        coordinates.update(zip(names.split(), values.T, strict=True))

    add_columns("pelvis_tilt pelvis_list pelvis_rotation", euler_angles[:, 0])
    add_columns("pelvis_tx pelvis_ty pelvis_tz", motion.root + pelvis @ _PELVIS_ORIGIN)
    add_columns(
        "lumbar_extension lumbar_bending lumbar_rotation",
        euler_angles[:, 1],
        "trunk_rotation",
    )
    limbs = euler_angles[:, 2:]
    flexions = np.degrees(body.compute_flexions(motion.rotations))
    for side, sign, leg, arm in (("right", 1, 0, 3), ("left", -1, 1, 2)):
        suffix = side[0]
        add_columns(
            f"hip_flexion_{suffix} hip_adduction_{suffix} hip_rotation_{suffix}",
            limbs[:, leg] * (1, sign, sign),
            f"{side}_hip_flexion",
        )
        add_columns(f"knee_angle_{suffix}", flexions[:, [leg]], f"{side}_knee_flexion")
        add_columns(
            f"arm_flex_{suffix} arm_add_{suffix} arm_rot_{suffix}",
            limbs[:, arm] * (1, sign, sign),
            f"{side}_shoulder_elevation",
        )
        add_columns(f"elbow_flex_{suffix}", flexions[:, [arm]], f"{side}_elbow_flexion")
    return coordinates
