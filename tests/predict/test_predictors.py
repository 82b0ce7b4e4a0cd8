"""The shipped models on synthetic input with known ground truth."""

from pathlib import Path
from unittest.mock import Mock

import av
import numpy as np
import pytest
from PIL import Image

import capsight
from capsight.data.recognise import open_data
from capsight.metrics.masks import video_iou
from capsight.metrics.poses import compute_mpjpe
from capsight.predict.pose.estimator import PoseEstimator
from capsight.predict.pose.still_image import estimate_image_poses
from capsight.structures.detections import Detections
from capsight.synthetic.anatomy import Appearance
from capsight.synthetic.figure import Camera, generate_background, render, sample_light
from capsight.synthetic.motion import RATE, MotionClip
from capsight.synthetic.rig import generate_exercise

CASES = Path(__file__).parents[1] / "fixtures" / "cases"


@pytest.fixture(scope="module")
def pose():
    return capsight.load("pose")


@pytest.fixture(scope="module")
def motion():
    return capsight.load("motion")


def load_pose_sample(index):
    return open_data("synthetic:figure").splits["validation"][index]


def render_circular_motion():
    return MotionClip.random(np.random.default_rng(3), "circular").render()


def test_joints_are_in_source_pixels_and_millimeters(pose):
    samples = [load_pose_sample(index) for index in range(12)]
    people = [next(pose.predict(sample.image, "whole")).people[0] for sample in samples]
    for name, max_error in ("joints_2d", 6), ("joints_3d", 130):
        actual, expected = (
            np.array([getattr(item, name) for item in items]) for items in (people, samples)
        )
        assert compute_mpjpe(actual, expected) < max_error


def test_each_box_gives_one_person(pose):
    image, expected, boxes = Image.new("RGB", (1400, 700), "gray"), [], []
    for index, (scale, corner) in enumerate([(3, (20, 60)), (2, (900, 200))]):
        sample = load_pose_sample(index)
        image.paste(sample.image.resize(tuple(scale * side for side in sample.image.size)), corner)
        expected.append(joints := sample.joints_2d * scale + corner)
        boxes.append((*(joints.min(0) - 6 * scale), *(joints.max(0) + 6 * scale)))
    (frame,) = pose.predict(np.asarray(image), boxes)
    assert [(person.id, person.box) for person in frame.people] == list(enumerate(boxes, start=1))
    assert (
        compute_mpjpe(np.array([person.joints_2d for person in frame.people]), np.array(expected))
        < 20
    )
    assert next(pose.predict(image, [])).people == ()


@pytest.mark.parametrize(
    ("boxes", "message"),
    [
        ([(50, 50, 20, 300)], "covers nothing"),
        ([1, 2, 3, 4], r"shape \(4,\), expected \(N, 4\)"),
        ([(1, 2, 3, 4), (1, 2)], r"not an array of shape \(N, 4\)"),
        (lambda frame: {1: (1, 2, 3)}, r"shape \(3,\), expected \(4,\)"),
    ],
)
def test_invalid_boxes_raise_capsight_error(pose, boxes, message):
    with pytest.raises(capsight.CapsightError, match=message):
        next(pose.predict(Image.new("RGB", (64, 64)), boxes))


def test_pose_does_not_read_ahead_of_an_iterator(pose):
    def generate_frames():
        yield from np.zeros((3, 40, 30, 3), np.uint8)
        raise AssertionError("frame 3 was read before it was requested")

    frames = pose.predict(generate_frames(), "whole")
    for _ in range(3):
        (person,) = next(frames).people
        assert np.isfinite(person.joints_3d).all()
        assert person.score < 0.5


def test_pose_result_equals_the_stream_and_describes_its_source(pose):
    images = [load_pose_sample(0).image] * 3
    result = pose.predict_result(images, "whole", fps=10)
    assert (result.source.size, result.source.frame_count) == (images[0].size, 3)
    assert (result.model, result.skeleton, result.has_3d) == ("pose", pose.card.skeleton, True)
    for actual, expected in zip(result.frames, pose.predict(images, "whole", 10), strict=True):
        assert actual.time == expected.time
        assert actual.people[0].heatmaps is None
        assert np.array_equal(actual.people[0].joints_2d, expected.people[0].joints_2d)


def test_action_result_has_the_predicted_tubes_and_all_classes(motion):
    frames, _ = render_circular_motion()
    result = motion.predict_result(frames, ["circular"], fps=RATE)
    assert result.model == "motion"
    assert list(result.tubes) == motion.predict(frames, ["circular"], fps=RATE)
    assert (result.classes, result.source.frame_count) == (motion.card.classes, len(frames))


@pytest.mark.parametrize("repeats", [1, 4])
def test_tube_has_a_label_and_a_mask_for_every_frame_at_any_frame_rate(motion, repeats):
    frames, masks = render_circular_motion()
    frames = np.repeat(frames, repeats, 0)
    (tube,) = motion.predict(frames, fps=RATE * repeats)
    assert (tube.label, tube.start, tube.end) == ("circular", 0, 1)
    assert [frame.index for frame in tube.frames] == list(range(len(frames)))
    assert video_iou([tube], zip(range(0, len(frames), repeats), masks, strict=True)) > 0.6


def test_classes_and_min_score_filter_the_result(motion):
    frames, _ = render_circular_motion()
    (tube,) = motion.predict(frames, ["linear", "turn"], fps=RATE)
    assert tube.label in ("linear", "turn")
    assert motion.predict(frames, min_score=0.999, fps=RATE) == []
    assert motion.predict([]) == []
    with pytest.raises(capsight.CapsightError, match="did you mean 'linear'"):
        motion.predict(frames, ["liner"])


def test_rotated_video_gives_the_result_of_the_upright_video(tmp_path):
    rng = np.random.default_rng(2)
    poses, appearance = generate_exercise(rng, np.arange(20) / 25), Appearance.random(rng)
    camera = Camera(np.array([0.3, -0.1, 0]), 5.0, 0.3, 0.1, span=2.6)
    background, light = generate_background(rng, (240, 320)), sample_light(rng)
    frames = np.array(
        [render(poses[index], appearance, camera, background, light).image for index in range(20)]
    )
    for quarter_turns in 0, 1:
        stored_frames = np.rot90(frames, quarter_turns, axes=(1, 2)).copy()
        with av.open(tmp_path / f"{quarter_turns}.mp4", "w") as container:
            stream = container.add_stream("libx264", 25)
            stream.codec_context.height, stream.codec_context.width = stored_frames.shape[1:3]
            stream.set_display_rotation(-90 * quarter_turns)
            for frame in stored_frames:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(frame)))
            container.mux(stream.encode())
    action = capsight.load("action")
    action.card = action.card.model_copy(update={"actor_head": None})  # it rejects renders
    (upright,), (rotated,) = (action.predict(tmp_path / name) for name in ("0.mp4", "1.mp4"))
    expected_masks = ((frame.index, frame.mask.decode()) for frame in upright.frames)
    assert video_iou([rotated], expected_masks) > 0.8


def test_people_are_detected_by_default_and_an_empty_image_has_none(pose):
    rng = np.random.default_rng(1)
    image, expected = Image.new("RGB", (720, 400), "lightgray"), []
    assert next(pose.predict(image)).people == ()
    for left in 20, 400:
        camera = Camera(np.array([0, -0.1, 0]), 5.0, 0.3, 0.1, span=2.3)
        background, light = Image.new("RGB", (300, 400), "lightgray"), sample_light(rng)
        body_pose = generate_exercise(rng, np.zeros(1))[0]
        rendering = render(body_pose, Appearance.random(rng), camera, background, light)
        image.paste(rendering.image, (left, 0))
        expected.append(rendering.joints_2d + np.array([left, 0]))
    for frame in next(pose.predict(image)), list(pose.predict([image] * 3))[-1]:
        assert [person.id for person in frame.people] == [1, 2]
        actual = np.array([person.joints_2d for person in frame.people])
        assert compute_mpjpe(actual, np.array(expected)) < 15


def test_briefly_hidden_person_returns_under_the_same_id(pose):
    ids = [[p.id for p in frame.people] for frame in pose.predict(CASES / "hidden_twice.mp4")]
    assert ids == [[] if index in (5, 6, 7, 22, 23, 24) else [1] for index in range(55)]


def test_upside_down_person_is_detected(pose):
    (person,) = next(pose.predict(CASES / "rotated180.png")).people
    head, pelvis = person.joints_2d[pose.card.skeleton.get_indices("head", "pelvis")]
    assert head[1] > pelvis[1] + 40


def test_joints_outside_the_image_have_low_scores(pose):
    sample = load_pose_sample(0)
    pelvis_y = int(sample.joints_2d[0, 1])
    upper_body = sample.image.crop((0, 0, sample.image.width, pelvis_y))
    (person,) = next(pose.predict(upper_body, "whole")).people
    is_outside = sample.joints_2d[:, 1] > pelvis_y + 15
    assert is_outside.sum() >= 2
    assert person.joint_scores[is_outside].max() < 0.3 < person.score


@pytest.mark.parametrize(("person_count", "expected_crop_count"), [(2, 4), (3, 3)])
def test_flip_test_is_skipped_in_a_crowded_photo(pose, person_count, expected_crop_count):
    detector, backend = Mock(), Mock(wraps=pose.backend)
    boxes = np.tile([0.0, 0, 30, 90], (person_count, 1))
    detector.detect.return_value = Detections(boxes, np.ones(person_count))
    estimate_image_poses(
        PoseEstimator(backend, pose.backend.card), detector, Image.new("RGB", (99, 99))
    )
    assert len(backend.run.call_args.args[0]["images"]) == expected_crop_count
