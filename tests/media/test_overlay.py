import av
import numpy as np
import pytest
from PIL import Image

from capsight.files.atomic import atomic_write
from capsight.media.frame import Frame
from capsight.media.overlay import open_overlay_writer
from capsight.media.sources import read_frames


def test_video_is_browser_compatible_and_keeps_times_and_colors(tmp_path):
    path, times = tmp_path / "out.mp4", [0, 0.01, 0.5, 0.54]
    image = Image.new("RGB", (65, 33), (200, 40, 90))
    with open_overlay_writer(path) as write:
        for index, time in enumerate(times):
            write(image, Frame.from_image(image, index, time, 0.04))
    with av.open(path) as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, codec.width, codec.height) == ("h264", "yuv420p", 66, 34)
        assert container.duration == pytest.approx(580_000, abs=1000)
    assert path.read_bytes().index(b"moov") < path.read_bytes().index(b"mdat")
    frames = list(read_frames(path))
    assert [frame.time for frame in frames] == times
    assert np.allclose(frames[0].image.getpixel((10, 10)), (200, 40, 90), atol=4)


def test_failed_write_leaves_only_the_previous_file(tmp_path):
    path = tmp_path / "result.json"
    path.write_text("previous")

    def write_and_interrupt():
        with atomic_write(path) as partial:
            partial.write_text("half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_and_interrupt()
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [
        (path.name, "previous")
    ]
