"""Which pages of a TIFF file are frames, and not thumbnails, pyramid levels or masks."""

import itertools
from collections import Counter

from PIL.TiffImagePlugin import IMAGELENGTH, IMAGEWIDTH, TiffImageFile

from capsight.structures.crop import Size

_NEW_SUBFILE_TYPE, _REDUCED_OR_MASK_BITS = 254, 0b101
_SUBFILE_TYPE, _REDUCED = 255, 2


def find_frame_pages(image: TiffImageFile) -> list[int]:
    """Return at least one page index. It changes the current page of `image`."""
    sizes: dict[int, Size] = {}
    for page in itertools.count():
        try:
            image.seek(page)
        except EOFError:
            break
        except SyntaxError:  # Pillow has read the tags, but has no mode for a mask
            if not _is_auxiliary(image):
                raise
        if not _is_auxiliary(image):
            sizes[page] = image.tag_v2[IMAGEWIDTH], image.tag_v2[IMAGELENGTH]
    if not sizes:
        return [0]
    # Some writers do not flag reduced pages. Then each is a scaled copy with a size of its own.
    largest_page = max(sizes, key=lambda page: sizes[page][0] * sizes[page][1])
    is_pyramid = all(
        count == 1 and _is_scaled_copy(size, sizes[largest_page])
        for size, count in Counter(sizes.values()).items()
    )
    return [largest_page] if is_pyramid else list(sizes)


def _is_auxiliary(image: TiffImageFile) -> bool:
    tags = image.tag_v2
    is_flagged = bool(tags.get(_NEW_SUBFILE_TYPE, 0) & _REDUCED_OR_MASK_BITS)
    return is_flagged or tags.get(_SUBFILE_TYPE) == _REDUCED


def _is_scaled_copy(size: Size, original: Size) -> bool:
    """Whether the aspect ratios agree, up to the rounding of each side."""
    return abs(size[0] * original[1] - size[1] * original[0]) <= sum(original)
