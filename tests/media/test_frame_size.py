"""A change of resolution or aspect ratio in mid-stream never distorts the content."""

from fractions import Fraction

import numpy as np
import pytest
from PIL import Image

from capsight.errors import CapsightError
from capsight.media.sources import read_frames
from tests.media.builders import concatenate_files, write_video


def draw_square(size, width=32):
    """A white rectangle, 32 pixels high, in the center of a gray image."""
    image = np.full((size[1], size[0], 3), 90, np.uint8)
    left, top = (size[0] - width) // 2, size[1] // 2 - 16
    image[top : top + 32, left : left + width] = 255
    return image


def find_square(image):
    return image.convert("L").point(lambda value: 255 * (value > 172)).getbbox()


@pytest.mark.parametrize(
    ("size", "expected_box"),
    [((256, 192), (56, 40, 72, 56)), ((96, 192), (56, 40, 72, 56)), ((64, 32), (32, 16, 96, 80))],
)
@pytest.mark.parametrize("kind", ["ts", "mjpeg", "directory", "tiff", "arrays"])
def test_later_frames_are_letterboxed(tmp_path, kind, size, expected_box):
    segments = [[draw_square((128, 96))] * 4, [draw_square(size)] * 4]
    source = [*segments[0], *segments[1]]
    images = [Image.fromarray(array) for array in source]
    if kind in ("ts", "mjpeg"):
        codec = "libx264" if kind == "ts" else "mjpeg"
        parts = [write_video(tmp_path / f"{i}.{kind}", segments[i], None, codec) for i in range(2)]
        source = concatenate_files(tmp_path / f"joined.{kind}", *parts)
    elif kind == "tiff":
        images[0].save(source := tmp_path / "a.tif", save_all=True, append_images=images[1:])
    elif kind == "directory":
        source = tmp_path
        for index, image in enumerate(images):
            image.save(tmp_path / f"{index}.png")
    frames = list(read_frames(source))
    assert {(frame.size, frame.image.size) for frame in frames} == {((128, 96), (128, 96))}
    expected = [(48, 32, 80, 64)] * 4 + [expected_box] * 4
    assert np.allclose([find_square(frame.image) for frame in frames], expected, atol=1)


@pytest.mark.parametrize("codec", ["libx264", "mpeg2video"])
def test_pixel_aspect_change_applies_from_its_first_frame(tmp_path, codec):
    size = 128, 96  # 16:9 with a pixel aspect ratio of 4:3
    square = write_video(tmp_path / "a.ts", [draw_square(size)] * 8, None, codec, aspect=1)
    images = [draw_square(size, 24)] * 8
    wide = write_video(tmp_path / "b.ts", images, None, codec, aspect=Fraction(4, 3))
    frames = read_frames(concatenate_files(tmp_path / "joined.ts", square, wide, square))
    expected = [(48, 32, 80, 64)] * 8 + [(52, 36, 76, 60)] * 8 + [(48, 32, 80, 64)] * 8
    assert np.allclose([find_square(frame.image) for frame in frames], expected, atol=1)


def test_size_change_raises_if_resizing_is_not_allowed():
    with pytest.raises(CapsightError, match="frame 1: its size is 64x48, expected 128x96"):
        list(read_frames([draw_square((128, 96)), draw_square((64, 48))], allow_resize=False))
