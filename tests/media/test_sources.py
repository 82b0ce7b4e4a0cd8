import importlib.util
import shutil

import av
import numpy as np
import pytest
from PIL import Image

from capsight.errors import CapsightError, DamagedVideoWarning
from capsight.media.sources import (
    IMAGE_SUFFIXES,
    VIDEO_SUFFIXES,
    is_media_file,
    list_files,
    read_frames,
)
from tests.fixtures import MEDIA
from tests.media.builders import make_gray_frames, write_video


def test_exif_orientation_applies_to_an_opened_image():
    (from_path,) = read_frames(MEDIA / "exif6.jpg")
    (from_image,) = read_frames(Image.open(MEDIA / "exif6.jpg"))
    assert np.array_equal(from_path.image, from_image.image)


def test_transparent_pixels_are_white():
    assert next(read_frames(MEDIA / "rgba.png")).image.getpixel((143, 191)) == (255, 255, 255)


def test_heic_without_its_package_names_the_package(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(CapsightError, match="pillow-heif"):
        read_frames(MEDIA / "photo.HEIC")


def test_playlist_is_not_followed(tmp_path):
    shutil.copy(MEDIA / "clean.mp4", tmp_path / "real.mp4")
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile real.mp4\n")
    with pytest.raises(CapsightError, match="not an image or a video"):
        list(read_frames(tmp_path / "list.mp4"))


def test_truncated_webm_warns(tmp_path):
    content = (MEDIA / "odd_143x191.webm").read_bytes()
    (tmp_path / "truncated.webm").write_bytes(content[: len(content) // 2])
    with pytest.warns(DamagedVideoWarning):
        assert 0 < len(list(read_frames(tmp_path / "truncated.webm"))) < 20


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_mirrored_display_matrix_is_applied(tmp_path, degrees):
    with av.open(MEDIA / "clean.mp4") as source, av.open(tmp_path / "flip.mp4", "w") as copy:
        stream = copy.add_stream_from_template(source.streams.video[0])
        stream.set_display_rotation(degrees, hflip=True)
        for packet in source.demux(video=0):
            if packet.size:
                packet.stream = stream
                copy.mux(packet)
    rotated = next(read_frames(MEDIA / "clean.mp4")).image.rotate(degrees, expand=True)
    assert np.array_equal(next(read_frames(tmp_path / "flip.mp4")).image, np.fliplr(rotated))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("suffix", "codec", "container_format"),
    [
        (".vob", "mpeg2video", "vob"),
        (".MOD", "mpeg2video", "mpeg"),
        (".m2v", "mpeg2video", "mpeg2video"),
        (".LRV", "libx264", "mp4"),
        (".h264", "libx264", "h264"),
        (".flv", "libx264", "flv"),
    ],
)
def test_video_suffix_is_listed_and_decoded(tmp_path, suffix, codec, container_format):
    path = write_video(tmp_path / f"a{suffix}", make_gray_frames(12), None, codec, container_format)
    assert list_files(tmp_path, VIDEO_SUFFIXES) == [path]
    assert [frame.time for frame in read_frames(path)] == pytest.approx(np.arange(12) * 0.04)


def test_jpe_is_listed(tmp_path):
    shutil.copy(MEDIA / "exif3.jpg", tmp_path / "a.jpe")
    assert list_files(tmp_path, IMAGE_SUFFIXES) == [tmp_path / "a.jpe"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("clean.mp4", True),
        ("clean.png", True),
        ("audio_cover_art.m4a", False),
        ("empty.jpg", False),
        ("expected.tsv", False),
    ],
)
def test_media_file_is_recognized_by_content(tmp_path, name, expected):
    shutil.copy(MEDIA / name, tmp_path / "file.bin")
    assert is_media_file(tmp_path / "file.bin") == expected
