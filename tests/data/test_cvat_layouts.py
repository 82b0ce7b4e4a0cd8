import pickle
import shutil

import numpy as np
import pytest

from capsight.data.recognise import open_data
from capsight.data.seeking import probe_video
from capsight.errors import CapsightError
from capsight.media.images import read_image
from tests.data.write_custom import (
    make_annotations_xml,
    make_shape_xml,
    make_task_xml,
    make_track_xml,
    write_export,
)
from tests.data.write_published import count_samples, make_actor_frames, write_frames, write_video
from tests.fixtures import CASES, MEDIA

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def read_samples(path):
    return list(pickle.loads(pickle.dumps(open_data(path, validation=0))).splits["train"])


def get_action_frames(samples):
    return [[index for track in s.tracks for index in track.indices.tolist()] for s in samples]


def write_project(directory, tasks, frames, extra_meta=""):
    """`frames` maps a task id to (frame number, extra track attributes)."""
    tracks = [
        make_track_xml("wave", [make_shape_xml(frame)], f'id="{key}" task_id="{key}" {fields}')
        for key, (frame, fields) in frames.items()
    ]
    meta = f"<project><tasks>{''.join(tasks)}</tasks>{extra_meta}</project>"
    write_export(directory / "annotations.xml", make_annotations_xml(meta, *tracks))


def test_project_with_images_case():
    samples = read_samples(CASES / "cvat_project_with_images")
    assert get_action_frames(samples) == [[2, 3], [2, 3]]
    assert [len(list(sample.frames())) for sample in samples] == [10, 10]
    expected = read_image(CASES / "cvat_project_with_images/images/default/frame_000012.PNG")
    assert np.array_equal(samples[1].read_frame(2).image, expected)


def test_project_frames_with_subsets_steps_and_deletions(tmp_path):
    tasks = [
        make_task_xml("a.mp4", 3, number=1, subset="Test"),
        make_task_xml("b.mp4", 3, number=2, subset="Train"),
        make_task_xml("c.mp4", 4, start=2, step=2, number=3, subset="Train"),
    ]
    write_project(tmp_path, tasks, {1: (1, ""), 2: (2, ""), 3: (9, "")})
    for subset, numbers in ("Test", [0, 1, 2]), ("Train", [0, 1, 2, 5, 9, 11]):
        pixels = [np.full((48, 64), number, np.uint8) for number in numbers]
        write_frames(tmp_path / "images" / subset, pixels, "frame_{:06}.PNG", numbers)
    assert count_samples(open_data(tmp_path)) == [1, 1, 1]
    samples = read_samples(tmp_path)
    assert (get_action_frames(samples), samples[1].labelled.tolist()) == ([[2], [2]], [0, 2, 3])
    assert [frame.image.getpixel((0, 0))[0] for frame in samples[1].frames()] == [5, 5, 9, 11]


@pytest.mark.parametrize("in_subdirectories", [False, True])
def test_two_jobs_case(tmp_path, in_subdirectories):
    case = shutil.copytree(CASES / "cvat_two_jobs", tmp_path / "case")
    for path in list(case.glob("*.xml")) if in_subdirectories else ():
        path.with_suffix("").mkdir()
        path.rename(path.with_suffix("") / "annotations.xml")
    first, second = read_samples(case)
    assert get_action_frames([first, second]) == [[2, 3, 4, 5], [20, 21, 22, 23, 24]]
    assert (len(list(first.frames())), second.labelled.tolist()) == (15, list(range(10, 30)))
    assert count_samples(open_data(case, validation=0.5)) == [2, 0, 0]


def test_job_is_not_paired_with_the_video_of_another_task(tmp_path):
    case = shutil.copytree(CASES / "cvat_two_jobs", tmp_path / "case")
    write_export(case / "job_1.xml", make_annotations_xml(make_task_xml("clip.mp4", 30)))
    write_video(case / "clip.mp4", make_actor_frames(30))
    with pytest.warns(UserWarning, match="missing job_2"):
        assert get_action_frames(read_samples(case)) == [[]]


def test_deleted_frames_case():
    (sample,) = read_samples(CASES / "cvat_deleted_frames_images")
    assert get_action_frames([sample]) == [[1, 2, 5, 6, 7]]
    assert sample.labelled.tolist() == [0, 1, 2, *range(5, 12)]
    expected = read_image(CASES / "cvat_deleted_frames_images/images/frame_000005.PNG")
    assert np.array_equal(sample.read_frame(5).image, expected)


def test_frames_numbered_from_one_count_in_order(tmp_path):
    pixels = [np.full((48, 64), index, np.uint8) for index in range(10)]
    write_frames(tmp_path / "clip", pixels, "frame_{:06}.png")
    write_export(tmp_path / "clip.xml", make_annotations_xml(make_task_xml("clip.mp4")))
    (sample,) = read_samples(tmp_path)
    assert [frame.image.getpixel((0, 0))[0] for frame in sample.frames()] == list(range(10))


def test_blank_and_default_subsets_case():
    samples = read_samples(CASES / "cvat_subsets_blank_and_default")
    assert get_action_frames(samples) == [[2, 3], [2, 3]]


@pytest.mark.parametrize(
    ("ids", "frames", "expected"),
    [
        ([1, 2, 3], {2: (2, 'subset="default"'), 3: (13, 'subset="default"')}, [[], [2], [3]]),
        ([1, 2, 3], {1: (1, 'subset="default_1"'), 3: (2, 'subset="default"')}, [[1], [], [2]]),
        ([1, 2, 3], {1: (1, 'subset="default_1"'), 3: (12, 'subset="default"')}, [[1], [], [2]]),
        ([5, 6, 3], {5: (1, ""), 6: (12, ""), 3: (3, "")}, [[1], [2], [3]]),
        ([1, 2, 3], {1: (1, 'subset="default"'), 3: (22, 'subset="default"')}, [[1], [], [2]]),
    ],
)
def test_blank_subset_boundary_is_inferred(tmp_path, ids, frames, expected):
    for number in ids:
        write_video(tmp_path / f"{number}.mp4", make_actor_frames(10))
    write_project(tmp_path, [make_task_xml(f"{n}.mp4", number=n) for n in ids], frames)
    assert get_action_frames(read_samples(tmp_path)) == expected


def test_ambiguous_subset_boundary_raises(tmp_path):
    tasks = [make_task_xml(f"{n}.mp4", size, number=n) for n, size in enumerate([10, 10, 50])]
    write_project(tmp_path, tasks, {2: (15, "")}, "<subsets>default\ndefault</subsets>")
    with pytest.raises(CapsightError, match="name every subset"):
        open_data(tmp_path)


def test_mid_gop_case():
    (sample,) = read_samples(CASES / "cvat_mid_gop")
    assert (len(list(sample.frames())), get_action_frames([sample])) == (10, [[1, 2]])


def test_frame_count_excludes_a_truncated_packet():
    with pytest.warns(UserWarning, match="12 frames"):
        assert probe_video(MEDIA / "truncated_faststart.mp4")[0] == 12
