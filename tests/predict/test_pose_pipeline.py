"""The pose pipeline with stub networks. Each person is a rectangle in one color channel."""

import math
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from PIL import Image

from capsight.media.sources import read_frames
from capsight.models.capsulepose.heads import decode_heatmaps
from capsight.predict.pose.detector import PersonDetector
from capsight.predict.pose.estimator import Observation
from capsight.predict.pose.flip_test import decode_probabilities, merge_flipped_outputs
from capsight.predict.pose.nms import pose_nms
from capsight.predict.pose.predictor import split_into_batches
from capsight.predict.pose.video import VideoPosePipeline, create_person_tracker
from capsight.structures.detections import Detections
from capsight.structures.poses import Person
from capsight.tracking.background import BackgroundModel

FPS = 30


def create_image(*lefts):
    image = Image.new("RGB", (640, 240))
    for color, left in zip(("red", "lime", "blue"), lefts, strict=False):
        if left is not None:
            image.paste(color, (round(left), 60, round(left) + 40, 180))
    return image


def create_person(box, score=0.9):
    joints = np.linspace(box[:2], box[2:], 5)
    return Person(0, score, tuple(box), joints, np.full(5, score), np.pad(joints, ((0, 0), (0, 1))))


def find_rectangles(image):
    """Return {channel: box}."""
    return {index: box for index, band in enumerate(image.split()) if (box := band.getbbox())}


@dataclass
class StubDetector:
    """Detects red and green rectangles. A blue one is an object."""

    cost: float
    max_call_count: float = math.inf  # it detects nothing after these
    call_count: int = 0

    def detect(self, image, min_score):
        self.call_count += 1
        boxes = [box for channel, box in find_rectangles(image).items() if channel < 2]
        boxes = np.reshape(boxes if self.call_count <= self.max_call_count else [], (-1, 4))
        return Detections(boxes.astype(float), np.ones(len(boxes)))


class StubEstimator:
    """Takes the nearest rectangle for a person, also an object."""

    def observe_people(self, regions):
        return [self.observe_person(image, box) for image, box, _ in regions]

    def observe_person(self, image, box):
        rectangles = find_rectangles(image)
        channel = min(rectangles, key=lambda key: abs(rectangles[key][0] - box[0]), default=None)
        if channel is None or abs(rectangles[channel][0] - box[0]) >= 60:
            return Observation(create_person(box, 0.0), np.ones((1, 4)))
        return Observation(create_person(rectangles[channel]), np.array([[*np.eye(3)[channel], 1]]))


def run_pipeline(images, detector):
    """Return each frame's {track id: left edge}."""
    pipeline = VideoPosePipeline(StubEstimator(), detector, create_person_tracker())
    batches = split_into_batches(read_frames(images, FPS), 12)
    frames = [frame for batch in batches for frame in pipeline.process_batch(batch)]
    assert [frame.index for frame in frames] == list(range(len(images)))
    return [{person.id: person.box[0] for person in frame.people} for frame in frames]


@pytest.fixture(params=[1.5, 30])
def stub_detector(request):
    return StubDetector(cost=request.param)


@pytest.mark.parametrize(("cost", "expected_call_count"), [(1.5, 10), (30, 1)])
def test_detector_calls_for_one_moving_person_depend_on_the_cost(cost, expected_call_count):
    detector = StubDetector(cost)
    lefts = run_pipeline([create_image(5 * index) for index in range(100)], detector)
    assert lefts == [{1: 5 * index} for index in range(100)]
    assert detector.call_count == expected_call_count


def test_track_starts_within_ten_frames_and_ends_immediately(stub_detector):
    images = [create_image(50 if i < 70 else None, 400 if i >= 40 else None) for i in range(90)]
    lefts = run_pipeline(images, stub_detector)
    assert lefts[:40] == [{1: 50}] * 40
    assert lefts[50:70] == [{1: 50, 2: 400}] * 20
    assert lefts[70:] == [{2: 400}] * 20


@pytest.mark.parametrize("hidden_count", [3, 20])
def test_occluded_person_recovers_their_id_without_delay(stub_detector, hidden_count):
    expected = [
        {2: 500} if 20 <= index < 20 + hidden_count else {1: 100 + index, 2: 500}
        for index in range(60)
    ]
    images = [create_image(lefts.get(1), 500) for lefts in expected]
    assert run_pipeline(images, stub_detector) == expected


def test_ids_follow_appearance_when_two_people_meet_and_turn_back(stub_detector):
    distances = [5 * abs(index - 30) for index in range(61)]
    images = [create_image(300 - gap, 300 + gap if gap > 20 else None) for gap in distances]
    assert run_pipeline(images, stub_detector)[-1] == {1: 150, 2: 450}


def test_another_person_does_not_inherit_a_lost_id(stub_detector):
    images = [create_image(100)] * 20 + [create_image()] * 30 + [create_image(None, 100)] * 40
    assert run_pipeline(images, stub_detector)[-1] == {2: 100}


def test_track_does_not_drift_onto_an_object(stub_detector):
    images = [create_image(100)] * 20 + [create_image(None, None, 110)] * 40
    assert run_pipeline(images, stub_detector) == [{1: 100}] * 20 + [{}] * 40


def test_evident_person_is_tracked_when_the_detector_misses_them():
    detector = StubDetector(cost=1.5, max_call_count=1)
    assert run_pipeline([create_image(100)] * 150, detector) == [{1: 100}] * 150


def test_person_who_falls_unseen_by_the_detector_is_held_as_foreground():
    images = [create_image(100)] * 20
    for height in [*range(120, 40, -8), *[40] * 100]:
        images.append(create_image())
        images[-1].paste("red", (130, 180 - height, 290 - height, 180))
        images[-1].paste("red", (130, 170, 380 - 2 * height, 180))
    lefts = run_pipeline(images, StubDetector(cost=1.5, max_call_count=2))
    assert [list(frame) for frame in lefts] == [[1]] * len(images)


def test_background_model_separates_foreground_from_camera_motion():
    model, box = BackgroundModel(), (300, 60, 340, 180)
    model.update(create_image(100, 500), [(100, 60, 140, 180)])
    assert model.compute_foreground_bounds(create_image(300, 500), box)[0] > 0.7
    assert model.compute_foreground_bounds(create_image(300, 500), (500, 60, 540, 180)) == (0, 0)
    assert model.compute_foreground_bounds(create_image(), (100, 60, 140, 180)) == (0, 1)
    assert model.compute_foreground_bounds(Image.new("RGB", (640, 240), "gray"), box) == (0, 0)


def test_lost_track_triggers_the_detector_in_the_same_frame(stub_detector):
    images = [create_image(50 if index < 22 else 500) for index in range(40)]
    assert run_pipeline(images, stub_detector) == [{1: 50}] * 22 + [{2: 500}] * 18


def test_static_empty_video_has_no_people_and_two_detector_calls(stub_detector):
    lefts = run_pipeline([create_image()] * 150, stub_detector)
    assert (any(lefts), stub_detector.call_count) == (False, 2)


def test_pose_nms_drops_duplicates():
    assert pose_nms([create_person((left, 0, left + 40, 120)) for left in (0, 3, 60)]) == [0, 2]


def test_detector_clips_filters_and_votes():
    boxes = [(0, 0, 40, 100), (10, 0, 50, 100), (600, 0, 700, 90), (99, 0, 109, 9), (0, 0, 40, 99)]
    candidates = Detections(np.array(boxes), np.array([0.8, 0.4, 0.9, 0.9, 0.1]))
    people = PersonDetector(lambda image: candidates, nms_iou=0.5).detect(create_image(), 0.3)
    np.testing.assert_allclose(people.boxes, [(600, 0, 640, 90), (2, 0, 42, 100)])
    assert people.scores.tolist() == [0.9, 0.8]


def test_heatmap_decoding_matches_the_network():
    heatmaps = (4 * torch.randn(3, 5, 48 * 40)).log_softmax(-1).view(3, 5, 48, 40)
    actual = decode_probabilities(heatmaps.exp().numpy())
    for array, expected in zip(actual, decode_heatmaps(heatmaps), strict=True):
        np.testing.assert_allclose(array, expected, atol=1e-5)


def test_flip_test_is_the_identity_on_equivariant_outputs():
    rng, flip_indices = np.random.default_rng(0), [0, 2, 1]
    maps = rng.dirichlet(np.full(400, 0.5), (1, 3)).reshape(1, 3, 20, 20)
    joints_3d = rng.normal(size=(1, 3, 3))
    outputs = {
        "heatmaps": np.log(np.concatenate([maps, maps[:, flip_indices, :, ::-1]])),
        "joints_3d": np.concatenate([joints_3d, joints_3d[:, flip_indices] * [-1, 1, 1]]),
        "visibility": np.zeros((2, 3)),
    }
    merged = merge_flipped_outputs(outputs, flip_indices)
    joints_2d, scores = decode_probabilities(maps)
    np.testing.assert_allclose(merged["joints_2d"], joints_2d)
    np.testing.assert_allclose(merged["joints_3d"], joints_3d)
    np.testing.assert_allclose(merged["joint_scores"], scores / 2)


def test_sole_person_keeps_their_id_when_only_a_rotated_frame_shows_them():
    class UprightDetector(StubDetector):
        def detect(self, image, min_score):
            detections = super().detect(image, min_score)
            widths, heights = (detections.boxes[:, 2:] - detections.boxes[:, :2]).T
            return detections[heights > widths]

    lying = Image.new("RGB", (640, 240))
    lying.paste("lime", (165, 130, 285, 170))  # another color, and no overlap with the first box
    lefts = run_pipeline([create_image(120)] * 20 + [lying] * 20, UprightDetector(cost=1.5))
    assert lefts[-15:] == [{1: pytest.approx(165)}] * 15
