"""When to run the detector on a video, given its cost relative to pose estimation."""

import math
from collections.abc import Sequence

import numpy as np
from PIL.Image import Image

from capsight.structures.boxes import box_intersection, expand_box
from capsight.structures.crop import Size
from capsight.tracking.thumbnails import create_thumbnail
from capsight.tracking.track import Track

# The detector's budget in each frame, in pose crops: for an isolated track, and for one that is
# lost or near another.
_ISOLATED_TRACK_BUDGET, _AMBIGUOUS_TRACK_BUDGET = 0.15, 1.0
_PROXIMITY_MARGIN = 0.05  # around a track's box, as a fraction of its longer side
# A requested run needs only this many frames since the last run, as a fraction of its cost.
_MIN_REQUEST_COST_FRACTION = 0.25

_THUMBNAIL_SIZE = 64, 48
_MIN_PIXEL_CHANGE = 16  # gray levels
_MIN_CHANGED_FRACTION = 0.003  # of the image
_TRACK_MARGIN = 0.2  # around a track's box, as a fraction of its longer side
# The interval doubles after each run that starts no new track.
_MIN_DETECTION_INTERVAL_SECONDS, _MAX_DETECTION_INTERVAL_SECONDS = 0.25, 2.0
_STATIC_DETECTION_INTERVAL_SECONDS = 4.0


class DetectionScheduler:
    """Runs the detector when its budget covers its cost, or the image changes outside the tracks.

    The schedule depends on no clock, so results are reproducible.

    Args:
        detector_cost: The time of one detector run, in units of the time of one pose crop.
    """

    def __init__(self, detector_cost: float) -> None:
        self._cost = detector_cost
        self._last_detection_time = -math.inf
        self._interval = _MIN_DETECTION_INTERVAL_SECONDS
        self._reference = np.zeros(_THUMBNAIL_SIZE[::-1], np.int16)  # at the last detector run
        self._frame_budget = 0.0
        # Accumulated since the last detector run.
        self._tracked_mask = np.zeros(_THUMBNAIL_SIZE[::-1], bool)
        self._budget, self._frame_count = 0.0, 0
        self._is_requested = False

    def count_frames_until_detection(
        self,
        image: Image,
        time: float,
        visible_tracks: Sequence[Track],
        lost_tracks: Sequence[Track],
    ) -> int:
        """Return how many frames, from the one at `time`, can be processed without the detector."""
        self._frame_budget = _compute_frame_budget(visible_tracks, lost_tracks)
        self._exclude_tracks(visible_tracks, image.size)
        frame_count = math.ceil((self._cost - self._budget) / self._frame_budget) - 1
        if frame_count <= 0 and (visible_tracks or lost_tracks):
            return 0
        if self._is_requested and self.request_detection():
            return 0
        elapsed = time - self._last_detection_time
        if elapsed >= _STATIC_DETECTION_INTERVAL_SECONDS:
            return 0
        if (frame_count <= 0 or elapsed >= self._interval) and self._has_untracked_change(image):
            return 0
        return max(1, frame_count)

    def record_propagation(self) -> None:
        """Record a frame that was processed without the detector."""
        self._budget += self._frame_budget
        self._frame_count += 1

    def request_detection(self) -> bool:
        """Return whether the detector may run now. If not, its next run is brought forward."""
        self._is_requested = True
        return self._frame_count >= _MIN_REQUEST_COST_FRACTION * self._cost

    def record_detection(self, image: Image, time: float, has_new_track: bool) -> None:
        """Record a detector run on `image`, and whether it assigned a new track id."""
        self._last_detection_time = time
        self._reference = create_thumbnail(image, _THUMBNAIL_SIZE, "L")
        previous_interval = _MIN_DETECTION_INTERVAL_SECONDS if has_new_track else self._interval
        self._interval = min(2 * previous_interval, _MAX_DETECTION_INTERVAL_SECONDS)
        self._tracked_mask[:] = False
        self._budget, self._frame_count, self._is_requested = 0.0, 0, False

    def _exclude_tracks(self, tracks: Sequence[Track], image_size: Size) -> None:
        for track in tracks:
            box = expand_box(tuple(track.box), _TRACK_MARGIN)
            corners = box.reshape(2, 2) / image_size * _THUMBNAIL_SIZE
            (x1, y1), (x2, y2) = corners.clip(0).astype(int)
            self._tracked_mask[y1 : y2 + 1, x1 : x2 + 1] = True

    def _has_untracked_change(self, image: Image) -> bool:
        difference = np.abs(create_thumbnail(image, _THUMBNAIL_SIZE, "L") - self._reference)
        changed_fraction = ((difference > _MIN_PIXEL_CHANGE) & ~self._tracked_mask).mean()
        return bool(changed_fraction > _MIN_CHANGED_FRACTION)


def _compute_frame_budget(visible_tracks: Sequence[Track], lost_tracks: Sequence[Track]) -> float:
    if not visible_tracks:
        return _AMBIGUOUS_TRACK_BUDGET
    boxes = np.array([expand_box(tuple(track.box), _PROXIMITY_MARGIN) for track in visible_tracks])
    is_near_another = (box_intersection(boxes[:, None], boxes) > 0).sum(1) > 1
    budgets = np.where(is_near_another, _AMBIGUOUS_TRACK_BUDGET, _ISOLATED_TRACK_BUDGET)
    return float(budgets.sum()) + _AMBIGUOUS_TRACK_BUDGET * bool(lost_tracks)
