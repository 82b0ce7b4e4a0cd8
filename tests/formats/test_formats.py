import csv
import dataclasses
import json
import shutil

import numpy as np
import pytest
from pycocotools.coco import COCO

from capsight.data.recognise import open_data
from capsight.formats.action_csv import read_action_csv
from capsight.formats.coco_keypoints import read_coco_people
from capsight.formats.cvat import read_cvat
from capsight.formats.pose_csv import read_pose_csv
from capsight.formats.trc import read_trc
from capsight.structures.skeleton import BODY
from tests.data.write_published import make_actor_frames, write_video
from tests.fixtures import MEDIA
from tests.results.examples import (
    create_action_result,
    create_pose_result,
    create_tube,
    read_visible_files,
)


def read_rows(path, delimiter=","):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file, delimiter=delimiter))


def test_pose_formats_match_json_result(capsight, tmp_path):
    options = "--boxes", "whole", "--format", "csv,coco,trc", "--heatmaps", "--out", tmp_path
    assert capsight("pose", MEDIA / "short_5.mp4", *options)[0] == 0
    suffixes = (
        "coco-results.json coco.json csv heatmaps.mp4 json markers.xml overlay.mp4 person1.trc"
    )
    assert set(read_visible_files(tmp_path)) == {f"short_5.mp4.{end}" for end in suffixes.split()}
    frames = json.loads((tmp_path / "short_5.mp4.json").read_bytes())["frames"]
    (person,) = frames[-1]["people"]

    header, *rows = read_rows(tmp_path / "short_5.mp4.csv")
    row = dict(zip(header, map(float, rows[-1]), strict=True))
    assert (len(rows), row["frame"], row["time"]) == (5, 4, frames[-1]["time"])
    assert [row["head_x"], row["head_y"]] == pytest.approx(person["joints_2d"][10], abs=1e-3)
    assert row["head_z_mm"] == pytest.approx(person["joints_3d"][10][2], abs=1e-3)

    annotations = COCO(tmp_path / "short_5.mp4.coco.json")
    for coco in annotations, annotations.loadRes(str(tmp_path / "short_5.mp4.coco-results.json")):
        (annotation,) = coco.imgToAnns[5]
        points = np.reshape(annotation["keypoints"], (17, 3))
        is_inside = points[:, 2] > 0
        expected = np.array(person["joints_2d"])[is_inside]
        assert points[is_inside, :2] == pytest.approx(expected, abs=0.01)

    lines = read_rows(tmp_path / "short_5.mp4.person1.trc", "\t")
    fields = dict(zip(lines[1], lines[2], strict=True))
    assert (fields["NumFrames"], fields["NumMarkers"], fields["Units"]) == ("5", "17", "mm")
    assert float(fields["DataRate"]) == pytest.approx(1 / frames[1]["time"], rel=1e-3)
    assert (lines[3][2:9:3], lines[5], len(lines)) == (["Hip", "RHip", "RKnee"], [], 11)
    markers = np.array(lines[-1][2:], float).reshape(17, 3)
    heights = np.where(person["joint_scores"], -np.array(person["joints_3d"])[:, 1], np.nan)
    assert markers[:, 1] == pytest.approx(heights, abs=0.01, nan_ok=True)


def test_coco_output_of_a_photo_opens_as_training_data(capsight, tmp_path):
    photo = shutil.copy(MEDIA / "clean.png", tmp_path)
    options = "--boxes", "whole", "--format", "coco", "--no-overlay", "--out", tmp_path
    assert capsight("pose", photo, *options)[0] == 0
    (tmp_path / "clean.png.json").unlink()
    assert open_data(tmp_path).skeleton.joints == BODY.joints


@pytest.mark.parametrize(
    ("name", "image_id", "use_boxes"), [("000000397133.png", 397133, False), ("a.png", 77, True)]
)
def test_coco_results_load_against_ground_truth(capsight, tmp_path, name, image_id, use_boxes):
    ground_truth = {
        "images": [{"id": image_id, "file_name": name}],
        "categories": [{"id": 1, "name": "person"}],
        "annotations": [{"id": 1, "image_id": image_id, "category_id": 1, "bbox": [9, 9, 99, 150]}],
    }
    (path := tmp_path / "truth.json").write_text(json.dumps(ground_truth))
    photo = shutil.copy(MEDIA / "clean.png", tmp_path / name)
    boxes = path if use_boxes else "whole"
    capsight("pose", photo, "--boxes", boxes, "--format", "coco", "--out", tmp_path)
    assert COCO(path).loadRes(f"{photo}.coco-results.json").getAnnIds(image_id) == [1]


@pytest.mark.parametrize("has_3d", [True, False])
def test_pose_csv_round_trips(tmp_path, has_3d):
    result = create_pose_result((1, 2), has_3d=has_3d)
    result.save(tmp_path / "a.csv")
    joints, frames = read_pose_csv(tmp_path / "a.csv")
    assert joints == BODY.joints
    np.testing.assert_equal(
        [*map(dataclasses.asdict, frames)], [*map(dataclasses.asdict, result.frames)]
    )


@pytest.mark.parametrize("name", ["a.coco.json", "a.coco-results.json"])
def test_coco_round_trips(tmp_path, name):
    result = create_pose_result((4,))
    result.save(tmp_path / name)
    person = read_coco_people(tmp_path / name)[2]
    assert (person.image_id, person.track_id, person.bbox) == (3, 4, (4, 2, 56, 44))
    assert person.keypoints[::3] == result.frames[2].people[0].joints_2d[:, 0].tolist()


def test_trc_round_trips_with_strictly_increasing_times(tmp_path):
    result = create_pose_result(times=[0.0, 0.1, 0.1, 0.1000004, 0.05, 0.3])
    result.save(tmp_path / "a.trc")
    markers, times, positions, units = read_trc(tmp_path / "a.trc")
    assert (len(markers), units) == (len(BODY.joints), "mm")
    assert times == pytest.approx(np.linspace(0, 0.3, len(times)), abs=1e-6)
    assert positions[-1, :, 1] == pytest.approx(-result.frames[5].people[0].joints_3d[:, 1])


def test_cvat_round_trips(tmp_path):
    tubes = create_tube('été <"&">', range(2, 6)), create_tube("wave", range(4, 10))
    write_video(tmp_path / "a&b.mp4", make_actor_frames(10, 0))
    create_action_result(*tubes).save(tmp_path / "a&b.mp4.xml")
    assert read_cvat(tmp_path / "a&b.mp4.xml") == [
        (tube.label, {frame.index: frame.box for frame in tube.frames}) for tube in tubes
    ]
    (video,) = open_data(tmp_path, validation=0).splits["train"]
    for track, tube in zip(video.tracks, tubes, strict=True):
        assert track.label == tube.label
        assert list(track.indices) == [frame.index for frame in tube.frames]
        expected_boxes = np.array([frame.box for frame in tube.frames])
        assert track.boxes * (64, 48, 64, 48) == pytest.approx(expected_boxes)


def test_action_csv_is_sorted_by_time_and_escapes_formulas(tmp_path):
    tubes = create_tube("=1+1", range(5, 8)), create_tube("a,b", range(2))
    create_action_result(*tubes).save(tmp_path / "a.csv")
    assert [row[:2] + row[5:7] for row in read_rows(tmp_path / "a.csv")[1:]] == [
        ["2", "a,b", "0", "1"],
        ["1", "'=1+1", "5", "7"],
    ]
    assert read_action_csv(tmp_path / "a.csv")[1] == (1, "=1+1", 0.5, 0.5, 0.8, 5, 7, None)
