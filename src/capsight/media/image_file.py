"""Opening image files with Pillow, without changing its plugin registry or its pixel limit."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import av
from PIL import Image
from PIL.AvifImagePlugin import AvifImageFile
from PIL.BmpImagePlugin import BmpImageFile
from PIL.GifImagePlugin import GifImageFile
from PIL.ImageFile import ImageFile
from PIL.Jpeg2KImagePlugin import Jpeg2KImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.PpmImagePlugin import PpmImageFile
from PIL.TiffImagePlugin import TiffImageFile
from PIL.WebPImagePlugin import WebPImageFile

from capsight import limits
from capsight.errors import CapsightError
from capsight.extras import require_extra
from capsight.media.jpeg import JPEG_SIGNATURE, read_jpeg_size

# `Image.open` would apply the process-wide MAX_IMAGE_PIXELS in place of `limits.IMAGE_PIXELS`.
_IMAGE_CLASSES: tuple[type[ImageFile], ...] = (
    JpegImageFile, PngImageFile, WebPImageFile, AvifImageFile, GifImageFile, BmpImageFile,
    TiffImageFile, PpmImageFile, Jpeg2KImageFile,
)  # fmt: skip
_HEIF_BRANDS = {b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1"}
# What Pillow's decoders raise for a damaged file.
DECODING_ERRORS = (
    OSError, SyntaxError, ValueError, EOFError, RuntimeError, LookupError, TypeError, struct.error,
    av.FFmpegError,
)  # fmt: skip


class NotAnImageError(CapsightError):
    """The file is in no supported image format. It may be a video."""


class LargeJpegError(CapsightError):
    """A JPEG is within Capsight's limit, but over the one that the host has set for Pillow."""


@contextmanager
def open_image_file(path: Path) -> Iterator[ImageFile]:
    """Yield an unloaded image. Decoding errors in the `with` block become CapsightError."""
    try:
        with path.open("rb") as file:
            image = _identify_image(file, path)
            limits.check_image_size(path, image.size)
            yield image
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        with path.open("rb") as file:
            is_jpeg = file.read(3) == JPEG_SIGNATURE
        if is_jpeg:
            limits.check_image_size(path, read_jpeg_size(path.read_bytes()))
        raise (LargeJpegError if is_jpeg else CapsightError)(
            f"{path}: the image is too large; the limit is {limits.IMAGE_PIXELS} pixels, and "
            f"PIL.Image.MAX_IMAGE_PIXELS is {Image.MAX_IMAGE_PIXELS}"
        ) from error
    except DECODING_ERRORS as error:
        cause = getattr(error, "strerror", None) or error
        raise CapsightError(f"{path}: cannot read the image: {cause}") from error


def _identify_image(file: IO[bytes], path: Path) -> ImageFile:
    header = file.read(16)
    for image_class in _IMAGE_CLASSES:
        _, has_signature = Image.OPEN[str(image_class.format)]
        if has_signature and has_signature(header) is True:
            file.seek(0)
            with suppress(SyntaxError):  # how a Pillow plugin rejects a file
                return image_class(file)
    if header[4:8] == b"ftyp" and header[8:12] in _HEIF_BRANDS:
        require_extra("heic", f"{path}: a HEIC photo")
        from pillow_heif import HeifImageFile

        file.seek(0)
        with suppress(SyntaxError):
            return HeifImageFile(file)
    raise NotAnImageError(f"{path}: not an image")
