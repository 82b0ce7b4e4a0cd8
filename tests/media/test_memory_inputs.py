import re

import numpy as np
import pytest
import torch
from PIL import Image

from capsight.errors import CapsightError
from capsight.media.sources import read_frames

PIXELS = np.random.default_rng(0).integers(256, size=(3, 6, 8, 3), dtype=np.uint8)
TENSOR = torch.from_numpy(PIXELS).permute(0, 3, 1, 2)
SOURCES = {
    "array": PIXELS,
    "list": list(PIXELS),
    "iterator": iter(PIXELS),
    "pillow": [Image.fromarray(frame) for frame in PIXELS],
    "uint8-tensor": TENSOR,
    "float-tensor": (TENSOR / 255).requires_grad_(),
    "half-tensors": list((TENSOR / 255).half()),
    "pairs": zip([0, 7, 9], PIXELS, strict=True),
}


@pytest.mark.parametrize("name", SOURCES)
def test_sequence_in_memory(name):
    frames = list(read_frames(SOURCES[name], fps=10))
    assert [frame.time for frame in frames] == [0, 0.1, 0.2]
    assert np.array_equal([frame.image for frame in frames], PIXELS)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
@pytest.mark.parametrize("channel_count", [1, 3])
def test_single_tensor_is_one_frame(dtype, channel_count):
    (frame,) = read_frames((TENSOR[0, :channel_count] / 255).to(dtype))
    assert np.abs(np.asarray(frame.image, int) - PIXELS[0, ..., :channel_count]).max() <= 1


@pytest.mark.parametrize("times", [[100, 100.5, 900], torch.tensor([0, 0.5, 800])])
def test_pairs_keep_their_intervals_and_are_not_read_ahead(times):
    pairs = zip(times, TENSOR, strict=True)
    frames = list(read_frames(pairs))
    assert [(frame.time, frame.duration) for frame in frames[1:]] == [(0.5, 0.5), (800, 0.5)]
    assert np.array_equal([frame.image for frame in frames], PIXELS)
    remaining = zip(times, PIXELS, strict=True)
    assert next(read_frames(remaining)).time == 0
    assert len(list(remaining)) == 2


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (PIXELS[0] / 255, "dtype float64 and shape (6, 8, 3), expected a uint8 array"),
        (PIXELS[0].T, "shape (3, 8, 6), expected a uint8 array of shape (H, W, 3)"),
        (TENSOR.numpy(), "shape (3, 3, 6, 8), expected"),
        (PIXELS[0, :0], "shape (0, 8, 3), expected"),
        (PIXELS[0, 0, 0], "shape (3,), expected"),
        (PIXELS[None], "shape (1, 3, 6, 8, 3), expected"),
        (torch.from_numpy(PIXELS[0]), "(6, 8, 3), expected a uint8 or float tensor of shape (3, H"),
        (TENSOR.long(), "dtype int64"),
        (TENSOR.float(), "expected [0, 1]"),
        (TENSOR * torch.nan, "[nan, nan], expected [0, 1]"),
        (None, "type NoneType, expected"),
        (b"\xff\xd8", "type bytes, expected"),
        ({"image": PIXELS[0]}, "type dict, expected"),
        ([1, 2], "frame 0 has type int, expected"),
        ([(0, PIXELS[0], 1)], "frame 0 has type tuple, expected"),
        ([(PIXELS[0], 0)], "is a ndarray, expected finite seconds"),
        ([(np.nan, PIXELS[0])], "is nan, expected finite seconds"),
        ([(1, PIXELS[0]), (1, PIXELS[0])], "frame 1: its time is 1.0, expected more than"),
        ([(0, PIXELS[0]), PIXELS[0]], "expected a time for every frame or for none"),
        (Image.new("F", (4, 4)), "floating point"),
        (Image.new("RGB", (0, 4)), "size (0, 4), expected"),
    ],
    ids=range(21),
)
def test_invalid_source_raises_with_actual_and_expected(source, message):
    with pytest.raises(CapsightError, match=re.escape(message)):
        list(read_frames(source))
