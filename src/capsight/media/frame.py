"""One image of a source, with its index and timestamp."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from PIL.Image import Image, Resampling

from capsight.structures.crop import Size

# For frames without timestamps.
DEFAULT_FPS = 25.0


@dataclass(frozen=True)
class DecodedImageLoader:
    """A `Frame.load` whose decoder can also give a small image, without a full-size one."""

    load: Callable[[], Image]
    load_preview: Callable[[Size], Image]

    def __call__(self) -> Image:
        return self.load()


@dataclass
class Frame:
    index: int
    time: float  # seconds from the first frame
    duration: float  # nominal, in seconds; the next frame may be earlier or later
    size: Size
    load: Callable[[], Image]
    is_live: bool = False  # from a camera or an endless stream, which cannot be read again

    @cached_property
    def image(self) -> Image:
        """Converted on first use, because action models sample only some of the frames."""
        return self.load()

    def get_preview(self, size: Size) -> Image:
        """Return the image subsampled to `size`. A video file's frame is not fully converted."""
        if isinstance(self.load, DecodedImageLoader):
            return self.load.load_preview(size)
        return self.image.resize(size, Resampling.NEAREST)

    @classmethod
    def from_image(cls, image: Image, index: int, time: float, duration: float) -> Frame:
        return cls(index, time, duration, image.size, lambda: image)


def peek_is_live(frames: Iterable[Frame]) -> tuple[bool, Iterator[Frame]]:
    """Read the first frame. Return whether it is live, and all of the frames."""
    frames = iter(frames)
    first_frames = list(itertools.islice(frames, 1))
    return any(frame.is_live for frame in first_frames), itertools.chain(first_frames, frames)
