"""Detection of hard cuts, dissolves and fades. Differences are those of `FramePair`."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from capsight.tracking.frame_difference import FramePair, Thumbnail

MAX_FLASH_FRAMES = 3
_MOTION_HISTORY_LENGTH = 8  # frame pairs
_DISSOLVE_SPANS = 6, 12, 24  # frames


@dataclass(kw_only=True)
class SceneCutDetector:
    """Takes the thumbnails of consecutive frames, at about 30 Hz or less.

    Attributes:
        min_difference: The difference that a hard cut must exceed in a static scene.
        motion_weight: That threshold rises by this multiple of the largest recent difference.
        initial_motion: The recent difference that is assumed in a video's first frames.
        min_median_difference: The median over blocks that a hard cut must exceed.
        min_lighting_ratio: A change of mean brightness by this factor is a flash or a lighting
            change, if the frames' correlation exceeds `max_correlation`.
        max_correlation: The correlation up to which two frames may be of different scenes.
        min_dissolve_difference: The median difference that the ends of a dissolve must exceed.
        max_blend_error: The maximum error of a dissolve's middle frame from the mean of its ends,
            relative to the difference between the ends.
    """

    min_difference: float = 5.0
    motion_weight: float = 1.5
    initial_motion: float = 12.0
    min_median_difference: float = 4.0
    min_lighting_ratio: float = 1.15
    max_correlation: float = 0.6
    min_dissolve_difference: float = 15.0
    max_blend_error: float = 0.25
    _recent_pairs: deque[FramePair] = field(
        init=False, repr=False, default_factory=lambda: deque(maxlen=_MOTION_HISTORY_LENGTH)
    )
    # The last frames of the current shot.
    _thumbnails: deque[Thumbnail] = field(
        init=False, repr=False, default_factory=lambda: deque(maxlen=max(_DISSOLVE_SPANS) + 1)
    )

    def update(self, thumbnail: Thumbnail, lookahead: Iterable[Thumbnail] = ()) -> bool:
        """Return whether `thumbnail` starts a new shot.

        A hard cut is rejected if the scene returns in `lookahead`, the next `MAX_FLASH_FRAMES`.
        """
        self._thumbnails.append(thumbnail)
        if len(self._thumbnails) == 1:
            return False
        pair = FramePair(self._thumbnails[-2], thumbnail)
        is_cut = self._is_hard_cut(pair, lookahead) or any(map(self._is_dissolve, _DISSOLVE_SPANS))
        self._recent_pairs.append(pair)
        if is_cut:
            self._thumbnails.clear()
            self._thumbnails.append(thumbnail)
        return is_cut

    def _is_hard_cut(self, pair: FramePair, lookahead: Iterable[Thumbnail]) -> bool:
        if pair.difference_bound <= self.min_difference:
            return False
        motion = [recent.difference for recent in self._recent_pairs]
        if len(motion) < _MOTION_HISTORY_LENGTH:
            motion.append(self.initial_motion)
        threshold = self.min_difference + self.motion_weight * max(motion)
        # At the start and at the end of a flash, a pair that spans it shows one scene.
        earlier_frames = list(self._thumbnails)[-2 - MAX_FLASH_FRAMES : -2]
        pairs = [
            pair,
            *(FramePair(earlier, pair.after) for earlier in earlier_frames),
            *(FramePair(pair.before, later) for later in lookahead),
        ]
        return all(self._is_scene_change(spanning, threshold) for spanning in pairs)

    def _is_scene_change(self, pair: FramePair, threshold: float) -> bool:
        return (
            pair.difference_bound > threshold
            and pair.difference > threshold
            and pair.median_difference > self.min_median_difference
            and (
                pair.brightness_ratio < self.min_lighting_ratio
                or pair.correlation <= self.max_correlation
            )
        )

    def _is_dissolve(self, span: int) -> bool:
        """Test whether the last `span` frames blend one scene linearly into another."""
        if len(self._thumbnails) <= span:
            return False
        first, middle, last = (self._thumbnails[-1 - lag] for lag in (span, span // 2, 0))
        blend_error = np.abs(middle.gray - (first.gray + last.gray) / 2).sum()
        if blend_error >= self.max_blend_error * np.abs(first.gray - last.gray).sum():
            return False
        pair = FramePair(first, last)
        return (
            pair.correlation <= self.max_correlation
            and pair.median_difference > self.min_dissolve_difference
        )
