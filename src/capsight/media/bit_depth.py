"""Images with 16-bit samples. Cameras store 10, 12 or 14 bits in them without saying so."""

import struct
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from PIL.ExifTags import Base
from PIL.ImageFile import ImageFile
from PIL.TiffImagePlugin import BITSPERSAMPLE, PLANAR_CONFIGURATION, TiffImageFile

from capsight.media.conversion import decode_still_image

MAX_BIT_DEPTH = 16
_NATIVE_ORDER = ";16L" if sys.byteorder == "little" else ";16B"


class BitDepthEstimator:
    """Scales all 16-bit images of one sequence to 8 bits by the same factor.

    Args:
        read_all_samples: Returns the samples of the sequence's images. It is called once, at the
            first 16-bit image. For a live stream, omit it: the depth is the largest so far.
    """

    def __init__(self, read_all_samples: Callable[[], Iterable[np.ndarray]] = tuple) -> None:
        self._read_all_samples = read_all_samples
        self._bit_depth: int | None = None

    def reduce_samples(self, samples: np.ndarray) -> Image.Image:
        """Convert uint16 [height, width] or [height, width, 3 or 4] to an 8-bit image."""
        bit_depth = max(self._bit_depth or 0, estimate_bit_depth(samples))
        if self._bit_depth is None:
            remaining = iter(self._read_all_samples())
            while bit_depth < MAX_BIT_DEPTH and (other := next(remaining, None)) is not None:
                bit_depth = max(bit_depth, estimate_bit_depth(other))
        self._bit_depth = bit_depth
        pixels = (samples >> (bit_depth - 8)).astype(np.uint8)
        if samples.shape[2:] == (4,):  # opaque alpha may be 65535 beside 10-bit color
            alpha = samples[..., 3]
            pixels[..., 3] = alpha >> (max(bit_depth, estimate_bit_depth(alpha)) - 8)
        return Image.fromarray(pixels)


def estimate_bit_depth(samples: np.ndarray) -> int:
    """Return the smallest of 8, 10, 12, 14 and 16 bits that holds every color sample."""
    color = samples[..., :3] if samples.ndim == 3 else samples
    maximum = int(color.max())
    # An 8-bit image that was widened to 16 bits has only multiples of 257, however dark it is.
    if maximum % 257 == 0 and color.min() < maximum and not (color % 257).any():
        return MAX_BIT_DEPTH
    return max(8, maximum.bit_length() + maximum.bit_length() % 2)


def has_16_bit_samples(image: Image.Image) -> bool:
    """For color, True only before the image is loaded, since Pillow then drops the low bytes."""
    if image.mode.startswith("I"):
        return True
    tiles = image.tile if isinstance(image, ImageFile) and image.format in ("PNG", "TIFF") else []
    return image.mode in ("RGB", "RGBA") and any(";16" in _get_raw_mode(t.args) for t in tiles)


def get_gray_samples(image: Image.Image) -> np.ndarray:
    """Return the upright uint16 [height, width] of an image in one of Pillow's integer modes."""
    is_12_bit = isinstance(image, TiffImageFile) and image.tag_v2.get(BITSPERSAMPLE) == (12,)
    samples = np.asarray(ImageOps.exif_transpose(image)).clip(0, 65535).astype(np.uint16)
    return samples << 4 if is_12_bit else samples


def read_color_samples(image: ImageFile, duplicate: ImageFile, path: Path) -> np.ndarray:
    """Return the upright uint16 [height, width, 3 or 4] of a 16-bit color PNG or TIFF.

    Pillow decodes only the high byte of each sample. `duplicate` is a second unloaded instance of
    `image`, which is decoded with the opposite byte order to get the low bytes.
    """
    if isinstance(image, TiffImageFile) and _is_compressed_planar(image):  # ignores the raw mode
        return _read_planar_samples(image, path)
    if _get_raw_mode(image.tile[0].args) == "LA;16B":  # it has no little-endian form
        duplicate.tile = [tile._replace(args="RGBA") for tile in duplicate.tile]
        return np.asarray(ImageOps.exif_transpose(duplicate)).view(">u2")[..., [0, 0, 0, 1]]
    duplicate.tile = [tile._replace(args=_swap_byte_order(tile.args)) for tile in duplicate.tile]
    high, low = (np.asarray(ImageOps.exif_transpose(part)) for part in (image, duplicate))
    return high.astype(np.uint16) << 8 | low


def _is_compressed_planar(image: TiffImageFile) -> bool:
    return image.use_load_libtiff and image.tag_v2.get(PLANAR_CONFIGURATION) == 2


def _read_planar_samples(image: TiffImageFile, path: Path) -> np.ndarray:
    # FFmpeg decodes the first page, so the header is pointed at the current one.
    data = bytearray(path.read_bytes())
    struct.pack_into("<I" if data.startswith(b"II") else ">I", data, 4, image.tag_v2.offset)
    frame = decode_still_image(bytes(data), "tiff")
    samples = frame.to_ndarray(format="rgba64le" if image.mode == "RGBA" else "rgb48le")
    planes = [Image.fromarray(plane) for plane in np.moveaxis(samples, -1, 0)]
    for plane in planes:
        plane.getexif()[Base.Orientation] = image.tag_v2.get(Base.Orientation, 1)
    return np.stack([get_gray_samples(plane) for plane in planes], -1)


def _get_raw_mode(arguments: tuple | str | None) -> str:
    return str(arguments[0] if isinstance(arguments, tuple) else arguments)


def _swap_byte_order(arguments: tuple | str | None) -> tuple | str:
    raw_mode = _get_raw_mode(arguments).replace(";16N", _NATIVE_ORDER)
    raw_mode = raw_mode[:-1] + ("B" if raw_mode.endswith("L") else "L")
    return (raw_mode, *arguments[1:]) if isinstance(arguments, tuple) else raw_mode
