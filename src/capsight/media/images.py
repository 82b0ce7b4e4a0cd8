"""Still images, animations and multi-page TIFF files, as upright 8-bit RGB."""

import functools
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from PIL.ImageFile import ImageFile
from PIL.TiffImagePlugin import TiffImageFile

from capsight import limits
from capsight.errors import CapsightError
from capsight.media.bit_depth import (
    BitDepthEstimator,
    get_gray_samples,
    has_16_bit_samples,
    read_color_samples,
)
from capsight.media.conversion import FrameConverter, decode_still_image
from capsight.media.frame import DEFAULT_FPS, Frame
from capsight.media.image_file import (
    DECODING_ERRORS,
    LargeJpegError,
    NotAnImageError,
    open_image_file,
)
from capsight.media.jpeg import is_motion_jpeg
from capsight.media.tiff import find_frame_pages
from capsight.media.warp import letterbox_image

# In the other formats, except TIFF, further images are thumbnails, gain maps or depth maps.
_ANIMATED_FORMATS = {"GIF", "PNG", "WEBP", "AVIF"}
_ZERO_DELAY_MILLISECONDS = 100  # as in browsers


def set_pillow_pixel_limit() -> None:
    """Raise Pillow's process-wide limit to Capsight's. Only the command may call this."""
    Image.MAX_IMAGE_PIXELS = limits.IMAGE_PIXELS


def count_image_frames(path: Path) -> int:
    """Return 1 for a still image, more for an animation or a TIFF stack, and 0 for other files."""
    try:
        with open_image_file(path) as image:
            if image.format == "JPEG" and is_motion_jpeg(path):
                return 0
            return len(_find_pages(image))
    except LargeJpegError:
        return 1
    except NotAnImageError:
        return 0


def read_image(path: Path, sequence: BitDepthEstimator | None = None) -> Image.Image:
    """Return a still image, or the first frame of a file that has several.

    Args:
        path: The image file.
        sequence: Shared by the images of a sequence. Then the file must have only one frame.
    """
    try:
        with open_image_file(path) as image:
            pages = _find_pages(image)
            if sequence and len(pages) > 1:
                raise CapsightError(
                    f"{path}: it has {len(pages)} frames, expected 1 in each file of a sequence"
                )
            _seek_page(image, pages[0])
            if has_16_bit_samples(image):
                samples = _read_samples(image, path)
                return _flatten_to_rgb((sequence or BitDepthEstimator()).reduce_samples(samples))
            ImageOps.exif_transpose(image, in_place=True)
            return _flatten_to_rgb(image)
    except LargeJpegError:
        return _read_large_jpeg(path)


def read_animation(path: Path) -> Iterator[Frame]:
    """Yield the frames of an animation, or the pages of a TIFF stack at DEFAULT_FPS."""
    estimator = BitDepthEstimator(functools.partial(read_16_bit_samples, [path]))
    with open_image_file(path) as file:
        milliseconds, size = 0.0, None
        for index, page in enumerate(_find_pages(file)):
            _seek_page(file, page)
            limits.check_image_size(path, file.size, limits.FRAME_PIXELS)
            if file.format == "TIFF" and has_16_bit_samples(file):
                image = _flatten_to_rgb(estimator.reduce_samples(_read_samples(file, path)))
            else:
                image = convert_to_upright_rgb(file, estimator)
            size = size or image.size
            delay = file.info.get("duration") or _ZERO_DELAY_MILLISECONDS
            delay = 1000 / DEFAULT_FPS if file.format == "TIFF" else delay
            image = letterbox_image(image, size)
            yield Frame.from_image(image, index, milliseconds / 1000, delay / 1000)
            milliseconds += delay


def read_16_bit_samples(paths: Iterable[Path]) -> Iterator[np.ndarray]:
    """Yield the uint16 samples of each 16-bit frame in `paths`, for a BitDepthEstimator."""
    for path in paths:
        with open_image_file(path) as image:
            for page in _find_pages(image):
                _seek_page(image, page)
                if has_16_bit_samples(image):
                    yield _read_samples(image, path)


def convert_to_upright_rgb(image: Image.Image, sequence: BitDepthEstimator) -> Image.Image:
    """Return a copy in 8-bit RGB, with the EXIF orientation applied and transparency on white."""
    if image.mode.startswith("I"):
        return _flatten_to_rgb(sequence.reduce_samples(get_gray_samples(image)))
    return _flatten_to_rgb(ImageOps.exif_transpose(image))


def _find_pages(image: ImageFile) -> list[int] | range:
    if isinstance(image, TiffImageFile):
        return find_frame_pages(image)
    if image.format in _ANIMATED_FORMATS:
        return range(getattr(image, "n_frames", 1))
    return [image.tell()]


def _seek_page(image: ImageFile, page: int) -> None:
    if page != image.tell():
        image.seek(page)
        limits.check_image_size(getattr(image.fp, "name", "an image"), image.size)


def _read_samples(image: ImageFile, path: Path) -> np.ndarray:
    if image.mode.startswith("I"):
        return get_gray_samples(image)
    with open_image_file(path) as duplicate:
        _seek_page(duplicate, image.tell())
        return read_color_samples(image, duplicate, path)


def _read_large_jpeg(path: Path) -> Image.Image:
    try:
        frame = decode_still_image(path.read_bytes(), "mjpeg")
        return FrameConverter(frame).convert(frame, frame.colorspace)
    except DECODING_ERRORS as error:
        raise CapsightError(f"{path}: cannot read the image: {error}") from error


def _flatten_to_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F":
        raise ValueError("its samples are floating point with no stated range, expected integers")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
