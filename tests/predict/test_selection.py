import json

import numpy as np
import pytest

from capsight import CapsightError, Selection, draw_result, load, read_result
from capsight.media.sources import read_frames
from capsight.predict.selection import (
    find_largest_people,
    follow_largest_person,
    select_tubes,
)
from capsight.structures.poses import Person, PoseFrame
from capsight.structures.tubes import Tube, TubeFrame
from capsight.synthetic.motion import MOTIONS, RATE, MotionClip
from tests.fixtures import MEDIA


@pytest.fixture(scope="module")
def predictor():
    return load("pose")


def create_frames(*sides_by_frame):
    """Each argument maps a person's id to the side of their box. Frames are 1 s apart."""
    joints = np.zeros((1, 2)), np.ones(1), None
    return [
        PoseFrame(
            index, index, tuple(Person(i, 1, (0, 0, s, s), *joints) for i, s in sides.items())
        )
        for index, sides in enumerate(sides_by_frame)
    ]


@pytest.mark.parametrize(
    "arguments",
    [
        {"start": -1},
        {"start": "1"},
        {"start": float("nan")},
        {"start": 2, "end": 2},
        {"stride": 0},
        {"stride": 1.5},
        {"region": (0, 0, 1)},
        {"region": (5, 0, 5, 9)},
        {"region": "0,0,1,1"},
        {"person": "tallest"},
    ],
)
def test_invalid_selection_raises(arguments):
    with pytest.raises(CapsightError, match=f"^{[*arguments][-1]} is"):
        Selection(**arguments)


def test_largest_person_ignores_a_passerby_and_continues_after_a_cut():
    first_shot = [{1: 10}, {1: 10, 2: 50}, {1: 10, 2: 50, 3: 60}, {1: 10, 2: 50}]
    assert find_largest_people(create_frames(*first_shot, {4: 5, 5: 20})) == {2, 5}


def test_live_largest_person_switches_with_hysteresis():
    frames = create_frames(
        {}, {1: 10, 2: 9}, {1: 10, 2: 12}, {1: 10, 2: 20}, {1: 10}, {1: 10}, {1: 10}
    )
    ids = [[person.id for person in frame.people] for frame in follow_largest_person(frames)]
    assert ids == [[], [1], [1], [2], [], [], [1]]


def test_tubes_are_selected_by_number_or_size():
    def create_tube(start, end, side):
        frames = [TubeFrame(i, i, (0, 0, side, side), None) for i in range(start, end)]
        return Tube("run", 1, start, end, frames)

    tubes = [create_tube(0, 10, 5), create_tube(0, 5, 20), create_tube(5, 10, 20)]
    assert select_tubes(tubes, "largest") == tubes[1:]
    assert select_tubes(tubes, 1) == tubes[:1]


def test_pose_region_equals_cropped_input_in_frame_coordinates(predictor):
    image = np.asarray(next(read_frames(MEDIA / "clean.png")).image)
    scene = np.pad(image, ((30, 10), (200, 20), (0, 0)))
    selection = Selection(region=(200, 30, 200 + image.shape[1], 30 + image.shape[0]))
    result = predictor.predict_result(scene, "whole", selection=selection)
    (actual,), (expected,) = result.frames[0].people, next(predictor.predict(image, "whole")).people
    assert actual.joints_2d == pytest.approx(expected.joints_2d + np.array((200, 30)), abs=1e-3)
    assert actual.box == pytest.approx(np.add(expected.box, (200, 30) * 2))
    assert result.source.size == scene.shape[1::-1]
    with pytest.raises(CapsightError, match="intersects the frame"):
        predictor.predict_result(image, "whole", selection=selection)


@pytest.mark.parametrize(
    ("selection", "expected_ids"),
    [
        (Selection(region=(0, 0, 40, 192)), [1]),
        (Selection(person="largest"), [2]),
        (Selection(person=1), [1]),
        (Selection(person=7), []),
    ],
)
def test_given_boxes_are_selected(predictor, selection, expected_ids):
    boxes = [(0, 0, 50, 100), (20, 0, 140, 190)]
    (frame,) = predictor.predict(MEDIA / "clean.png", boxes, selection=selection)
    assert [person.id for person in frame.people] == expected_ids


def test_action_region_equals_cropped_input_in_frame_coordinates():
    images = np.stack(MotionClip.random(np.random.default_rng(0), MOTIONS[0]).render()[0])
    scene, predictor = np.pad(images, ((0, 0), (8, 0), (16, 0), (0, 0))), load("motion")
    selection = Selection(region=(16, 8, 999, 999), person="largest")
    actual = predictor.predict_result(scene, fps=RATE, selection=selection).tubes[0]
    expected = predictor.predict(images, fps=RATE)[0]
    assert (actual.label, actual.score) == (expected.label, expected.score)
    for frame, cropped in zip(actual.frames, expected.frames, strict=True):
        assert frame.box == tuple(np.add(cropped.box, (16, 8) * 2))
        assert (frame.mask.decode() == np.pad(cropped.mask.decode(), ((8, 0), (16, 0)))).all()


def test_command_equals_api_and_result_can_be_drawn(capsight, predictor, tmp_path):
    path = MEDIA / "clean.mp4"
    options = "--start", "0:00.2", "--end", 0.56, "--stride", 3, "--person", "largest", "--fps", 25
    assert capsight("pose", path, "--boxes", "whole", *options, "--out", tmp_path)[0] == 0
    result = read_result(tmp_path / "clean.mp4.json")
    assert [(f.index, f.time) for f in result.frames] == [(5, 0.2), (8, 0.32), (11, 0.44)]
    selection = Selection(start=0.2, end=0.56, stride=3, person="largest")
    assert (result.source.selection, result.source.frame_rate) == (selection, 25)

    predictor.predict_result(path, "whole", 25, selection=selection).save(tmp_path / "api.json")
    stored = [json.loads((tmp_path / name).read_bytes()) for name in ("api.json", "clean.mp4.json")]
    assert stored[0] == stored[1]
    for overlay in (
        draw_result(result, path, tmp_path / "a.mp4"),
        tmp_path / "clean.mp4.overlay.mp4",
    ):
        assert [frame.time for frame in read_frames(overlay)] == [0, 0.12, 0.24]
