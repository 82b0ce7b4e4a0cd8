"""Reading media changes no process-wide setting, and keeps Capsight's own size limit."""

import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from capsight.media.images import count_image_frames, read_image
from tests.fixtures import CASES, MEDIA

SCRIPT = """
import signal, sys, warnings
import av, numpy
from PIL import Image, ImageFile

def get_state():
    return (
        Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES, dict(Image.OPEN),
        dict(Image.EXTENSION), list(warnings.filters), av.logging.get_level(), numpy.geterr(),
        signal.getsignal(signal.SIGINT), "torch" in sys.modules,
    )

Image.init()
expected = get_state()
from capsight.media.sources import read_frames
assert all(frame.image for path in sys.argv[1:] for frame in read_frames(path))
assert get_state() == expected
"""


def test_reading_changes_no_global_state():
    paths = [MEDIA / "photo.HEIC", MEDIA / "clean.mp4", MEDIA / "exif6.jpg", CASES / "stack.tif"]
    subprocess.run([sys.executable, "-c", SCRIPT, *paths], check=True)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "name", ["clean.png", "exif2.jpg", "exif3.jpg", "exif6.jpg", "exif8.jpg", "photo.HEIC"]
)
def test_photo_over_pillows_limit_is_read(monkeypatch, name):
    # In gray, because the two JPEG decoders interpolate chroma differently.
    expected = np.asarray(read_image(MEDIA / name).convert("L"), float)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    assert count_image_frames(MEDIA / name) == 1
    assert np.abs(np.asarray(read_image(MEDIA / name).convert("L")) - expected).mean() < 2
