"""Work grows linearly with the input. It is counted in function calls, which are deterministic."""

import cProfile
import json
import pstats
import shutil

import pytest

from capsight.data.recognise import open_data
from tests.data.write_custom import (
    make_annotations_xml,
    make_coco_keypoints,
    make_shape_xml,
    make_task_xml,
    make_track_xml,
    write_export,
)
from tests.data.write_published import count_samples
from tests.fixtures import MEDIA


def write_coco_clips(directory, count):
    names = [f"clip{index}/frame_{frame}.png" for index in range(count) for frame in range(2)]
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()
    (directory / "labels.json").write_text(json.dumps(make_coco_keypoints(names)))


def write_cvat_pairs(directory, count, pattern="{}"):
    for index in range(count):
        track = make_track_xml(f"class {index // 2}", [make_shape_xml(0)])
        xml = make_annotations_xml("", track)
        path = write_export(directory / f"{pattern.format(index)}.xml", xml)
        shutil.copy(MEDIA / "one_frame.mp4", path.with_suffix(".mp4"))


def write_cvat_directories(directory, count):
    write_cvat_pairs(directory, count, "{}/video")


def write_cvat_project(directory, count):
    tasks = "".join(make_task_xml(f"{index}.mp4", 1, number=index) for index in range(count))
    xml = make_annotations_xml(f"<project><tasks>{tasks}</tasks></project>")
    write_export(directory / "annotations.xml", xml.replace(">96<", ">170<"))
    (directory / "images/default").mkdir(parents=True)
    for index in range(count):
        shutil.copy(MEDIA / "clean.png", directory / f"images/default/frame_{index:06}.png")


@pytest.mark.parametrize(
    "write", [write_coco_clips, write_cvat_pairs, write_cvat_directories, write_cvat_project]
)
def test_call_count_is_linear_in_file_count(tmp_path, write):
    call_counts = []
    for count in 2, 16, 160:  # the first run triggers lazy imports
        write(tmp_path / str(count), count)
        with cProfile.Profile() as profile:
            data = open_data(tmp_path / str(count))
        assert sum(count_samples(data)) >= count
        call_counts.append(pstats.Stats(profile).total_calls)
    assert call_counts[2] < 10.5 * call_counts[1]
