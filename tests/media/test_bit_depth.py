import numpy as np
import pytest
from PIL import Image

from capsight.media.images import read_image
from capsight.media.sources import read_frames
from tests.fixtures import CASES
from tests.media.builders import write_16_bit_png, write_16_bit_tiff

PIXELS = np.random.default_rng(0).integers(256, size=(6, 8, 3), dtype=np.uint16)
BIT_DEPTHS = 8, 10, 12, 14, 16


def test_10_bit_case_equals_its_8_bit_version():
    assert np.array_equal(read_image(CASES / "grey10.png"), read_image(CASES / "grey8.png"))


@pytest.mark.parametrize("bit_depth", BIT_DEPTHS)
@pytest.mark.parametrize("channels", ["L", "LA", "RGB", "RGBA"])
def test_png_is_scaled_by_its_bit_depth(tmp_path, bit_depth, channels):
    color = PIXELS if "RGB" in channels else PIXELS[..., :1]
    alpha = [np.full((6, 8, 1), 65535, np.uint16)] if "A" in channels else []
    samples = np.concatenate([color << (bit_depth - 8), *alpha], -1)
    actual = read_image(write_16_bit_png(tmp_path / "a.png", samples))
    assert np.array_equal(actual, np.broadcast_to(color, PIXELS.shape))


@pytest.mark.parametrize("bit_depth", [10, 16])
@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("planar", [False, True])
def test_color_tiff_pages_are_scaled_and_upright(tmp_path, bit_depth, order, compressed, planar):
    expected = [PIXELS // 8, PIXELS]
    pages = [np.rot90(page) << (bit_depth - 8) for page in expected]
    path = write_16_bit_tiff(tmp_path / "a.tif", pages, order, compressed, planar, {274: [6]})
    assert np.array_equal([frame.image for frame in read_frames(path)], expected)


@pytest.mark.parametrize("kind", ["directory", "tiff", "images"])
def test_dark_frames_get_the_scale_of_the_whole_sequence(tmp_path, kind):
    expected = np.stack([PIXELS[..., 0] // 8, PIXELS[..., 0], PIXELS[..., 0] // 32])
    source = images = [Image.fromarray(samples << 4) for samples in expected]
    if kind == "tiff":
        images[0].save(source := tmp_path / "a.tif", save_all=True, append_images=images[1:])
    elif kind == "directory":
        source = tmp_path
        for index, image in enumerate(images):
            image.save(tmp_path / f"{index}.png")
    assert np.array_equal([frame.image.getchannel(0) for frame in read_frames(source)], expected)


def test_iterator_keeps_the_largest_bit_depth_so_far():
    expected = [PIXELS[..., 0], PIXELS[..., 0] // 8]
    frames = read_frames(Image.fromarray(samples << 4) for samples in expected)
    assert np.array_equal([frame.image.getchannel(0) for frame in frames], expected)


def test_dark_image_widened_from_8_bits_is_not_brightened(tmp_path):
    path = write_16_bit_png(tmp_path / "a.png", PIXELS // 8 * 257)
    assert np.array_equal(read_image(path), PIXELS // 8)
