import numpy as np
import pytest
from PIL import Image

from tests.data.write_custom import (
    make_annotations_xml,
    make_shape_xml,
    make_task_xml,
    make_track_xml,
    write_coco,
    write_cvat,
    write_export,
)
from tests.data.write_multiview import write_human36m
from tests.data.write_published import make_actor_frames, write_video


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def split_rows(out):
    return [" ".join(line.split()) for line in out.splitlines()]


def test_class_counts_and_box_position_in_the_sheet(tmp_path, capsight):
    status, out, errors = capsight("inspect", write_cvat(tmp_path / "data"), "--out", "sheet.png")
    assert (status, errors) == (0, [])
    assert {"train 4", "jump 2 (24) 1 (12) 0"} <= set(split_rows(out))
    tile = np.asarray(Image.open("sheet.png"))[20:260, :320]  # a frame, five times enlarged
    assert tile[100, 100].tolist() == [60, 180, 255]
    assert tile[100, 110, 0] > 200 > tile[100, 90, 0]


def test_counts_by_activity(tmp_path, capsight):
    status, out, _ = capsight("inspect", write_human36m(tmp_path / "data", ["S1", "S9"], 10))
    assert (status, "Photo 2 0 1" in split_rows(out)) == (0, True)
    assert (tmp_path / "capsight-results/contact-sheet.jpg").is_file()


def test_every_problem_is_listed_with_its_location(tmp_path, capsight):
    data = write_cvat(tmp_path / "data")
    (data / "jump_0.mp4").unlink()
    (data / "jump_1.mp4").write_text("no video")
    (data / "jump_2.xml").write_text("<annotations><track")
    write_video(data / "wave_1.mp4", make_actor_frames(4))
    shapes = [
        make_shape_xml(1, fields='xtl="5" ytl="5" xbr="5" ybr="9"'),
        make_shape_xml(2, fields=""),
        make_shape_xml(40),
    ]
    write_export(
        data / "wave_0.xml",
        make_annotations_xml(make_task_xml("wave_0.mp4", 16), make_track_xml("wave", shapes)),
    )
    status, out, errors = capsight("inspect", "data")
    assert (status, "train" in out) == (1, True)
    for expected in [
        "missing: data: jump_0.mp4",
        "error: data/jump_1.mp4: not an image or a video",
        "error: data/jump_2.xml: not valid XML",
        "error: data/wave_0.xml: track 0, frame 1: the box is empty",
        "error: data/wave_0.xml: track 0, frame 2: not a valid <box>: it lacks 'xtl'",
        "error: data/wave_0.xml: track 0, frame 40: labelled beyond the last frame, 15",
        "error: data/wave_1.mp4: it has 4 frames",
    ]:
        assert any(line.startswith(expected) for line in errors), expected


def test_every_image_is_decoded(tmp_path, capsight):
    data = write_coco(tmp_path / "data", [f"{index}.jpg" for index in range(40)])
    for index in range(30):
        (data / f"images/default/{index}.jpg").write_bytes(b"")
    status, out, errors = capsight("inspect", data)
    assert (status, sum(line.endswith("not an image") for line in errors)) == (1, 30)
    assert "mirror pairs: left_paw/right_paw" in out


def test_sheet_replaces_only_an_unchanged_sheet(tmp_path, capsight):
    data = write_coco(tmp_path / "data")
    photo = data / "images/default/photo_0.jpg"
    original = photo.read_bytes()
    for out in photo, photo.parent, next(data.glob("annotations/*")):
        status, _, errors = capsight("inspect", data, "--out", out)
        assert (status, len(errors)) == (1, 1)
    assert photo.read_bytes() == original
    assert [capsight("inspect", data, "--out", "sheet.jpg")[0] for _ in range(2)] == [0, 0]


def test_edited_sheet_is_never_replaced(tmp_path, capsight):
    data, sheet = write_coco(tmp_path / "data"), tmp_path / "out/contact-sheet.jpg"
    assert capsight("inspect", data, "--out", sheet.parent)[0] == 0
    with Image.open(sheet) as image:
        image.rotate(90).save(sheet, exif=image.getexif())
    edited = sheet.read_bytes()
    assert capsight("inspect", data, "--out", sheet)[0] == 1
    for _ in range(2):
        status, out, _ = capsight("inspect", data, "--out", sheet.parent)
        assert (status, out.split("/")[-1]) == (0, "contact-sheet.2.jpg\n")
    assert sheet.read_bytes() == edited
