"""Every row of fixtures/media/expected.tsv, through the reader and through both commands."""

import csv
import json
import warnings

import av
import numpy as np
import pytest
from PIL import Image

from capsight.errors import CapsightError, DamagedVideoWarning
from capsight.media.sources import read_frames
from tests.fixtures import MEDIA

with (MEDIA / "expected.tsv").open(encoding="utf-8") as table:
    ROWS = {row["file"]: row for row in csv.DictReader(table, delimiter="\t")}
INVALID = [name for name, row in ROWS.items() if row["expected"] == "clear error"]
READABLE = [name for name in ROWS if name not in INVALID]


def is_truncated(name):
    return ROWS[name]["expected"].startswith("warning")


def get_expected_size(name):
    return int(ROWS[name]["upright_width"]), int(ROWS[name]["upright_height"])


def decode_reference_images(row):
    """Decoded without the product's reader."""
    if row["reference"].endswith(".png"):
        return [Image.open(MEDIA / row["reference"]).convert("RGB")]
    with av.open(MEDIA / row["reference"]) as container:
        images = [frame.to_image() for frame in container.decode(video=0)]
    return images[5:] if "frames 5-19" in row["expected"] else images


@pytest.mark.parametrize("name", READABLE)
def test_frames_match_the_reference(name):
    row = ROWS[name]
    with warnings.catch_warnings(record=True, action="always") as warning_records:
        frames = list(read_frames(MEDIA / name))
    assert [warning.category for warning in warning_records] == [
        DamagedVideoWarning
    ] * is_truncated(name)
    assert [frame.index for frame in frames] == list(range(int(row["frame_count"])))
    mode = "L" if "(grey)" in row["expected"] else "RGB"
    intact_frames = frames[:-1] if is_truncated(name) else frames
    for frame, reference in zip(intact_frames, decode_reference_images(row), strict=False):
        assert frame.size == frame.image.size == get_expected_size(name)
        actual, expected = (
            np.asarray(image.resize(frame.size).convert(mode), float)
            for image in (frame.image, reference)
        )
        assert np.abs(actual - expected).mean() < 8


@pytest.mark.parametrize("name", [name for name in READABLE if not is_truncated(name)])
def test_times_follow_timestamps_from_zero(name):
    times = [frame.time for frame in read_frames(MEDIA / name)]
    steps = [0.02] * 10 + [0.1] * 9 if name == "vfr.mp4" else [0.04] * (len(times) - 1)
    assert times == pytest.approx(np.cumsum([0, *steps]))


@pytest.mark.parametrize("name", INVALID)
def test_invalid_file_raises_with_its_name(name):
    with pytest.raises(CapsightError, match=name):
        list(read_frames(MEDIA / name))


@pytest.mark.parametrize(
    "command", [["pose", "--boxes", "whole"], ["action", "--model", "motion"]], ids=lambda v: v[0]
)
def test_command_handles_every_row(command, capsight, tmp_path):
    status, out, lines = capsight(
        *command, *(MEDIA / name for name in ROWS), "--sequence", "--out", tmp_path
    )
    assert (status, out) == (1, "")
    for name in INVALID:
        (line,) = [line for line in lines if f"{MEDIA / name}:" in line]
        assert line.startswith("error: ")
    warning_paths = [line.split(": ")[1] for line in lines if line.startswith("warning: ")]
    assert warning_paths == [str(MEDIA / name) for name in READABLE if is_truncated(name)]
    files = [path for path in tmp_path.glob("[!.]*") if not path.name.endswith(".timeline.png")]
    assert len(files) == 2 * len(READABLE)

    for name in READABLE:
        result = json.loads((tmp_path / f"{name.rstrip('/')}.json").read_bytes())
        assert (result["source"]["width"], result["source"]["height"]) == get_expected_size(name)
        is_still = ROWS[name]["reference"].endswith(".png")
        overlay = tmp_path / f"{name.rstrip('/')}.overlay.{'jpg' if is_still else 'mp4'}"
        with warnings.catch_warnings(action="error"):
            times = [frame.time for frame in read_frames(overlay)]
        assert len(times) == int(ROWS[name]["frame_count"])
        if command[0] == "pose":
            assert [frame["time"] for frame in result["frames"]] == pytest.approx(times, abs=1e-4)
