"""Repeated iteration over a video, which is decoded only once if it is small."""

from collections.abc import Callable, Iterator

from capsight.media.frame import Frame
from capsight.structures.crop import Size


class FrameCache:
    """An iterable of the frames that `decode` yields. It stores at most `max_pixels`."""

    def __init__(self, decode: Callable[[], Iterator[Frame]], max_pixels: int) -> None:
        self._decode, self._max_pixels = decode, max_pixels
        self._frames: list[Frame] = []
        self.size: Size = (1, 1)  # of the last decoded frame

    def __iter__(self) -> Iterator[Frame]:
        return iter(self._frames) if self._frames else self._decode_and_store()

    def _decode_and_store(self) -> Iterator[Frame]:
        frames, pixel_count = [], 0
        for frame in self._decode():
            self.size = frame.size
            pixel_count += frame.size[0] * frame.size[1]
            frames.append(frame)
            if pixel_count > self._max_pixels:
                frames.clear()
            yield frame
        self._frames = frames
