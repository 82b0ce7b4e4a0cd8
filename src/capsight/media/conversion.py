"""FFmpeg's decoded frames to upright Pillow images."""

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from PIL import Image

from capsight import limits
from capsight.media.color import convert_to_rgb
from capsight.media.warp import fit_size, pad_image
from capsight.structures.crop import Size

# Keyed by the signs of the top left 2x2 block of a display matrix.
_TRANSPOSES: dict[tuple[int, ...], Image.Transpose] = {
    (0, -1, 1, 0): Image.Transpose.ROTATE_90,
    (-1, 0, 0, -1): Image.Transpose.ROTATE_180,
    (0, 1, -1, 0): Image.Transpose.ROTATE_270,
    (-1, 0, 0, 1): Image.Transpose.FLIP_LEFT_RIGHT,
    (1, 0, 0, -1): Image.Transpose.FLIP_TOP_BOTTOM,
    (0, 1, 1, 0): Image.Transpose.TRANSPOSE,
    (0, -1, -1, 0): Image.Transpose.TRANSVERSE,
}


class FrameConverter:
    """Converts the frames of one stream to the display size and orientation of its first frame.

    Args:
        first_frame: The stream's first decoded frame.
        pixel_aspect: The width of its pixels divided by their height.
    """

    def __init__(self, first_frame: av.VideoFrame, pixel_aspect: float = 1.0) -> None:
        signs = _get_display_signs(first_frame)
        width, height = max(1, round(first_frame.width * pixel_aspect)), first_frame.height
        self._reformatter, self._preview_reformatter = VideoReformatter(), VideoReformatter()
        self._transpose = _TRANSPOSES.get(signs)
        self._unrotated_size = width, height
        self._swaps_axes = self._transpose is not None and signs[0] == 0
        self.size: Size = (height, width) if self._swaps_axes else (width, height)

    def convert(self, frame: av.VideoFrame, matrix: int, pixel_aspect: float = 1.0) -> Image.Image:
        """Return an RGB image of `self.size`, letterboxed if the aspect ratio has changed."""
        display_size = max(1, round(frame.width * pixel_aspect)), frame.height
        size = fit_size(display_size, self._unrotated_size)
        image = Image.fromarray(convert_to_rgb(self._reformatter, frame, matrix, size))
        image = pad_image(image, self._unrotated_size)
        return image if self._transpose is None else image.transpose(self._transpose)

    def convert_preview(self, frame: av.VideoFrame, matrix: int, size: Size) -> Image.Image:
        """Return an upright RGB image of `size`, subsampled from `frame` without letterboxing."""
        size = size[::-1] if self._swaps_axes else size
        pixels = convert_to_rgb(self._preview_reformatter, frame, matrix, size, "POINT")
        image = Image.fromarray(pixels)
        return image if self._transpose is None else image.transpose(self._transpose)


def decode_still_image(data: bytes, codec_name: str) -> av.VideoFrame:
    """Decode an image file's content with FFmpeg, for what Pillow cannot decode."""
    codec = av.CodecContext.create(codec_name, "r")
    # FFmpeg compares a padded size; callers have checked the exact limit.
    codec.options = {"max_pixels": str(2 * limits.IMAGE_PIXELS)}
    assert isinstance(codec, av.VideoCodecContext)
    frame, *_ = *codec.decode(av.Packet(data)), *codec.decode(None)
    return frame


def _get_display_signs(frame: av.VideoFrame) -> tuple[int, ...]:
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return 1, 0, 0, 1
    block = np.frombuffer(bytes(matrix), np.int32)[[0, 1, 3, 4]]
    return tuple(np.rint(block / max(1, np.abs(block).max())).astype(int).tolist())
