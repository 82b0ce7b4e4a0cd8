"""A pose result as one table for each person, for the formats that hold one person."""

import tempfile
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from capsight.errors import CapsightError
from capsight.kinematics.body import compute_joints
from capsight.kinematics.signals import interpolate_series
from capsight.kinematics.vectors import build_frames
from capsight.media.frame import DEFAULT_FPS
from capsight.structures.kinematics import ANGLE_NAMES
from capsight.structures.poses import Person
from capsight.structures.results import PoseResultData

_MAX_TIME_JITTER = 0.3  # frames by which the times of a constant rate may deviate
_MAX_RATE = 1000.0  # Hz, for resampling a variable rate
_MAX_ROW_COUNT = 10_000_000
_CHUNK_LENGTH = 256  # rows


@dataclass(frozen=True)
class PersonTrack:
    """The values stay on disk, and are read in chunks."""

    id: int
    indices: np.ndarray  # [N], in `result.frames`, of the frames that show the person
    times: np.ndarray  # [N], seconds, strictly increasing
    path: Path  # float64 [N, columns]

    def read_values(self, start: int, stop: int) -> np.ndarray:
        row_bytes, row_count = self.path.stat().st_size // len(self.times), stop - start
        values = np.fromfile(self.path, count=row_count * row_bytes // 8, offset=start * row_bytes)
        return values.reshape(row_count, -1)

    def generate_chunks(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the times and the values of consecutive rows."""
        for start in range(0, len(self.times), _CHUNK_LENGTH):
            times = self.times[start : start + _CHUNK_LENGTH]
            yield times, self.read_values(start, start + len(times))


class ResampledTrack:
    """A track at a constant rate. `default_rate` applies to a track of one frame."""

    def __init__(self, track: PersonTrack, default_rate: float | None) -> None:
        positions, elapsed = track.indices - track.indices[0], track.times - track.times[0]
        rate = positions[-1] / elapsed[-1] if len(positions) > 1 else default_rate or DEFAULT_FPS
        if np.abs(elapsed * rate - positions).max() > _MAX_TIME_JITTER:  # a variable frame rate
            rate = min(float(np.median(np.diff(positions) / np.diff(elapsed))), _MAX_RATE)
            positions = (elapsed * rate).round(2)
        self.rate, self.row_count = float(rate), int(positions[-1]) + 1
        if self.row_count > _MAX_ROW_COUNT:
            raise CapsightError(
                f"person {track.id} spans {self.row_count} frames at {rate:.6g} Hz, "
                f"expected at most {_MAX_ROW_COUNT}"
            )
        self._track, self._positions = track, positions
        self._is_break = np.append((np.diff(track.indices) > 1) | (np.diff(positions) > 2.5), False)

    def generate_chunks(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield the times and the values of consecutive rows, and whether each is in a gap."""
        positions = self._positions
        for first_row in range(0, self.row_count, _CHUNK_LENGTH):
            rows = np.arange(first_row, min(first_row + _CHUNK_LENGTH, self.row_count))
            previous = positions.searchsorted(rows, side="right") - 1
            start, stop = previous[0], min(previous[-1] + 2, len(positions))
            source = self._track.read_values(start, stop)
            values = interpolate_series(rows, positions[start:stop], source)
            # A missing value in the next frame must not spread to one that is not interpolated.
            is_exact = rows == positions[previous]
            values[is_exact] = source[previous[is_exact] - start]
            is_gap = self._is_break[previous] & ~is_exact
            yield self._track.times[0] + rows / self.rate, values, is_gap


def generate_tracks(
    result: PoseResultData, get_values: Callable[[Person], np.ndarray]
) -> Iterator[PersonTrack]:
    """Yield each person's rows of `get_values`, which are readable until the iteration ends."""
    with tempfile.TemporaryDirectory(prefix="capsight-") as directory:
        stamps: dict[int, array[float]] = defaultdict(lambda: array("d"))  # index, time, ...
        for index, frame in enumerate(result.frames):
            for person in frame.people:
                own = stamps[person.id]
                # OpenSim rejects a file unless its times, as written, strictly increase.
                own.extend((index, max(frame.time, own[-1] + 1e-5) if own else frame.time))
                with Path(directory, str(person.id)).open("ab") as file:
                    file.write(get_values(person).astype(float).tobytes())
        for person_id, own in sorted(stamps.items()):
            indices, times = np.reshape(own, (-1, 2)).T
            yield PersonTrack(person_id, indices, times, Path(directory, str(person_id)))


@dataclass(frozen=True)
class BodyMotion:
    root: np.ndarray  # [N, 3], meters
    rotations: np.ndarray  # [N, 12, 3, 3]
    angles: np.ndarray  # [N, len(ANGLE_NAMES)]

    @classmethod
    def from_values(cls, values: np.ndarray) -> BodyMotion:
        """Decode rows of `get_body_values`, which may have been interpolated."""
        root, angles, matrices = np.split(values, (3, 3 + len(ANGLE_NAMES)), axis=1)
        axes = matrices.reshape(len(values), -1, 3, 3)
        return cls(root, build_frames(axes[..., 1], axes[..., 2]), angles)

    def compute_joints(self, bone_lengths: np.ndarray) -> np.ndarray:
        """Return BODY's joints [N, 17, 3] in floor axes."""
        return compute_joints(self.rotations, bone_lengths) + self.root[:, None]


def get_body_values(person: Person) -> np.ndarray:
    if (kinematics := person.kinematics) is None:
        raise CapsightError(
            f"person {person.id} has no fitted skeleton, expected a result of `capsight analyze`"
        )
    matrices = Rotation.from_quat(kinematics.rotations).as_matrix()
    return np.concatenate([kinematics.root_position, kinematics.angles, matrices.ravel()])


def get_bone_lengths(result: PoseResultData, person_id: int) -> np.ndarray:
    for track in result.tracks or ():
        if track.person == person_id:
            return np.array(track.bone_lengths)
    raise CapsightError(f"person {person_id} has a fitted skeleton, but no entry in scales")
