"""Multi-object tracking by detection."""

import dataclasses
import math

import numpy as np

from capsight.structures.detections import Detections
from capsight.tracking.association import Affinity, match_detections
from capsight.tracking.track import Track


class Tracker:
    """Assigns track ids, from 1, to the detections of consecutive frames.

    Args:
        affinity: The policy for matching detections with tracks.
        max_missed_seconds: A track is deleted once updates have missed it for longer than this.
            The time since the previous update does not count: nothing was missed in it.
        min_new_track_score: A detection with a lower score can only continue a track.
    """

    def __init__(
        self,
        affinity: Affinity,
        *,
        max_missed_seconds: float = math.inf,
        min_new_track_score: float = 0.0,
    ) -> None:
        self.affinity = affinity
        self.max_missed_seconds = max_missed_seconds
        self.min_new_track_score = min_new_track_score
        self.active_tracks: list[Track] = []
        self.last_update_time = -math.inf
        self.track_count = 0  # the number of ids assigned so far

    def update(self, detections: Detections, time: float) -> Detections:
        """Return `detections` of the frame at `time` (seconds) with their `track_ids`.

        An unmatched detection starts a track, or has id 0 if its score is too low. New ids are
        assigned from left to right.
        """
        self._delete_expired_tracks(time)
        matches = match_detections(detections, self.active_tracks, time, self.affinity)
        track_ids = np.zeros(len(detections), int)
        for row in np.argsort(detections.boxes[:, 0]).tolist():
            score = float(detections.scores[row])
            if row not in matches and score >= self.min_new_track_score:
                self.track_count += 1
                matches[row] = Track(self.track_count, detections.boxes[row], score, time)
                self.active_tracks.append(matches[row])
            if track := matches.get(row):
                track.update(detections, row, time)
                track_ids[row] = track.id
        return dataclasses.replace(detections, track_ids=track_ids)

    def correct_tracks(self, detections: Detections, time: float) -> None:
        """Move tracks to measurements whose `track_ids` are known, such as pose boxes."""
        assert detections.track_ids is not None
        tracks_by_id = {track.id: track for track in self.active_tracks}
        for row, track_id in enumerate(detections.track_ids):
            tracks_by_id[track_id].update(detections, row, time)
        self.last_update_time = time

    def reset(self) -> None:
        """Delete every track, as at a shot boundary. Their ids are not assigned again."""
        self.active_tracks = []

    def _delete_expired_tracks(self, time: float) -> None:
        min_time = self.last_update_time - self.max_missed_seconds
        self.active_tracks = [track for track in self.active_tracks if track.time >= min_time]
        self.last_update_time = time
