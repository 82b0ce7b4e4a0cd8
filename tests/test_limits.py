"""Inputs over a limit, each in a process with capped memory and CPU time."""

import json
import resource
import struct
import subprocess
import sys
import zipfile
import zlib

import av
import numpy as np
import pytest
import safetensors
import safetensors.torch
from PIL import Image
from scipy.io import savemat

from capsight import limits
from capsight.media.images import count_image_frames
from tests.fixtures import MEDIA
from tests.media.builders import encode_png_chunk

WEIGHTS = MEDIA.parent / "format1"
# Imports PyTorch once and forks for each command, allowing 1 GiB more memory and 10 CPU seconds.
CAPPED_RUNNER_SCRIPT = """
import json, os, resource, sys
import capsight.data.recognise, capsight.batch.runner, capsight.train.recipe
from capsight.cli import main
for line in sys.stdin:
    if not os.fork():
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 2**30,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
        os.dup2(1, 2)
        main(json.loads(line))
    print("status", os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


@pytest.fixture(scope="module")
def run_capped():
    if sys.platform != "linux" or resource.getrlimit(resource.RLIMIT_AS)[1] > 0:
        pytest.skip("requires Linux resource limits")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", CAPPED_RUNNER_SCRIPT], **pipes) as process:

        def run_command(*arguments):
            print(json.dumps([*map(str, arguments)]), file=process.stdin, flush=True)
            lines = []
            while not (line := process.stdout.readline()).startswith("status") and line:
                lines.append(line)
            assert line == "status 1\n", lines
            (message,) = lines
            return message

        yield run_command


def encode_png_header(width, height):
    header = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return (
        b"\x89PNG\r\n\x1a\n"
        + encode_png_chunk(b"IHDR", header)
        + encode_png_chunk(b"IDAT", zlib.compress(bytes(9999)))
    )


def write_oversized_jpeg(path):
    content = bytearray((MEDIA / "exif3.jpg").read_bytes())
    start = content.rindex(b"\xff\xc0") + 5
    content[start : start + 4] = struct.pack(">HH", 20_000, 20_000)
    path.write_bytes(content)


def write_blank_video(path, size, aspect=1):
    with av.open(path, "w") as file:
        stream = file.add_stream("libx264", 25, {"preset": "ultrafast"})
        stream.codec_context.width, stream.codec_context.height = size
        stream.codec_context.sample_aspect_ratio = aspect
        frame = av.VideoFrame(*size, "yuv420p")
        for plane in frame.planes:
            plane.update(bytes(plane.buffer_size))
        file.mux([*stream.encode(frame), *stream.encode()])


def write_sparse_file(path, size):
    with path.open("wb") as file:
        file.truncate(size)


def write_zip(path, content, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        archive.writestr("annotations.xml", b"<annotations>" + content)


MEDIA_CASES = {
    "a.png": lambda path: path.write_bytes(encode_png_header(17_000, 17_000)),
    "b.png": lambda path: path.write_bytes(encode_png_header(100_000, 100_000)),
    "c.png": lambda path: path.write_bytes(encode_png_header(40_000, 10)),
    "d.jpg": write_oversized_jpeg,
    "e.mp4": lambda path: write_blank_video(path, (10_000, 8_192)),
    "f.mp4": lambda path: write_blank_video(path, (640, 480), aspect=200),
    "g.mkv": lambda path: write_blank_video(path, (10_000, 8_192)),
}
LABEL_CASES = {
    "a.json": (lambda path: write_sparse_file(path, limits.LABEL_BYTES + 1), "limit of 512 MiB"),
    "b.json": (lambda path: path.write_text("[" * 10**6), "nests too deep"),
    "c.xml": (lambda path: write_sparse_file(path, 2**33), "limit of 512 MiB"),
    "d.xml": (lambda path: path.write_text("<annotations>" * 10**6), "nest more than 32"),
    "e.zip": (lambda path: write_zip(path, b"<a/>" * 10**7), "400 times its size"),
    "f.zip": (lambda path: write_zip(path, b"", zipfile.ZIP_BZIP2), "than Deflate"),
}


@pytest.mark.parametrize("name", MEDIA_CASES)
def test_oversized_image_is_rejected(run_capped, tmp_path, name):
    MEDIA_CASES[name](path := tmp_path / name)
    model = "--model", WEIGHTS / "action.safetensors"
    assert "too large; the limit is" in run_capped(
        "action", path, *model, "--out", tmp_path / "out"
    )


@pytest.mark.parametrize("name", LABEL_CASES)
def test_oversized_labels_are_rejected(run_capped, tmp_path, name):
    write, message = LABEL_CASES[name]
    write(path := tmp_path / name)
    assert message in run_capped("evaluate", WEIGHTS / "action.safetensors", "--data", path)


def test_oversized_compressed_matlab_array_is_rejected(run_capped, tmp_path):
    joints = np.broadcast_to(np.uint8(0), (3, 14, 13_000_000))
    savemat(tmp_path / "joints.mat", {"joints": joints}, do_compression=True)
    assert "limit of 512 MiB" in run_capped(
        "evaluate", WEIGHTS / "pose.safetensors", "--data", tmp_path
    )


def test_oversized_recipe_is_rejected(run_capped, tmp_path):
    write_sparse_file(path := tmp_path / "recipe.toml", 2**33)
    assert "limit of 1 MiB" in run_capped("train", path, "--data", tmp_path, "--out", tmp_path)


@pytest.mark.parametrize(
    ("task", "key", "value", "message"),
    [
        ("pose", "preprocessing.side", 10**5, "preprocessing.side"),
        ("pose", "preprocessing.side", 2, "cannot run on"),
        ("pose", "config.iterations", 10**9, "config.iterations"),
        ("pose", "config.primary.types", 10**8, "do not fit"),
        ("pose", "config.primary.padding", 10**5, "primary.padding"),
        ("pose", "config.encoder", {"kind": "vit", "width": 2**16, "depth": 200}, "do not fit"),
        ("pose", "training_data", ["x" * 10**7], "limit of 4000000 characters"),
        ("action", "preprocessing.short_side", 10**5, "short_side"),
        ("action", "preprocessing.frames", 10**6, "frames"),
        ("action", "config.encoder.depth", 10**10, "depth"),
        ("action", "config.rough_grid", [10**4] * 3, "do not fit"),
    ],
    ids=range(11),
)
def test_card_with_invalid_sizes_is_rejected(run_capped, tmp_path, task, key, value, message):
    with safetensors.safe_open(original := WEIGHTS / f"{task}.safetensors", "pt") as file:
        card = table = json.loads(file.metadata()["capsight"])
    *tables, last = key.split(".")
    for name in tables:
        table = table[name]
    table[last], path = value, tmp_path / "model.safetensors"
    tensors = safetensors.torch.load_file(original)
    safetensors.torch.save_file(tensors, path, {"capsight": json.dumps(card)})
    options = "--model", path, "--out", tmp_path, *["--boxes", "whole"] * (task == "pose")
    assert message in run_capped(task, MEDIA / "clean.png", *options)


@pytest.mark.filterwarnings("error")
def test_200_megapixel_photo_is_within_the_limit(tmp_path):
    Image.new("1", (16_320, 12_240)).save(tmp_path / "200mp.png")
    assert count_image_frames(tmp_path / "200mp.png") == 1


@pytest.mark.parametrize("size", [(1, 20_000), (20_000, 1)])
def test_overlay_of_a_narrow_image_is_small(capsight, tmp_path, size):
    Image.new("RGB", size).save(path := tmp_path / "narrow.png")
    assert capsight("pose", path, "--boxes", "whole", "--out", tmp_path / "out")[0] == 0
    with Image.open(tmp_path / "out/narrow.png.overlay.jpg") as overlay:
        assert overlay.width * overlay.height < 25_000_000
