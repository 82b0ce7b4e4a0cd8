"""Writers for rendered frames: an image file, or H.264 video that browsers can play."""

import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter
from PIL import Image

from capsight.files.atomic import encode_image
from capsight.media.frame import Frame

# Arguments: the image to write, and the source frame that gives its time and duration.
Writer = Callable[[Image.Image, Frame], None]

_TIME_BASE = Fraction(1, 90_000)
_BT709 = 1


def open_overlay_writer(path: Path) -> AbstractContextManager[Writer]:
    """Open a video writer if `path` ends in `.mp4`, and otherwise an image writer."""
    if path.suffix == ".mp4":
        return _open_video_writer(path)
    return nullcontext(functools.partial(_write_image, path))


def _write_image(path: Path, image: Image.Image, source: Frame) -> None:
    path.write_bytes(encode_image(image, path.suffix, quality=92, subsampling=0))


@contextmanager
def _open_video_writer(path: Path) -> Iterator[Writer]:
    with av.open(path.absolute(), "w", "mp4", options={"movflags": "faststart"}) as container:
        encoder = _Encoder(container)
        yield encoder.write_frame
        encoder.encode_frame(None)


class _Encoder:
    def __init__(self, container: av.container.OutputContainer) -> None:
        self.container, self.reformatter = container, VideoReformatter()
        # Without B-frames, packets keep the order of their frames, also at a variable frame rate.
        options = {"preset": "veryfast", "crf": "20", "bf": "0"}
        self.stream = container.add_stream("libx264", options=options, time_base=_TIME_BASE)
        self.codec = codec = self.stream.codec_context
        codec.pix_fmt = "yuv420p"
        codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
        codec.color_range = ColorRange.MPEG
        self.last_pts, self.duration = -1, 0
        self.start_time = 0.0

    def write_frame(self, image: Image.Image, source: Frame) -> None:
        # 4:2:0 chroma subsampling needs even sides.
        even_size = image.width + image.width % 2, image.height + image.height % 2
        self.duration = max(1, round(source.duration / _TIME_BASE))
        if self.last_pts < 0:
            self.start_time = source.time  # the overlay of a time range starts at 0
            self.codec.width, self.codec.height = even_size
            self.codec.framerate = (1 / (self.duration * _TIME_BASE)).limit_denominator(1001)
        image = image if image.size == even_size else image.crop((0, 0, *even_size))
        # RGBX is Pillow's internal layout, so it is the fastest to copy.
        pixels = np.frombuffer(image.tobytes("raw", "RGBX"), np.uint8).reshape(*even_size[::-1], 4)
        frame = self.reformatter.reformat(
            av.VideoFrame.from_numpy_buffer(pixels, "rgba"),
            format="yuv420p",
            dst_colorspace=Colorspace.ITU709,
            dst_color_range=ColorRange.MPEG,
        )
        frame.pts = self.last_pts = max(
            round((source.time - self.start_time) / _TIME_BASE), self.last_pts + 1
        )
        frame.time_base = _TIME_BASE
        self.encode_frame(frame)

    def encode_frame(self, frame: av.VideoFrame | None) -> None:
        for packet in self.stream.encode(frame):
            packet.duration = self.duration  # only the last packet's is used
            self.container.mux(packet)
