import pickle

import numpy as np
import pytest

from capsight.data.recognise import open_data
from capsight.errors import CapsightError
from tests.data.write_published import (
    ACTOR,
    count_samples,
    make_actor_frames,
    write_frames,
    write_jhmdb,
    write_ucf101,
    write_ucf_sports,
    write_video,
)


def assert_box_matches_actor(sample, index):
    frame, (track,) = list(sample.frames())[index], sample.tracks
    assert track.get_box(index) == pytest.approx(ACTOR)
    bright = np.asarray(frame.image).max(2) > 128
    assert (track.get_mask_or_box(index, frame.size) == bright).mean() > 0.99


@pytest.mark.parametrize(("form", "frames"), [("pyannot", False), ("mat", False), ("act", True)])
def test_all_ucf101_formats_give_equal_tracks(tmp_path, form, frames):
    data = open_data(write_ucf101(tmp_path, form, frames), validation=0.25)
    assert (data.classes, count_samples(data)) == (("Biking", "Diving"), [6, 2, 2])
    sample = pickle.loads(pickle.dumps(data)).splits["test"][1]
    assert sample.name == "Diving/v_Diving_g01_c01"
    assert sample.tracks[0].indices.tolist() == list(range(2, 18))
    assert_box_matches_actor(sample, 2)


def test_ucf101_repeats_a_frame_through_a_gap_in_the_timestamps(tmp_path):
    pixels, times = make_actor_frames(17), [0, 1, 2, *range(6, 20)]
    pixels[2] = 255
    write_video(write_ucf101(tmp_path) / "UCF-101/Biking/v_Biking_g01_c01.avi", pixels, 25, times)
    frames = list(open_data(tmp_path).splits["test"][0].frames())
    assert [f.index for f in frames if np.asarray(f.image).mean() > 200] == [2, 3, 4, 5]
    assert [frame.time for frame in frames] == pytest.approx(np.arange(20) / 25)


def test_ucf101_boxes_do_not_wrap_and_classes_need_videos(tmp_path):
    file = write_ucf101(tmp_path) / "pyannot.pkl"
    labels = pickle.loads(file.read_bytes())
    labels["Biking/v_Biking_g01_c01"]["annotations"][0]["boxes"][:] = 221, 1, 100, 240
    labels["Skiing/v_Skiing_g01_c01"] = labels["Biking/v_Biking_g01_c01"]
    file.write_bytes(pickle.dumps(labels))
    with pytest.warns(UserWarning, match="found 10 of 11 videos; missing Skiing/"):
        data = open_data(tmp_path)
    assert data.classes == ("Biking", "Diving")
    assert data.splits["test"][0].tracks[0].boxes[0].tolist() == [220 / 320, 0, 1, 1]


def test_video_shorter_than_labels_raises(tmp_path):
    write_video(
        write_ucf101(tmp_path) / "UCF-101/Biking/v_Biking_g01_c01.avi", make_actor_frames(10)
    )
    with pytest.raises(CapsightError, match="it has 10 frames, but is labelled to frame 19"):
        list(open_data(tmp_path).splits["test"][0].frames())


def test_jhmdb_scales_boxes_counts_frames_and_splits_by_source(tmp_path):
    data = open_data(write_jhmdb(tmp_path), validation=0.25)
    assert (data.classes, count_samples(data)) == (("kick_ball", "wave"), [12, 4, 4])
    sources = {
        split: {s.name.rsplit("_", 1)[0] for s in data.splits[split]} for split in data.splits
    }
    assert sources["train"].isdisjoint(sources["validation"] | sources["test"])
    sample = data.splits["test"][-1]
    assert (sample.label, len(sample.tracks[0].boxes)) == ("wave", 6)
    assert [frame.time for frame in sample.frames()] == pytest.approx(np.arange(6) / 30)
    assert_box_matches_actor(sample, 5)
    with pytest.raises(CapsightError, match="no split 2"):
        open_data(tmp_path, fold=2)


@pytest.mark.parametrize("pickled", [False, True])
def test_jhmdb_uses_puppet_masks(tmp_path, pickled):
    data = open_data(write_jhmdb(tmp_path, 2, pickled, puppets=True))
    assert count_samples(data) == [4, 0, 4]
    (track,) = pickle.loads(pickle.dumps(data)).splits["test"][0].tracks
    assert track.boxes == pytest.approx(np.tile(ACTOR, (6, 1)))
    mask = track.get_mask(3, (64, 48))
    assert (mask[12, 22], mask[28, 38], mask.sum()) == (True, False, pytest.approx(205, abs=10))


def test_jhmdb_split_files_with_bom_and_crlf(tmp_path):
    file = write_jhmdb(tmp_path, 2, pickled=False, puppets=True) / "splits/wave_test_split1.txt"
    file.write_text(file.read_text().upper() + "\n", "utf-8-sig", newline="\r\n")
    assert count_samples(open_data(tmp_path)) == [4, 0, 4]
    file.write_text("")
    with pytest.raises(CapsightError, match="it lists no videos"):
        open_data(tmp_path)
    file.write_text("\nfilm.avi,1\n")
    with pytest.raises(CapsightError, match="line 2: expected"):
        open_data(tmp_path)


@pytest.mark.parametrize("pickled", [False, True])
def test_ucf_sports_classes_splits_and_boxes(tmp_path, pickled):
    data = open_data(write_ucf_sports(tmp_path, pickled))
    assert (data.classes, count_samples(data)) == (("Diving", "Lifting"), [4, 2, 2])
    assert [sample.label for sample in data.splits["test"]] == ["Diving", "Lifting"]
    for sample in data.splits["test"]:
        assert_box_matches_actor(sample, 9)


def test_downscaled_ucf_sports_video_raises(tmp_path):
    (video,) = write_ucf_sports(tmp_path).glob("*/Lifting/001/*.avi")
    write_video(video, make_actor_frames(10, size=(32, 24)))
    with pytest.raises(CapsightError, match="was it resized"):
        open_data(tmp_path)


def test_ucf_sports_directories_map_to_ten_classes(tmp_path):
    names = (
        "Diving-Side Golf-Swing-Back Golf-Swing-Front Golf-Swing-Side Kicking-Front Kicking-Side "
        "Lifting Riding-Horse Run-Side SkateBoarding-Front Swing-Bench Swing-SideAngle Walk-Front"
    )
    for name in names.split():
        directory = write_frames(tmp_path / name / "001", make_actor_frames(1), "{}.jpg")
        (directory / "gt").mkdir()
        (directory / "gt/1.tif.txt").write_text("20 10 20 20")
    data = open_data(tmp_path, validation=0)
    assert (len(data.classes), count_samples(data)) == (10, [2, 0, 11])
