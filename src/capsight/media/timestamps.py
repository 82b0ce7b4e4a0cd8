"""A stream's timestamps to strictly increasing times from its first frame."""

import math

# MPEG transport and program streams count 90 kHz ticks in 33 bits: about 26.5 hours.
MPEG_WRAP_SECONDS = 2**33 / 90_000
# A decreasing timestamp is a wraparound if the counter has advanced by at most this much.
_MAX_WRAP_STEP_SECONDS = 60.0


class StreamClock:
    """Keeps real gaps, and repairs missing timestamps, outliers, resets and wraparounds.

    Args:
        wrap_seconds: The period of the container's timestamp counter, if it wraps.
    """

    def __init__(self, wrap_seconds: float | None = None) -> None:
        self._wrap_seconds = wrap_seconds
        self._time: float | None = None
        self._anchor: tuple[float, float] | None = None  # the last valid timestamp, and its time
        self.min_interval = math.inf  # between valid timestamps

    def advance_frame(
        self, timestamp: float | None, next_timestamp: float | None, step: float
    ) -> float:
        """Return the time of the next frame. All values are in seconds.

        Args:
            timestamp: That frame's timestamp, if it has one.
            next_timestamp: The following frame's, which tells an outlier from a discontinuity.
            step: The interval since the previous frame, if `timestamp` does not give it.
        """
        previous_time = self._time
        self._time = time = 0.0 if previous_time is None else previous_time + step
        if timestamp is None:
            return time
        if self._anchor is not None and previous_time is not None:
            anchor_timestamp, anchor_time = self._anchor
            elapsed = self._subtract_timestamps(timestamp, anchor_timestamp)
            next_elapsed = (
                -math.inf
                if next_timestamp is None
                else self._subtract_timestamps(next_timestamp, anchor_timestamp)
            )
            is_reset = elapsed < 0 and next_elapsed <= 0
            if not is_reset:
                if 0 < next_elapsed < elapsed or anchor_time + elapsed <= previous_time + 1e-6:
                    return time  # an outlier or a duplicate
                self._time = anchor_time + elapsed
                self.min_interval = min(self.min_interval, elapsed)
        self._anchor = timestamp, self._time
        return self._time

    def _subtract_timestamps(self, later: float, earlier: float) -> float:
        if (period := self._wrap_seconds) is None:
            return later - earlier
        # FFmpeg adds a period to timestamps that it takes for wrapped, also after a reset.
        difference = later % period - earlier % period
        if difference + period <= _MAX_WRAP_STEP_SECONDS:
            return difference + period
        return difference - period if difference >= period - _MAX_WRAP_STEP_SECONDS else difference
