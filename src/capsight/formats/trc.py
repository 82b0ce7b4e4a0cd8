"""3D joints as OpenSim marker trajectories (TRC), with one file per person.

The axes are OpenSim's: x forward, y up and z to the person's right.
"""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from capsight.errors import CapsightError
from capsight.formats.marker_set import list_marker_joints, list_marker_names
from capsight.formats.parsing import locate_errors, report_parse_errors
from capsight.formats.person_tracks import (
    BodyMotion,
    PersonTrack,
    ResampledTrack,
    generate_tracks,
    get_body_values,
    get_bone_lengths,
)
from capsight.kinematics.fitting import HEADING_SECONDS
from capsight.kinematics.vectors import build_frames
from capsight.structures.poses import Person
from capsight.structures.results import PoseResultData

_HEADER_LINE_COUNT = 5
_CAMERA_UP, _CAMERA_LEFT = np.array([0.0, -1, 0]), np.array([-1.0, 0, 0])


class Trajectories(NamedTuple):
    markers: tuple[str, ...]
    times: np.ndarray  # [rows], seconds
    positions: np.ndarray  # [rows, markers, 3], in the file's axes; NaN for a missing marker
    units: str


def write_trc(get_path: Callable[[int], Path], result: PoseResultData) -> None:
    """Write each person to `get_path(person.id)`, at a constant rate from their first frame to
    their last. A marker is NaN while the person is absent or the joint's score is 0."""
    if not result.has_3d:
        raise CapsightError(f"{result.model}: TRC needs 3D joints, and this model predicts none")
    joints, markers = list_marker_joints(result), list_marker_names(result)
    scored_markers = [index for index, name in enumerate(joints) if name in result.skeleton.joints]
    score_indices = result.skeleton.get_indices(*(joints[index] for index in scored_markers))

    def get_values(person: Person) -> np.ndarray:
        is_missing = np.zeros(len(joints))
        is_missing[scored_markers] = person.joint_scores[score_indices].round(3) <= 0
        if result.tracks:
            return np.append(is_missing, get_body_values(person))
        # Rounded as in JSON, so that a converted result gives the same file.
        return np.append(is_missing, np.array(person.joints_3d, float).round(3))

    for track in generate_tracks(result, get_values):
        resampled, path = ResampledTrack(track, result.source.frame_rate), get_path(track.id)
        with path.open("w", encoding="utf-8", errors="replace") as file:
            row_count, first_index = resampled.row_count, int(track.indices[0])
            file.write(_format_header(path.name, markers, resampled.rate, row_count, first_index))
            for number, (time, row) in enumerate(_generate_rows(resampled, track, result), start=1):
                # OpenSim rejects a row that ends in blank cells, and reads NaN as missing.
                cells = "\t".join(f"{value:z.3f}" for value in row.ravel().tolist())
                print(number, f"{time:.6f}", cells.replace("nan", "NaN"), sep="\t", file=file)


def _generate_rows(
    resampled: ResampledTrack, track: PersonTrack, result: PoseResultData
) -> Iterator[tuple[float, np.ndarray]]:
    """Yield each row's time and marker positions [markers, 3]."""
    joints, axes = list_marker_joints(result), None
    for times, values, is_gap in resampled.generate_chunks():
        is_missing, values = values[:, : len(joints)] > 0, values[:, len(joints) :]
        if result.tracks:
            motion = BodyMotion.from_values(values)
            positions = 1000 * motion.compute_joints(get_bone_lengths(result, track.id))
        else:
            positions = values.reshape(len(times), -1, 3)
            if axes is None:
                axes = _estimate_axes(positions[times <= times[0] + HEADING_SECONDS], joints)
            positions @= axes
        positions[is_missing | is_gap[:, None]] = np.nan
        yield from zip(times.tolist(), positions, strict=True)


def _estimate_axes(positions: np.ndarray, joints: Sequence[str]) -> np.ndarray:
    """Return OpenSim's axes as columns in camera axes, for a level camera.

    A skeleton without hips or shoulders is assumed to face the camera.
    """
    right = 1e-3 * _CAMERA_LEFT
    for name in "hip", "shoulder":
        if {f"left_{name}", f"right_{name}"} <= set(joints):
            right_joint, left_joint = joints.index(f"right_{name}"), joints.index(f"left_{name}")
            right += (positions[:, right_joint] - positions[:, left_joint]).mean(0)
    return build_frames(_CAMERA_UP, right)


def read_trc(path: Path) -> Trajectories:
    with report_parse_errors(path, "TRC file"):
        lines = [line.split("\t") for line in path.read_text("utf-8-sig").splitlines()]
        if len(lines) < _HEADER_LINE_COUNT or lines[0][0] != "PathFileType":
            raise ValueError(f"expected {_HEADER_LINE_COUNT} header lines, from PathFileType")
        units = dict(zip(lines[1], lines[2], strict=False))["Units"]
        markers = tuple(filter(str.strip, lines[3][2:]))
        value_count, rows = 1 + 3 * len(markers), []
        for line_number, cells in enumerate(lines[_HEADER_LINE_COUNT:], _HEADER_LINE_COUNT + 1):
            if any(cells):
                with locate_errors(f"line {line_number}"):
                    if len(cells) <= value_count or any(cells[1 + value_count :]):
                        raise ValueError(f"has {len(cells)} cells, expected {1 + value_count}")
                    rows.append([float(cell or "nan") for cell in cells[1 : 1 + value_count]])
    table = np.reshape(rows, (len(rows), value_count))
    return Trajectories(
        markers, table[:, 0], table[:, 1:].reshape(len(rows), len(markers), 3), units
    )


def _format_header(
    file_name: str, markers: Sequence[str], rate: float, row_count: int, first_index: int
) -> str:
    fields = {
        "DataRate": f"{rate:.8g}",
        "CameraRate": f"{rate:.8g}",
        "NumFrames": row_count,
        "NumMarkers": len(markers),
        "Units": "mm",
        "OrigDataRate": f"{rate:.8g}",
        "OrigDataStartFrame": first_index + 1,
        "OrigNumFrames": row_count,
    }
    lines = [
        ["PathFileType", "4", "(X/Y/Z)", "_".join(file_name.split())],
        list(fields),
        [str(value) for value in fields.values()],
        ["Frame#", "Time", *(cell for marker in markers for cell in (marker, "", ""))],
        ["", "", *(f"{axis}{index + 1}" for index in range(len(markers)) for axis in "XYZ")],
        [],
    ]
    return "".join("\t".join(cells) + "\n" for cells in lines)
