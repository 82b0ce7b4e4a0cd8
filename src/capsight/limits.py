"""Size limits on inputs. Each is checked before the input is decoded or parsed."""

from pathlib import Path

from capsight.errors import CapsightError

IMAGE_PIXELS = 256_000_000  # phone cameras reach 200 megapixels
FRAME_PIXELS = 80_000_000  # 8K video has 33 megapixels, and 12K spherical video 76
LONGEST_SIDE = 32_768
LABEL_BYTES = 512 * 2**20  # the COCO keypoint annotations need less than half of this
SETTINGS_BYTES = 2**20
XML_DEPTH = 32
ZIP_RATIO = 400  # a static box track compresses 46:1, or 150:1 with twenty attributes
CARD_CHARACTERS = 4_000_000
CLASSES, JOINTS = 4096, 1024
CLIP_PIXELS = 64 * 512 * 512  # frames x short_side² of one network input


def check_image_size(
    name: object, size: tuple[float, float], max_pixels: int = IMAGE_PIXELS
) -> None:
    """Raise CapsightError if `size` (width, height) exceeds `max_pixels` or LONGEST_SIDE."""
    if size[0] * size[1] > max_pixels or max(size) > LONGEST_SIDE:
        raise CapsightError(
            f"{name}: {size[0]:.0f}x{size[1]:.0f} is too large; the limit is "
            f"{max_pixels // 10**6} megapixels and {LONGEST_SIDE} pixels a side"
        )


def check_bytes(name: object, byte_count: int, max_bytes: int = LABEL_BYTES) -> None:
    if byte_count > max_bytes:
        raise CapsightError(
            f"{name}: {byte_count / 2**20:.1f} MiB is over the limit of {max_bytes >> 20} MiB"
        )


def check_file_size(path: Path, max_bytes: int = LABEL_BYTES) -> Path:
    """Return `path`, or raise CapsightError if the file is larger than `max_bytes`."""
    check_bytes(path, path.stat().st_size, max_bytes)
    return path
