import shutil

import pytest

from capsight import draw_result, read_result
from capsight.formats.cvat import read_cvat
from tests.fixtures import MEDIA
from tests.results.examples import create_pose_result, read_visible_files

FORMAT1 = MEDIA.parent / "format1"


@pytest.mark.parametrize(
    ("arguments", "formats"),
    [
        (("pose", MEDIA / "frames", "--sequence", "--boxes", "whole"), "csv,trc,coco"),
        (("action", MEDIA / "short_5.mp4", "--model", "motion", "--fps", 50), "csv,cvat,timeline"),
    ],
)
def test_converted_files_match_direct_outputs(capsight, tmp_path, arguments, formats):
    assert capsight(*arguments, "--format", formats, "--out", tmp_path / "a")[0] == 0
    name = arguments[1].name
    result_path = tmp_path / "a" / f"{name}.json"
    options = "--format", f"json,{formats}", "--out", tmp_path / "b"
    assert capsight("convert", result_path, *options)[0] == 0
    draw_result(read_result(result_path), arguments[1], tmp_path / "b" / f"{name}.overlay.mp4")
    expected, actual = read_visible_files(tmp_path / "a"), read_visible_files(tmp_path / "b")
    assert actual.keys() == expected.keys()
    # These pose files are computed from joints that the JSON file has rounded.
    rounded = ("coco.json", "coco-results.json", "overlay.mp4") if "pose" in arguments else ()
    for file_name in expected:
        assert file_name.endswith(rounded) or actual[file_name] == expected[file_name], file_name


def test_format1_result_converts_beside_itself(capsight, tmp_path):
    path = shutil.copy(FORMAT1 / "short_5.mp4.json", tmp_path)
    assert capsight("convert", path, "--format", "cvat")[0] == 0
    ((label, boxes),) = read_cvat(tmp_path / "short_5.mp4.xml")
    assert (label, boxes[0]) == ("sit", (81, 14, 105, 47))


def test_convert_removes_trc_of_a_deleted_person(capsight, tmp_path):
    for person_ids in (1, 2), (2,):
        create_pose_result(person_ids).save(tmp_path / "[a].json")
        capsight("convert", tmp_path / "[a].json", "--format", "trc")
    assert set(read_visible_files(tmp_path)) == {"[a].json", "[a].markers.xml", "[a].person2.trc"}


@pytest.mark.parametrize(
    ("existing", "formats", "message"),
    [
        ("a.csv", "trc,csv", "refusing to replace"),
        ("a.json", "csv", "give another --out"),
        ("b.txt", "cvat", "unknown format 'cvat'"),
        ("b.txt", ",", "--format is empty"),
    ],
)
def test_failed_conversion_changes_nothing(capsight, tmp_path, existing, formats, message):
    create_pose_result().save(tmp_path / "a.json")
    (output_directory := tmp_path / "out").mkdir()
    (output_directory / existing).write_text("user")
    options = "--format", formats, "--out", output_directory
    status, _, (line,) = capsight("convert", tmp_path / "a.json", *options)
    assert (status, read_visible_files(output_directory)) == (1, {existing: b"user"})
    assert message in line
