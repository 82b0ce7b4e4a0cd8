"""No tube, clip, track id or filter state crosses a scene cut or a time gap."""

import numpy as np
import pytest

import capsight
from capsight.structures.detections import Detections
from capsight.synthetic.anatomy import Appearance
from capsight.synthetic.figure import Camera, generate_background, render, sample_light
from capsight.synthetic.rig import generate_exercise

FPS, SHOT_LENGTH = 25, 12


@pytest.fixture(scope="module")
def shots():
    """Two shots of a person at one position, on different backgrounds."""
    camera, rendered = Camera(np.array([0, -0.1, 0]), 5.0, 0.3, 0.1, span=2.6), []
    for seed in 2, 3:
        rng = np.random.default_rng(seed)
        poses = generate_exercise(rng, np.arange(SHOT_LENGTH) / FPS)
        appearance = Appearance.random(rng)
        background, light = generate_background(rng, (240, 320)), sample_light(rng)
        rendered.append(
            [
                render(poses[index], appearance, camera, background, light).image
                for index in range(SHOT_LENGTH)
            ]
        )
    return rendered


@pytest.fixture(params=["scene cut", "time gap"])
def timed_shots(request, shots):
    """The (time, image) pairs of the two shots."""
    if request.param == "scene cut":
        starts_and_images = (0, shots[0]), (SHOT_LENGTH / FPS, shots[1])
    else:
        starts_and_images = (0, shots[0]), (8 * 3600, shots[0])
    return [
        [(start + index / FPS, image) for index, image in enumerate(images)]
        for start, images in starts_and_images
    ]


class FixedBoxDetector:
    cost = 30

    def detect(self, image, min_score):
        return Detections(np.array([[50.0, 40, 190, 290]]), np.ones(1))


def test_tubes_equal_those_of_the_separate_shots(timed_shots):
    action = capsight.load("action")
    action.card = action.card.model_copy(update={"actor_head": None})  # it rejects renders
    tubes = action.predict(iter(timed_shots[0] + timed_shots[1]))
    tubes.sort(key=lambda tube: tube.start)
    for tube, shot in zip(tubes, timed_shots, strict=True):
        (expected,) = action.predict(iter(shot))
        start = shot[0][0]
        assert (tube.start, tube.end) == pytest.approx((start, start + SHOT_LENGTH / FPS), abs=1e-5)
        assert tube.label == expected.label
        assert [frame.box for frame in tube.frames] == [frame.box for frame in expected.frames]


@pytest.mark.parametrize("live", [False, True])
def test_track_id_changes_at_the_boundary(timed_shots, live, monkeypatch):
    pose = capsight.load("pose")
    monkeypatch.setattr(pose, "load_detector", FixedBoxDetector)
    frames = pose.predict(iter(timed_shots[0] + timed_shots[1]), live=live)
    ids = [[person.id for person in frame.people] for frame in frames]
    assert ids == [[1]] * SHOT_LENGTH + [[2]] * SHOT_LENGTH


def test_smoothing_restarts_at_the_boundary(timed_shots):
    pose = capsight.load("pose")
    frames = list(pose.predict(iter(timed_shots[0] + timed_shots[1]), "whole"))
    expected = next(pose.predict(iter(timed_shots[1]), "whole", smooth=False))
    assert np.array_equal(frames[SHOT_LENGTH].people[0].joints_2d, expected.people[0].joints_2d)
