import itertools
import json
import shutil

import numpy as np
import pytest
import torch

from capsight.activity.model import ActivityCard, ActivityModel, load_activity_model
from capsight.activity.segmenter import segment_track
from capsight.evaluate.activity import evaluate_tracks
from capsight.kinematics.features import INPUT_FLIP_INDICES
from capsight.predict.analyze import spans
from capsight.structures.segments import ACTIVITY_LABELS, LabeledSpan
from capsight.train.activity import pretraining
from capsight.train.activity.clips import (
    LABEL_INDICES,
    Recording,
    compute_joints,
    create_yaw_matrix,
)
from capsight.train.activity.finetuning import MIN_PROBABILITY, FinetuningSettings, finetune_network
from capsight.train.activity.labeling import label_clip
from capsight.train.activity.network import ActivityNetwork
from capsight.train.activity.postures import POSTURES, sample_postures
from capsight.train.activity.sampler import _rotate_to_body_axes
from tests.activity.tracks import SIT, create_frames, create_track, pack_track
from tests.fixtures import MEDIA

EXERCISES = {"press": ("plank", "crawl"), "pull": ("hang", "pullup"), "reach": ("bend", "heels")}


def create_exercise(name, seed):
    return create_track([(0.7 * index, EXERCISES[name][index % 2]) for index in range(5)], 15, seed)


@pytest.fixture
def clips(tmp_path, monkeypatch):
    """Class directories whose poses are keyframed instead of estimated."""

    def extract_tracks(predictor, path, video_spans):
        times, joints = create_exercise(path.parent.name, int(path.stem))
        return [
            spans.SpanTrack(span._replace(end=2.8), times, pack_track(joints))
            for span in video_spans
        ]

    monkeypatch.setattr(spans, "_extract_tracks", extract_tracks)
    for name in EXERCISES:
        for seed in range(9):
            directory = tmp_path / "clips" / ("train" if seed < 6 else "test") / name
            directory.mkdir(parents=True, exist_ok=True)
            (directory / f"{seed}.mp4").write_text(f"{name} {seed}")
    return tmp_path / "clips"


def test_own_classes_train_evaluate_inspect_and_analyze(capsight, clips, tmp_path):
    command = "train", "activity", "steps=150", "--data", clips, "--out", tmp_path / "run"
    path = tmp_path / "run" / "model.safetensors"
    assert capsight(*command)[0] == 0
    content = path.read_bytes()
    assert json.loads(capsight("inspect", path)[1])["classes"] == [*EXERCISES, "unknown"]

    report = json.loads(capsight("evaluate", path, "--data", clips, "--json")[1])
    assert (report["spans"], report["accuracy"], report["notes"]) == (9, 1, [])
    assert (
        "trained on 18 of these 27"
        in capsight("evaluate", path, "--data", clips, "--split", "all")[1]
    )
    times, joints = create_track(SIT)
    other = spans.SpanTrack(LabeledSpan(path, "unknown", 0, 7), times, pack_track(joints))
    assert evaluate_tracks(load_activity_model(path), [other])["accuracy"] == 1

    for option in "--model", "--activity-model":
        arguments = MEDIA / "short_5.mp4", option, path, "--boxes", "whole", "--no-overlay"
        assert capsight("analyze", *arguments, "--out", tmp_path)[0] == 0
        assert json.loads((tmp_path / "short_5.mp4.json").read_text())["activity_model"] == str(
            path
        )
    assert "use capsight analyze" in capsight("pose", MEDIA / "short_5.mp4", "--model", path)[2][0]

    assert capsight(*command)[0] == 0
    shutil.rmtree(clips / "train" / "pull")
    assert "other data or settings" in capsight(*command)[2][0]
    assert path.read_bytes() == content


def test_own_classes_are_found_in_sequence_and_may_be_everyday_postures():
    postures = {"chair": ("chair", "chair"), "stand": ("stand", "stand"), **EXERCISES}
    tracks = []
    for (name, pair), seed in itertools.product(postures.items(), range(10)):
        keyframes = [(0.7 * index, pair[index % 2]) for index in range(5)]
        times, joints = create_track(keyframes, 10, seed)
        tracks.append(spans.SpanTrack(LabeledSpan(MEDIA, name, 0, 2.8), times, pack_track(joints)))
    classes = (*postures, "unknown")
    network = finetune_network(load_activity_model(), tracks, classes, FinetuningSettings())
    card = ActivityCard(classes=classes, min_probability=MIN_PROBABILITY)
    expected = "stand", "pull", "chair", "press"
    keyframes = [(0.7 * step, postures[expected[step // 6]][step % 2]) for step in range(24)]
    times, joints = create_track(keyframes, 10, seed=10)
    model = ActivityModel(card, network.export_weights())
    segments = segment_track(model, times.tolist(), pack_track(joints), 16.1)
    centers = 1.75 + 4.2 * np.arange(4)
    actual = [each.label for time in centers for each in segments if each.start <= time < each.end]
    assert actual == [*expected]


def test_bone_targets_ignore_heading_and_follow_mirroring():
    bones = sample_postures(POSTURES["chair"], 1, np.random.default_rng(0))
    turned = np.stack([bones, bones @ create_yaw_matrix(2), bones])
    first, second, mirrored = _rotate_to_body_axes(turned, np.array([False, False, True]))
    np.testing.assert_allclose(second, first, atol=1e-5)
    expected = compute_joints(first)[:, INPUT_FLIP_INDICES] * (1, 1, -1)
    np.testing.assert_allclose(compute_joints(mirrored), expected, atol=1e-5)


def test_invalid_override_lists_keys(capsight, tmp_path):
    status, _, lines = capsight(
        "train", "activity", "epochs=3", "--data", tmp_path, "--out", tmp_path
    )
    assert (status, lines) == (1, ["error: epochs: unknown key; the keys are steps, rate, seed"])


def test_span_track_is_that_of_largest_person():
    class TwoPeoplePredictor:
        def predict(self, frames, **options):
            times = np.array([frame.time for frame in frames])
            return create_frames(times, {1: joints / 2, 2: joints})

    joints, path = create_track(SIT)[1], MEDIA / "short_5.mp4"
    (track,) = spans.extract_all_tracks(TwoPeoplePredictor(), {path: [LabeledSpan(path, "sit")]})
    assert track.span.end < 1
    np.testing.assert_allclose(track.joints, pack_track(joints[: len(track.times)]), rtol=1e-6)


def test_metrics_count_time_without_person_as_unknown():
    times, joints = create_track([(0, "stand"), (4, "stand")])
    tracks = [
        spans.SpanTrack(LabeledSpan(MEDIA, "Standing", 0, 4), times, pack_track(joints)),
        spans.SpanTrack(LabeledSpan(MEDIA, "lying", 0, 2), times, pack_track(joints)),
        spans.SpanTrack(LabeledSpan(MEDIA, "lying", 0, 2), times[:0], joints[:0]),
    ]
    report = evaluate_tracks(load_activity_model(), tracks)
    actual = [report[key] for key in ("accuracy", "time_correct", "time_wrong", "time_unknown")]
    assert actual == pytest.approx([1 / 3, 0.5, 0.25, 0.25])
    assert report["confusion"]["lying"] == {"standing": 1, "unknown": 1}


def create_recording(posture, description, speed=0.0):
    bones = sample_postures(POSTURES[posture], 1, np.random.default_rng(0)).repeat(60, 0)
    root = np.zeros((60, 3), np.float32)
    root[:, 0], root[:, 1] = speed * np.arange(60) / 20, -compute_joints(bones)[0, :, 1].min()
    return label_clip(bones, root, description)


@pytest.mark.parametrize(
    ("posture", "description", "speed", "expected"),
    [
        ("stand", "wait", 0, "standing"),
        ("stand", "walk", 1.2, "walking"),
        ("stand", "run", 3, "running"),
        ("stand", "salsa dance", 1, "unknown"),
        ("chair", "sit on stool", 0, "sitting"),
        ("supine", "lay down", 0, "lying"),
    ],
)
def test_rules_label_recordings(posture, description, speed, expected):
    assert set(create_recording(posture, description, speed).labels) == {LABEL_INDICES[expected]}


@pytest.mark.parametrize("head", ["capsule", "convolution"])
def test_pretraining_improves_recall_with_either_head(head):
    sources = [[Recording(1, "walk", create_recording("stand", "walk", 1.2))]]
    data = pretraining.sample_sequences(sources, False, 128, seed=0)
    assert np.isfinite(data.features).all()
    data = data._replace(
        features=data.features[:, :16], labels=data.labels[:, :8], bones=data.bones[:, :8]
    )
    recalls = pretraining.validate_network(
        pretraining.pretrain_network(data, head, 20, seed=0), data
    )
    assert recalls["mean"] > 3 / len(ACTIVITY_LABELS)


def test_heads_have_equal_size():
    capsule, control = (
        len(torch.nn.utils.parameters_to_vector(ActivityNetwork(13, head).parameters()))
        for head in ("capsule", "convolution")
    )
    assert capsule == pytest.approx(control, rel=0.01)
