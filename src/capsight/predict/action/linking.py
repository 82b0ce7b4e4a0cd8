"""The history of each tracked actor over the sampled frames."""

import bisect
from dataclasses import dataclass

import numpy as np

from capsight.predict.action.patch_store import PatchStore, StoredPatch
from capsight.structures.detections import Detections
from capsight.tracking.association import BoxAffinity
from capsight.tracking.tracker import Tracker

# The minimum class-agnostic score of an action. A track that never reaches it is discarded.
MIN_ACTIONNESS = 0.27


@dataclass(slots=True, eq=False)
class Observation:
    """An actor in one sampled frame. It is small, since those of a whole video stay in memory."""

    time: float
    box: np.ndarray  # [4], normalized
    score: float
    mask_patch: StoredPatch
    log_probabilities: np.ndarray | None = None  # of the allowed classes, and of no action
    track_id: int = 0


type Trajectory = list[Observation]


def create_actor_tracker() -> Tracker:
    """Return a tracker with the association policy for actors."""
    return Tracker(BoxAffinity(threshold=-0.4, weight_by_score=True), max_missed_seconds=0.5)


class TrajectoryRecorder:
    """Passes detections through `tracker`, and records each track's observations."""

    def __init__(self, tracker: Tracker, patch_store: PatchStore) -> None:
        self._tracker, self._patch_store = tracker, patch_store
        self._active: dict[int, Trajectory] = {}
        self._finished: list[Trajectory] = []  # sorted by end time

    def update(
        self, detections: Detections, time: float, log_probabilities: np.ndarray | None = None
    ) -> None:
        """Record one frame. A `time` that is not after the previous one is ignored.

        Args:
            detections: With `mask_patches`.
            time: In seconds.
            log_probabilities: [K], for a network that classifies whole clips.
        """
        if time <= self._tracker.last_update_time:
            return
        tracked = self._tracker.update(detections, time)
        assert tracked.track_ids is not None
        assert tracked.mask_patches is not None
        for row, track_id in enumerate(tracked.track_ids.tolist()):
            patch = self._patch_store.write(tracked.mask_patches[row])
            box, score = tracked.boxes[row].copy(), float(tracked.scores[row])
            observation = Observation(time, box, score, patch, log_probabilities, track_id)
            self._active.setdefault(track_id, []).append(observation)

        finished_ids = self._active.keys() - {track.id for track in self._tracker.active_tracks}
        for trajectory in sorted(map(self._active.pop, finished_ids), key=_get_end_time):
            if max(observation.score for observation in trajectory) >= MIN_ACTIONNESS:
                self._finished.append(trajectory)

    def get_trajectories(self, min_end_time: float = -np.inf) -> list[Trajectory]:
        """Return the trajectories whose last observation is at `min_end_time` or later."""
        start = bisect.bisect_left(self._finished, min_end_time, key=_get_end_time)
        active = [item for item in self._active.values() if _get_end_time(item) >= min_end_time]
        return self._finished[start:] + active


def _get_end_time(trajectory: Trajectory) -> float:
    return trajectory[-1].time
