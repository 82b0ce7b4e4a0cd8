"""JPEG marker parsing, to tell a Motion JPEG stream from a photo with appended images."""

import mmap
import re
import struct
from pathlib import Path
from typing import NamedTuple

from capsight.structures.crop import Size

JPEG_SIGNATURE = b"\xff\xd8\xff"
MJPEG_SUFFIXES = frozenset({".mjpeg", ".mjpg"})

# Skips stuffed bytes, fill bytes and the markers without a payload, except end of image.
_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")
_END_OF_IMAGE = 0xD9
_START_OF_FRAME = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
# Metadata that declares appended previews, gain maps or depth maps: MPF and XMP.
_PHOTO_METADATA = b"MPF\x00", b"http://ns.adobe.com/"
# Cameras pad each frame to a block boundary; captured HTTP streams have multipart headers.
_FRAME_SEPARATOR = re.compile(rb"[\x00\xff]*?(?:[\r\n]*--[\t\r\n -~]{1,1024})?(?=\xff\xd8\xff)")


class _Jpeg(NamedTuple):
    size: Size
    end: int
    has_photo_metadata: bool


def read_jpeg_size(data: bytes) -> Size:
    """Return the stored (width, height), or (0, 0) if `data` has no frame header."""
    return _parse_jpeg(data, 0).size


def is_motion_jpeg(path: Path) -> bool:
    """Whether a file that starts with JPEG_SIGNATURE continues with a second video frame."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        first = _parse_jpeg(data, 0)
        if path.suffix.lower() in MJPEG_SUFFIXES:
            return data.find(JPEG_SIGNATURE, first.end) >= 0
        if first.has_photo_metadata or not (separator := _FRAME_SEPARATOR.match(data, first.end)):
            return False
        return _parse_jpeg(data, separator.end()).size == first.size


def _parse_jpeg(data: bytes | mmap.mmap, offset: int) -> _Jpeg:
    size, has_photo_metadata = (0, 0), False
    while marker := _MARKER.search(data, offset):
        code, offset = data[marker.start() + 1], marker.end()
        if code == _END_OF_IMAGE:
            return _Jpeg(size, offset, has_photo_metadata)
        header = data[offset : offset + 32].ljust(32, b"\x00")
        length, _, height, width = struct.unpack_from(">HBHH", header)
        if code in _START_OF_FRAME and size == (0, 0):
            size = width, height
        has_photo_metadata |= header[2:].startswith(_PHOTO_METADATA)
        offset += length
    return _Jpeg(size, len(data), has_photo_metadata)
