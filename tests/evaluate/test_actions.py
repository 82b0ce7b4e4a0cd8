import pickle
import weakref
from dataclasses import replace

import numpy as np
import pytest

from capsight.errors import CapsightError
from capsight.evaluate import evaluate, headline, observe
from capsight.evaluate.frame_cache import FrameCache
from capsight.evaluate.report import full_report
from tests.evaluate.stubs import (
    CLASSES,
    FRAME_SIZE,
    LEFT_BOX,
    RIGHT_BOX,
    StubActionPredictor,
    create_action_data,
    create_track,
    create_tube,
    create_upper_half_mask,
    create_video,
)

PERFECT_METRICS = dict.fromkeys(
    ["accuracy", "mask_iou", "frame_map_50", "video_map_20", "video_map_50"], 1
)


def create_report(*videos):
    return full_report(StubActionPredictor(), create_action_data(videos))


def test_exact_detections_of_two_actors_score_one():
    actors = create_track("run", range(6)), create_track("wave", box=RIGHT_BOX)
    sample = create_video(
        *actors,
        predictions=[create_tube("run", frames=range(6)), create_tube("wave", 0.8, box=RIGHT_BOX)],
    )
    assert evaluate(StubActionPredictor(), create_action_data([sample]), "test") == {
        "samples": 1,
        **PERFECT_METRICS,
    }


def test_headline_deduplicates_unordered_pickled_records():
    labels = "wave", "run", "run"
    data = create_action_data(
        [create_video(create_track(label), predictions=[create_tube("run")]) for label in labels]
    )
    shards = [observe(StubActionPredictor(), data, "test", indices) for indices in ([1, 2], [2, 0])]
    gathered = [record for shard in pickle.loads(pickle.dumps(shards)) for record in shard]
    metrics = headline(gathered, data)
    assert metrics == evaluate(StubActionPredictor(), data, "test")
    assert (metrics["samples"], metrics["accuracy"]) == (3, pytest.approx(2 / 3))


def test_an_alternative_counts_for_map_but_not_for_accuracy_or_best_labels():
    report = create_report(
        create_video(
            create_track("run"), predictions=[create_tube("wave", alternatives={"run": 0.1})]
        )
    )
    assert report["video_map_50"] == report["frame_map_50"] == 1
    assert report["accuracy"] == report["video_map_50_best_label"] == 0
    assert list(report["average_precision"]["video"]["by_class"]) == ["run"]


def test_each_threshold_has_its_column():
    report = create_report(
        create_video(create_track("run"), predictions=[create_tube("run", box=(0, 0, 7.2, 20))])
    )
    expected = {"0.2": 1, "0.5": 1, "0.75": 0, "0.5:0.95": 0.5}
    assert [table["mean"] for table in report["average_precision"].values()] == [expected] * 2
    assert list(report["hit_rate"]["frame"]["mean"].values()) == [1] * 14 + [0] * 5


def test_the_hit_rate_ignores_labels_and_false_positives_and_averages_classes():
    hit = create_video(create_track("run"), predictions=[create_tube("wave", frames=range(8))])
    report = create_report(hit, hit, hit, create_video(create_track("wave")))
    assert report["hit_rate"]["video"]["by_class"]["run"]["0.95"] == 1
    assert report["hit_rate"]["frame"]["mean"]["0.5"] == 0.5
    assert report["mask_iou"] == 3 * 0.5 / 4
    assert report["video_map_20"] == 0


def test_true_class_hit_rate_uses_second_prediction():
    def predict_tubes(classes):
        return [create_tube("run")] if classes == ["run"] else [create_tube("wave", box=RIGHT_BOX)]

    report = create_report(create_video(create_track("run"), predictions=predict_tubes))
    assert report["hit_rate"]["video"]["mean"]["0.5"] == report["accuracy"] == 0
    assert report["hit_rate_true_class"]["video"]["mean"]["0.5"] == 1


@pytest.mark.parametrize(
    ("mask", "expected"),
    [
        (None, 1),
        (lambda index, size: None, 1),
        (lambda index, size: create_upper_half_mask(LEFT_BOX), 1),
        (lambda index, size: create_upper_half_mask((0, 0, 10, 40)), 0.5),
    ],
)
def test_boxes_are_compared_with_boxes_and_masks_with_pixels(mask, expected):
    assert (
        create_report(
            create_video(create_track("run", mask=mask), predictions=[create_tube("run")])
        )["mask_iou"]
        == expected
    )


def test_unlabelled_frames_are_ignored():
    predictions = [create_tube("wave", 1.0, [1, 3], RIGHT_BOX), create_tube("run", frames=range(3))]
    report = create_report(
        create_video(create_track("run"), predictions=predictions, labelled=np.array([0, 2, 4]))
    )
    assert {key: report[key] for key in PERFECT_METRICS} == PERFECT_METRICS


def test_video_without_action_is_correct_if_all_scores_are_below_half():
    below_threshold, at_threshold = (
        create_video(predictions=[create_tube("run", 0.49)]),
        create_video(predictions=[create_tube("run", 0.5)]),
    )
    data = create_action_data([below_threshold, at_threshold, create_video()])
    assert evaluate(StubActionPredictor(), data, "test") == {"samples": 3, "accuracy": 2 / 3}
    report = create_report(
        at_threshold, create_video(create_track("run"), predictions=[create_tube("run", 0.4)])
    )
    assert (report["video_map_50"], report["mask_iou"]) == (0.25, 1)


def test_classes_are_restricted_to_the_data_unless_all_classes():
    model = StubActionPredictor((*CLASSES, "golf"))
    data = create_action_data(
        [
            create_video(
                create_track("run"),
                predictions=lambda classes: [create_tube((classes or ["golf"])[0])],
            )
        ]
    )
    restricted, unrestricted = full_report(model, data), full_report(model, data, all_classes=True)
    assert (restricted["accuracy"], unrestricted["accuracy"]) == (1, 0)
    assert "the data's 2 classes" in restricted["notes"][0]
    assert "all its 3 classes" in unrestricted["notes"][0]
    with pytest.raises(CapsightError, match="lacks clips's class 'wave'"):
        evaluate(StubActionPredictor(("run", "golf")), data, "test")


def test_default_split_is_all_without_test_split_and_warns_on_training_data():
    data = create_action_data(
        [create_video(create_track("run"), predictions=[create_tube("run")])], "train"
    )
    data.splits["validation"] = create_action_data([create_video(create_track("wave"))]).splits[
        "test"
    ]
    report = full_report(StubActionPredictor(), data)
    assert (report["split"], report["samples"], report["accuracy"]) == ("all", 2, 0.5)
    assert "no test split" in report["notes"][0]
    with pytest.warns(UserWarning, match="trained on a set named clips"):
        full_report(StubActionPredictor(training_data=(data.credit,)), data)
    with pytest.raises(CapsightError, match="no test samples"):
        full_report(StubActionPredictor(), data, "test")
    with pytest.raises(CapsightError, match="generated on demand"):
        full_report(StubActionPredictor(), replace(data, generated=True), "train")


@pytest.mark.parametrize(("cached_frame_count", "decode_count"), [(8, 1), (3, 2)])
def test_frame_cache_stores_only_videos_within_max_pixels(cached_frame_count, decode_count):
    decoded = []

    def decode():
        for frame in create_video().frames():
            decoded.append(weakref.ref(frame))
            assert sum(reference() is not None for reference in decoded) <= cached_frame_count + 1
            yield frame

    cache = FrameCache(decode, cached_frame_count * FRAME_SIZE[0] * FRAME_SIZE[1])
    assert [[frame.index for frame in cache] for _ in range(2)] == [list(range(8))] * 2
    assert len(decoded) == 8 * decode_count
