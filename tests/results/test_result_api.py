import dataclasses
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import capsight
from capsight import CapsightError
from capsight.media.sources import read_frames
from capsight.structures.skeleton import BODY
from tests.fixtures import MEDIA
from tests.results.examples import (
    SOURCE,
    create_action_result,
    create_pose_result,
    create_tube,
    read_visible_files,
)

FORMAT1 = MEDIA.parent / "format1"
BLACK_FRAMES = np.zeros((10, 48, 64, 3), np.uint8)


@pytest.mark.parametrize("has_3d", [True, False])
def test_pose_result_round_trips(tmp_path, has_3d):
    expected = dataclasses.replace(create_pose_result((1, 2), has_3d=has_3d), extras={"note": [1]})
    assert expected.save(tmp_path / "a.json") == [tmp_path / "a.json"]
    actual = capsight.read_result(str(tmp_path / "a.json"))
    assert isinstance(actual, capsight.PoseResult)
    np.testing.assert_equal(dataclasses.asdict(actual), dataclasses.asdict(expected))


def test_action_result_round_trips(tmp_path):
    create_action_result().save(tmp_path / "a.json")
    assert capsight.read_result(tmp_path / "a.json") == create_action_result()


def test_format1_results_are_read():
    pose = capsight.read_result(FORMAT1 / "clean.png.json")
    assert pose.skeleton == BODY
    assert pose.frames[0].people[0].joints_2d[0].tolist() == [81.136, 88.351]
    (tube,) = capsight.read_result(FORMAT1 / "short_5.mp4.json").tubes
    assert (tube.label, tube.frames[0].mask.decode().shape) == ("sit", (192, 144))


@pytest.mark.parametrize("result", [create_pose_result((1, 2)), create_action_result()])
def test_dataframe_equals_csv(tmp_path, result):
    result.save(tmp_path / "a.CSV")
    pd.testing.assert_frame_equal(result.to_dataframe(), pd.read_csv(tmp_path / "a.CSV"))


def test_empty_and_per_frame_dataframes():
    assert create_pose_result(()).to_dataframe().shape == (0, 8 + 17 * 6)
    table = create_action_result().to_dataframe(per_frame=True)
    assert len(table) == 10
    assert table.iloc[-1].tolist() == [2, "jump", 5, 0.5, 0.25, 5, 24, 25, 44, None]


def test_trc_path_depends_on_person_count(tmp_path):
    assert create_pose_result((3,)).save(tmp_path / "a.trc") == [tmp_path / "a.trc"]
    paths = create_pose_result((1, 2)).save(tmp_path / "b.trc")
    assert [path.name for path in paths] == ["b.person1.trc", "b.person2.trc"]


@pytest.mark.parametrize(
    ("result", "name", "message"),
    [
        (create_pose_result(), "a.xml", "suffix is '.xml', expected one of .json"),
        (create_pose_result(times=[np.float32("nan")]), "a.json", "JSON cannot hold: Out of range"),
        (create_pose_result(()), "a.trc", "no person"),
        (create_pose_result(has_3d=False), "a.trc", "needs 3D"),
        (create_action_result(), "a.trc", "suffix is '.trc'"),
    ],
)
def test_invalid_save_raises(tmp_path, result, name, message):
    with pytest.raises(CapsightError, match=message):
        result.save(tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_save_replaces_edited_file_only_on_request(tmp_path):
    path = tmp_path / "a.txt"
    create_pose_result().save(path, "csv")
    create_pose_result((1, 2)).save(path, "csv")
    path.write_text("edited")
    with pytest.raises(CapsightError, match="has changed"):
        create_pose_result().save(path, "csv")
    assert path.read_text() == "edited"
    create_pose_result().save(path, "coco-results", overwrite=True)
    assert len(json.loads(path.read_text())) == 3


def test_action_overlay_shows_each_tube_in_its_own_frames(tmp_path):
    result = create_action_result(create_tube("wave", [2, 3, 7]), create_tube("jump", [3, 4]))
    path = capsight.draw_result(result, BLACK_FRAMES, tmp_path / "a.MP4")
    colors = [np.array(frame.image.getpixel((14, 34)), int) for frame in read_frames(path)]
    assert [index for index, color in enumerate(colors) if color.max() > 40] == [2, 3, 4, 7]
    # "wave" is blue and is drawn over the orange "jump".
    assert [colors[index].argmax() for index in (2, 3, 4)] == [2, 2, 0]


def test_pose_overlay_of_one_image(tmp_path):
    source = dataclasses.replace(SOURCE, frame_count=1)
    result = create_pose_result(times=[0.0], has_3d=False, source=source)
    image = Image.open(capsight.draw_result(result, BLACK_FRAMES[0], tmp_path / "a.png"))
    person = result.frames[0].people[0]
    x, y = person.joints_2d[person.joint_scores.argmax()] * 7
    assert (image.size, image.getpixel((0, 0))) == ((64 * 7, 48 * 7), (0, 0, 0))
    assert max(image.getpixel((int(x), int(y)))) > 200


@pytest.mark.parametrize(
    ("frames", "name", "message"),
    [
        (BLACK_FRAMES[:, :40], "a.mp4", r"size \(64, 40\), expected \(64, 48\)"),
        (BLACK_FRAMES[:4], "a.mp4", "4 frames, expected 10"),
        ([*BLACK_FRAMES] * 2, "a.mp4", "more than the result's 10 frames"),
        (BLACK_FRAMES, "a.jpg", "must end in .mp4"),
        (BLACK_FRAMES, "a.gif", "suffix is '.gif'"),
    ],
)
def test_invalid_overlay_raises(tmp_path, frames, name, message):
    with pytest.raises(CapsightError, match=message):
        capsight.draw_result(create_action_result(), frames, tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_overlay_never_replaces_its_source(tmp_path):
    path = capsight.draw_result(create_action_result(), BLACK_FRAMES, tmp_path / "a.mp4")
    with pytest.raises(CapsightError, match="would replace its source"):
        capsight.draw_result(create_action_result(), path, path, overwrite=True)


def test_result_api_and_convert_import_no_torch(tmp_path):
    create_pose_result().save(tmp_path / "a.json")
    script = """
import sys, numpy, capsight, capsight.cli
result = capsight.read_result("a.json")
result.to_dataframe()
capsight.draw_result(result, numpy.zeros((10, 48, 64, 3), "uint8"), "a.mp4")
try:
    capsight.cli.main(["convert", "a.json", "--format", "csv,trc,coco"])
finally:
    assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert len(read_visible_files(tmp_path)) == 7
