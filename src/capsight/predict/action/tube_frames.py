"""A tube's box and mask in every frame, interpolated from its observations in the sampled ones."""

import bisect
from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import overload

import numpy as np
from PIL import Image

from capsight.media.frame import Frame
from capsight.predict.action.linking import Trajectory
from capsight.structures.crop import Size
from capsight.structures.tubes import Mask, TubeFrame

# A body fills at least this fraction of its box. A low-confidence mask, as of a small actor, is
# thresholded lower to reach it.
_MIN_MASK_FILL = 0.3


@dataclass
class Timeline:
    """The indices, times and size of one shot's frames, without their pixels."""

    indices: array = field(default_factory=lambda: array("q"))
    times: array = field(default_factory=lambda: array("d"))
    size: Size = (0, 0)
    end: float = 0.0  # the time at which the last frame ends

    def record_frame(self, frame: Frame) -> Frame:
        """Append `frame`, and return it."""
        self.indices.append(frame.index)
        self.times.append(frame.time)
        self.size, self.end = frame.size, round(frame.time + frame.duration, 6)
        return frame


class TubeFrames(Sequence[TubeFrame]):
    """Computed on access, since the masks of a long video would not fit in memory.

    Args:
        trajectory: The observations of one action.
        timeline: The frames from which they were sampled.
        interval: Seconds between sampled frames.
        has_box_head: If false, a frame's box is that of its mask.
    """

    def __init__(
        self, trajectory: Trajectory, timeline: Timeline, interval: float, has_box_head: bool
    ) -> None:
        self._trajectory, self._timeline, self._has_box_head = trajectory, timeline, has_box_head
        self._times = [observation.time for observation in trajectory]
        # An observation covers the frames that are nearer to it than to an adjacent sample.
        start = bisect.bisect_left(timeline.times, self._times[0] - interval / 2 + 1e-4)
        stop = bisect.bisect_left(timeline.times, self._times[-1] + interval / 2)
        self._timeline_rows = range(start, stop)
        self.start = timeline.times[start]
        self.end = timeline.end if stop == len(timeline.times) else timeline.times[stop]

    def __len__(self) -> int:
        return len(self._timeline_rows)

    @overload
    def __getitem__(self, index: int) -> TubeFrame: ...
    @overload
    def __getitem__(self, index: slice) -> list[TubeFrame]: ...
    def __getitem__(self, index: int | slice) -> TubeFrame | list[TubeFrame]:
        if isinstance(index, slice):
            return [*map(self._interpolate_frame, self._timeline_rows[index])]
        return self._interpolate_frame(self._timeline_rows[index])

    def _interpolate_frame(self, timeline_row: int) -> TubeFrame:
        time, size = self._timeline.times[timeline_row], self._timeline.size
        next_index = bisect.bisect_left(self._times, time)
        before = self._trajectory[max(0, next_index - 1)]
        after = self._trajectory[min(next_index, len(self._times) - 1)]
        weight = 0.0 if before is after else (time - before.time) / (after.time - before.time)

        edges = (before.box + weight * (after.box - before.box)) * (size * 2)
        x1, y1 = np.rint(edges[:2]).clip(0, np.subtract(size, 1)).astype(int).tolist()
        x2, y2 = np.rint(edges[2:]).clip((x1 + 1, y1 + 1), size).astype(int).tolist()

        logits = (1 - weight) * before.mask_patch.read() + weight * after.mask_patch.read()
        if self._has_box_head and (logits >= 0).mean() < _MIN_MASK_FILL:
            logits -= np.quantile(logits, 1 - _MIN_MASK_FILL)
        patch = Image.fromarray(logits.astype(np.float32))
        pixels = np.asarray(patch.resize((x2 - x1, y2 - y1), Image.Resampling.BILINEAR)) >= 0
        mask = Mask.from_crop(pixels if pixels.any() else ~pixels, (x1, y1), size)

        # The score decays with the time to the nearest observation, as the box is less certain.
        time_distance = min(abs(time - before.time), abs(after.time - time))
        score = (before.score + weight * (after.score - before.score)) / (1 + time_distance)
        box = (float(x1), float(y1), float(x2), float(y2)) if self._has_box_head else mask.get_box()
        return TubeFrame(self._timeline.indices[timeline_row], time, box, mask, round(score, 7))
