"""Motion JPEG and TIFF stacks are videos; photos with auxiliary images are stills."""

import io

import numpy as np
import pytest
from PIL import Image

from capsight.errors import CapsightError
from capsight.media.sources import is_still, read_frames
from tests.fixtures import CASES, MEDIA


def make_image(value, size=(64, 48)):
    return Image.new("RGB", size, (value,) * 3)


def encode_jpeg(value, size=(64, 48), **options):
    make_image(value, size).save(buffer := io.BytesIO(), "JPEG", **options)
    return buffer.getvalue()


def read_values(path):
    return [frame.image.getpixel((5, 5))[0] for frame in read_frames(path)]


def write_tiff(path, pages):
    """`pages` are (value, size, NewSubfileType)."""
    images = [make_image(value, size) for value, size, _ in pages]
    for image, (_, _, subfile_type) in zip(images, pages, strict=True):
        image.encoderinfo = {"tiffinfo": {254: subfile_type}}
    images[0].save(path, save_all=True, append_images=images[1:], **images[0].encoderinfo)
    return path


@pytest.mark.parametrize(("name", "frame_count"), [("figure.mjpeg", 10), ("stack.tif", 4)])
def test_every_frame_is_read(name, frame_count):
    frames = list(read_frames(CASES / name))
    assert [frame.time for frame in frames] == pytest.approx(np.arange(frame_count) * 0.04)
    assert len({frame.image.tobytes() for frame in frames}) == frame_count
    assert not is_still(CASES / name)


@pytest.mark.parametrize("name", ["a.mjpeg", "a.mjpg", "a.jpg", "a"])
@pytest.mark.parametrize(
    "separator", [b"", bytes(30), b"\r\n--frame\r\nContent-Type: image/jpeg\r\n\r\n"]
)
def test_motion_jpeg_is_recognized_by_content(tmp_path, name, separator):
    (tmp_path / name).write_bytes(separator.join(map(encode_jpeg, (40, 80, 120))))
    assert read_values(tmp_path / name) == pytest.approx([40, 80, 120], abs=2)


def test_captured_http_stream_is_read(tmp_path):
    header = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n"
    parts = [header % len(jpeg) + jpeg + b"\r\n" for jpeg in map(encode_jpeg, (40, 80, 120))]
    (tmp_path / "a.mjpg").write_bytes(b"".join(parts))
    assert read_values(tmp_path / "a.mjpg") == pytest.approx([40, 80, 120], abs=2)


@pytest.mark.parametrize("kind", ["mpo", "preview", "depth", "motion", "thumbnail"])
def test_photo_with_auxiliary_images_is_a_still(tmp_path, kind):
    path = tmp_path / "photo.jpg"
    if kind == "mpo":
        make_image(40).save(path, "MPO", save_all=True, append_images=[make_image(200)])
    else:
        content = {
            "preview": encode_jpeg(40) + encode_jpeg(200, (32, 24)),
            "depth": encode_jpeg(40, xmp=b"<x:xmpmeta/>") + encode_jpeg(200),
            "motion": encode_jpeg(40) + (MEDIA / "clean.mp4").read_bytes(),
            "thumbnail": encode_jpeg(40, comment=encode_jpeg(200) * 2),
        }
        path.write_bytes(content[kind])
    assert is_still(path)
    assert read_values(path) == [40]


@pytest.mark.parametrize(
    ("pages", "expected"),
    [
        ([(40, (64, 48), 0), (200, (16, 16), 1)], [40]),
        ([(200, (16, 16), 1), (40, (64, 48), 0)], [40]),
        ([(40, (65, 49), 0), (200, (33, 25), 0), (200, (16, 12), 0)], [40]),
        ([(40, (64, 48), 0), (200, (64, 48), 4)], [40]),
        ([(40, (64, 48), 2), (9, (16, 12), 1), (80, (64, 48), 2), (9, (16, 12), 1)], [40, 80]),
    ],
    ids=["thumbnail", "thumbnail-first", "unflagged-pyramid", "mask", "stack-with-thumbnails"],
)
def test_auxiliary_tiff_pages_are_not_frames(tmp_path, pages, expected):
    path = write_tiff(tmp_path / "a.tif", pages)
    assert read_values(path) == expected
    assert is_still(path) == (len(expected) == 1)


def test_stack_in_a_frame_directory_raises(tmp_path):
    write_tiff(tmp_path / "a.tif", [(40, (64, 48), 0), (80, (64, 48), 0)])
    with pytest.raises(CapsightError, match=r"a\.tif: it has 2 frames, expected 1"):
        read_values(tmp_path)
