"""Colors encoded by the forward equations of ITU-T H.273 and BT.2020 must decode to themselves."""

import av
import numpy as np
import pytest

from capsight.errors import CapsightError
from capsight.media.sources import read_frames
from tests.fixtures import CASES

COLORS = np.array([[200, 40, 90], [30, 180, 60], [50, 70, 220], [128, 128, 128], [240, 220, 20]])


def encode_ycgco(red, green, blue):
    return green / 2 + (red + blue) / 4, green / 2 - (red + blue) / 4, (red - blue) / 2


def encode_bt709(red, green, blue):
    y = 0.2126 * red + 0.7152 * green + 0.0722 * blue
    return y, (blue - y) / 1.8556, (red - y) / 1.5748


def encode_bt2020_cl(red, green, blue):
    linear = ((np.array([red, green, blue]) + 0.099) / 1.099) ** (1 / 0.45)
    y = 1.099 * (np.array([0.2627, 0.678, 0.0593]) @ linear) ** 0.45 - 0.099
    cb = (blue - y) / np.where(blue <= y, 1.9404, 1.5816)
    return y, cb, (red - y) / np.where(red <= y, 1.7184, 0.9936)


def write_color_bars(path, encode, matrix, full_range=False, bits=8, primaries=2, transfer=2):
    y, u, v = encode(*COLORS.T / 255)
    scale, maximum = 2 ** (bits - 8), 2**bits - 1
    chroma_range = maximum if full_range else scale * (219 if encode is encode_ycgco else 224)
    luma = y * maximum if full_range else scale * (16 + 219 * y)
    planes = luma, 128 * scale + u * chroma_range, 128 * scale + v * chroma_range
    frame = av.VideoFrame(80, 16, "yuv420p" if bits == 8 else "yuv420p10le")
    for plane, values in zip(frame.planes, planes, strict=True):
        rows = np.zeros((plane.height, plane.line_size // (1 + (bits > 8))))
        rows[:, : plane.width] = np.repeat(values, plane.width // 5)
        plane.update(np.rint(rows).astype("u1" if bits == 8 else "<u2").tobytes())
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 25, {"qp": "0"})
        codec = stream.codec_context
        codec.width, codec.height, codec.pix_fmt = 80, 16, frame.format.name
        for target in codec, frame:
            target.colorspace, target.color_range = matrix, 1 + full_range
            target.color_primaries, target.color_trc = primaries, transfer
        container.mux([*stream.encode(frame), *stream.encode()])
    return path


def read_colors(path):
    (frame,) = read_frames(path)
    return np.asarray(frame.image, int)[8, 8::16]


@pytest.mark.parametrize("bits", [8, 10])
@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize(
    ("encode", "matrix", "primaries"),
    [
        (encode_ycgco, 8, 2),
        (encode_bt2020_cl, 10, 9),
        (encode_bt2020_cl, 13, 9),
        (encode_bt709, 12, 1),
        (encode_bt709, 1, 1),
    ],
)
def test_matrix_decodes_to_the_source_colors(tmp_path, encode, matrix, primaries, full_range, bits):
    path = write_color_bars(tmp_path / "a.mp4", encode, matrix, full_range, bits, primaries)
    assert read_colors(path) == pytest.approx(COLORS, abs=3)


@pytest.mark.parametrize(("primaries", "transfer"), [(1, 9), (1, 10), (9, 16), (22, 17), (3, 3)])
def test_any_transfer_function_is_readable(tmp_path, primaries, transfer):
    path = write_color_bars(tmp_path / "a.mp4", encode_bt709, 1, False, 8, primaries, transfer)
    assert read_colors(path) == pytest.approx(COLORS, abs=3)


@pytest.mark.parametrize(("matrix", "name"), [(11, "SMPTE2085"), (14, "ICTCP")])
def test_unsupported_matrix_is_named(tmp_path, matrix, name):
    with pytest.raises(CapsightError, match=f"a.mp4: the color matrix {name} is not supported"):
        read_colors(write_color_bars(tmp_path / "a.mp4", encode_bt709, matrix))


def test_ycgco_case_has_three_frames():
    assert [frame.image.size for frame in read_frames(CASES / "ycgco.mp4")] == [(192, 256)] * 3
