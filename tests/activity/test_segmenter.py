import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from capsight import CapsightError
from capsight.activity import segmenter
from capsight.activity.features import compute_features
from capsight.activity.model import SHIPPED_PATH, load_activity_model
from capsight.activity.network import compute_probabilities
from capsight.activity.segmenter import MAX_DELAY_SECONDS, TrackSegmenter, segment_track
from capsight.structures.segments import ACTIVITY_LABELS, Segment
from capsight.train.activity.network import ActivityNetwork
from tests.activity.tracks import FALL, SIT, create_track, pack_track


@pytest.fixture(scope="module")
def model():
    return load_activity_model()


def list_segments(model, keyframes, fps=30):
    times, joints = create_track(keyframes, fps)
    return segment_track(model, times.tolist(), pack_track(joints), keyframes[-1][0])


def get_label(segments, time):
    return next(segment.label for segment in segments if segment.start <= time < segment.end)


@pytest.mark.parametrize("fps", [8, 30, 60])
@pytest.mark.parametrize(
    ("keyframes", "expected"),
    [(FALL, ["standing", "falling", "lying"]), (SIT, ["standing", "sitting_down", "sitting"])],
)
def test_labels_follow_keyframes_at_any_frame_rate(model, keyframes, expected, fps):
    segments = list_segments(model, keyframes, fps)
    assert [get_label(segments, time) for time in (1, 2.7, 5)] == expected
    assert ("falling" in [segment.label for segment in segments]) == (keyframes is FALL)


def test_segments_partition_the_track(model):
    segments = list_segments(model, FALL)
    assert (segments[0].start, segments[-1].end) == (0, 6)
    for first, second in itertools.pairwise(segments):
        assert first.start < first.end == second.start
        assert first.label != second.label
    assert all(0 < segment.score <= 1 for segment in segments)


def test_block_length_does_not_change_segments(model, monkeypatch):
    keyframes = (*SIT, (9, "chair"), (10, "stand"), (12, "stand"), (13, "side"), (20, "side"))
    expected = list_segments(model, keyframes)
    monkeypatch.setattr(segmenter, "_BLOCK_STEPS", 1000)
    actual = list_segments(model, keyframes)
    assert [(each.label, each.end) for each in actual] == [
        (each.label, each.end) for each in expected
    ]
    assert [each.score for each in actual] == pytest.approx(
        [each.score for each in expected], abs=2e-3
    )


def test_delay_and_memory_are_bounded(model):
    keyframes = [(3 * index, ("stand", "chair")[index // 2 % 2]) for index in range(21)]
    times, joints = create_track(keyframes, fps=10)
    track, delays = TrackSegmenter(model, 1), []
    for time, rows in zip(times.tolist(), pack_track(joints), strict=True):
        delays += [time - segment.end for segment in track.update(time, rows)]
        assert len(track._times) < 130
    assert len(delays) >= 9
    assert max(delays) <= MAX_DELAY_SECONDS


def test_short_or_undetected_track_is_unknown(model):
    times, joints = create_track(SIT)
    rows = pack_track(joints)
    assert segment_track(model, [0.0], rows[:1], 0.04) == [Segment(1, "unknown", 1, 0, 0.04)]
    rows[..., 2] = 0
    assert segment_track(model, times.tolist(), rows, 7) == [Segment(1, "unknown", 1, 0, 7)]


@given(st.floats(0.2, 20), st.floats(-2000, 2000))
def test_features_ignore_image_scale_and_position(scale, offset):
    rows = pack_track(create_track(FALL, fps=10)[1])[None]
    expected = compute_features(rows[..., :2], rows[..., 2])
    actual = compute_features(rows[..., :2] * scale + offset, rows[..., 2])
    np.testing.assert_allclose(actual, expected, atol=2e-3)


def test_numpy_network_matches_pytorch(model):
    rows = pack_track(create_track(FALL, fps=10)[1])[None]
    rows[:, 20:26, :, 2] = 0
    features = compute_features(rows[..., :2], rows[..., 2])
    network = ActivityNetwork(len(ACTIVITY_LABELS))
    network.load_state_dict({name: torch.tensor(array) for name, array in model.weights.items()})
    expected = network(torch.from_numpy(features))[0].softmax(-1).detach()
    np.testing.assert_allclose(
        compute_probabilities(model.weights, features[0]), expected, atol=1e-5
    )


def test_shipped_model_is_small_and_has_all_labels(model):
    assert SHIPPED_PATH.stat().st_size < 2_000_000
    assert model.card.classes == ACTIVITY_LABELS


def test_damaged_or_other_weights_are_rejected(tmp_path):
    content, path = SHIPPED_PATH.read_bytes(), tmp_path / "model.safetensors"
    for damaged, message in [
        (content[:-4] + b"\0\0\0\1", "checksum"),
        (content[:1000], "damaged"),
        (content.replace(b"unknown", b"unknowx", 1), "unknown last"),
        (
            SHIPPED_PATH.parents[1].joinpath("weights/motion.safetensors").read_bytes(),
            "not an activity",
        ),
    ]:
        path.write_bytes(damaged)
        with pytest.raises(CapsightError, match=message):
            load_activity_model(path)
