import itertools
import pickle
import unicodedata
import zipfile
from xml.etree.ElementTree import Element

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from capsight.data.action.cvat_shapes import read_shape
from capsight.data.recognise import open_data
from capsight.data.splits import select_held_out_by_class
from capsight.errors import CapsightError
from capsight.limits import LABEL_BYTES
from tests.data.write_custom import (
    make_annotations_xml,
    make_shape_xml,
    make_task_xml,
    make_track_xml,
    write_cvat,
    write_export,
)
from tests.data.write_published import (
    ACTOR,
    count_samples,
    make_actor_frames,
    write_frames,
    write_video,
)

WAVE = make_track_xml("wave", [make_shape_xml(2), make_shape_xml(3)])


@pytest.fixture
def read(tmp_path):
    """Return a function that reads the sample of a ten-frame video with the given tracks."""
    write_video(tmp_path / "clip.mp4", make_actor_frames(10))

    def read(*tracks, meta=None):
        meta = make_task_xml("clip.mp4") if meta is None else meta
        write_export(tmp_path / "annotations.xml", make_annotations_xml(meta, *tracks))
        (sample,) = pickle.loads(pickle.dumps(open_data(tmp_path))).splits["train"]
        return sample

    return read


def get_spans(sample):
    return [(track.label, track.indices.tolist()) for track in sample.tracks]


def test_directory_is_split_by_video_within_each_class(tmp_path):
    data = open_data(write_cvat(tmp_path))
    assert (data.classes, count_samples(data)) == (("jump", "wave"), [4, 2, 0])
    assert [sample.label for sample in data.splits["validation"]] == ["jump", "wave"]
    assert data.splits["train"][0].tracks[0].boxes[0] == pytest.approx(ACTOR)
    assert count_samples(open_data(tmp_path / "wave_1.zip")) == [1, 0, 0]


def test_directory_names_define_splits(tmp_path):
    for name in "Train", "val", "test":
        write_cvat(tmp_path / name, videos=2, length=5)
    data = open_data(tmp_path)
    assert count_samples(data) == [4, 4, 4]
    assert all(sample.name.startswith("val/") for sample in data.splits["validation"])


def test_outside_shapes_are_skipped(read):
    shapes = [
        make_shape_xml(1),
        make_shape_xml(2, outside=1),
        make_shape_xml(6),
        make_shape_xml(9),
        make_shape_xml(10, outside=1),
    ]
    sample = read(make_track_xml("wave", shapes))
    assert (get_spans(sample), sample.labelled) == ([("wave", [1, 6, 9])], None)


def test_export_without_meta_or_tracks(read):
    sample = read(
        make_track_xml("wave", [make_shape_xml(4, fields='xtl="20" ytl="10" xbr="40" ybr="30"')]),
        meta="",
    )
    assert sample.tracks[0].boxes[0] == pytest.approx(ACTOR)
    assert len(list(sample.frames())) == 10
    assert read().label is None


@pytest.mark.parametrize("name", ["Action", "doing"])
def test_track_splits_at_attribute_change(read, name):
    actions = ["sit", "sit", "none", "Sit", "run", "run"]
    shapes = [
        make_shape_xml(i, **{name: action, "blurred": "false"}) for i, action in enumerate(actions)
    ]
    assert get_spans(read(make_track_xml("person", shapes))) == [
        ("sit", [0, 1]),
        ("sit", [3]),
        ("run", [4, 5]),
    ]


def test_frames_outside_task_step_are_unlabelled(read):
    sample = read(
        make_track_xml("wave", [make_shape_xml(5), make_shape_xml(8)]),
        meta=make_task_xml("clip.mp4", 3, start=2, step=3),
    )
    assert sample.labelled.tolist() == [2, 5, 8]
    assert [frame.index for frame in sample.frames()] == list(range(9))


def test_exported_frames_replace_missing_video(tmp_path):
    write_frames(tmp_path / "images", make_actor_frames(3), "frame_{:06}.PNG", [2, 5, 8])
    shapes = [make_shape_xml(frame, "polygon", 'points="40,20;80,20;40,60"') for frame in (5, 8)]
    xml = make_annotations_xml(
        make_task_xml("gone.mp4", 3, start=2, step=3), make_track_xml("wave", shapes)
    )
    (sample,) = open_data(write_export(tmp_path / "annotations.xml", xml)).splits["train"]
    assert (get_spans(sample), sample.labelled) == ([("wave", [1, 2])], None)
    assert sample.tracks[0].get_mask(2, (64, 48)).sum() == pytest.approx(200, abs=12)


def test_project_frame_offsets_restart_in_each_subset(tmp_path):
    tasks = [
        make_task_xml("a.mp4", 10, number=7, subset="Test"),
        make_task_xml("b.mp4", 4, start=2, step=2, number=3, subset="Train"),
        make_task_xml("c.mp4", 10, number=4, subset="Train"),
    ]
    tracks = [
        make_track_xml("wave", [make_shape_xml(frame)], f'id="{number}" task_id="{number}"')
        for number, frame in [(7, 1), (3, 4), (4, 13)]
    ]
    for name in "abc":
        write_video(tmp_path / "videos" / f"{name}.MOV", make_actor_frames(10))
    meta = f"<project><tasks>{''.join(tasks)}</tasks></project>"
    write_export(tmp_path / "project.zip", make_annotations_xml(meta, *tracks))
    data = open_data(tmp_path, validation=0)
    assert [get_spans(sample) for sample in data.splits["train"]] == [
        [("wave", [4])],
        [("wave", [3])],
    ]
    assert [get_spans(sample) for sample in data.splits["test"]] == [[("wave", [1])]]


def test_single_masks_are_linked_into_tracks(read):
    fields = 'rle="0, 400" left="{}" top="20" width="20" height="20"'
    singles = [
        make_track_xml(
            "wave",
            [
                make_shape_xml(i, "mask", fields.format(x + i)),
                make_shape_xml(i + 1, "mask", outside=1),
            ],
        )
        for i, x in itertools.product([1, 2, 3], [10, 80])
    ]
    sample = read(*singles)
    assert get_spans(sample) == [("wave", [1, 2, 3])] * 2
    assert np.argwhere(sample.tracks[1].get_mask(2, (64, 48)))[[0, -1]].tolist() == [
        [10, 41],
        [19, 50],
    ]


def test_box_rotation_is_clockwise(read):
    fields = 'xtl="34" ytl="44" xbr="94" ybr="52" rotation="45"'
    mask = (
        read(make_track_xml("wave", [make_shape_xml(0, fields=fields)]))
        .tracks[0]
        .get_mask(0, (128, 96))
    )
    assert (mask[48 + 15, 64 + 15], mask[48 - 15, 64 + 15]) == (True, False)


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2)).filter(np.any), st.integers(-4, 14))
def test_run_lengths_are_row_major_within_the_box(inside, left):
    values = [False, *inside.ravel()]
    runs = [len(list(run)) for _, run in itertools.groupby(values)]
    runs[0] -= 1
    height, width = inside.shape
    fields = {"frame": 0, "rle": str(runs)[1:-1], "left": left, "top": 2}
    fields |= {"width": width, "height": height}
    mask = read_shape(Element("mask", {key: str(value) for key, value in fields.items()}))
    padded = np.zeros((12, 32), bool)
    padded[2 : 2 + height, 4 + left : 4 + left + width] = inside
    assert np.array_equal(mask.rasterize((16, 12), (16, 12)), padded[:, 4:20])


@given(st.lists(st.sets(st.sampled_from("abcd")), max_size=12), st.floats(0.01, 0.99))
def test_validation_keeps_a_training_video_for_each_class(source_classes, share):
    labels = {str(number): classes for number, classes in enumerate(source_classes)}
    held_out = select_held_out_by_class(labels, share)
    assert set().union(*(labels[name] for name in labels.keys() - held_out)) == set().union(
        *source_classes
    )
    assert held_out == select_held_out_by_class(dict(reversed(labels.items())), share)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_encodings_and_unicode_forms_are_normalized(tmp_path, encoding):
    write_video(tmp_path / unicodedata.normalize("NFD", "VIDÉO 1.2.MOV"), make_actor_frames(10))
    write_video(tmp_path / "other.mp4", make_actor_frames(10))
    tracks = [WAVE.replace("wave", x) for x in ("pliés", unicodedata.normalize("NFD", "Pliés "))]
    xml = make_annotations_xml(make_task_xml("vidéo 1.2.mp4"), *tracks).replace(
        "utf-8", encoding[:6].rstrip("-")
    )
    (tmp_path / "LABELS.XML").write_text(xml, encoding, newline="\r\n")
    (tmp_path / "camera.xml").write_text("<NonRealTimeMeta/>")
    assert get_spans(open_data(tmp_path).splits["train"][0]) == [("pliés", [2, 3])] * 2


@pytest.mark.parametrize(
    ("tracks", "meta", "cause"),
    [
        (
            make_track_xml("wave", [make_shape_xml(9), make_shape_xml(10), make_shape_xml(11)]),
            None,
            "frames 10-11: labelled beyond",
        ),
        (WAVE.replace("80.00", "40.00"), None, "track 0, frames 2-3: the box is empty"),
        (WAVE.replace("80.00", "180").replace("40.00", "140"), None, "outside the frame"),
        (WAVE.replace("80.00", "80,00"), None, "track 0, frame 2: not a valid <box>"),
        (WAVE.replace("80.00", "nan"), None, "nan is not a coordinate"),
        (
            make_track_xml("wave", [make_shape_xml(2), make_shape_xml(2)]),
            None,
            "frame 2: labelled twice",
        ),
        (
            make_track_xml("person", [make_shape_xml(2, a="x", b="y")]),
            None,
            r"\(a, b\) is named action",
        ),
        ("<image id='0'/>", None, "choose CVAT for video"),
        ("<a>" * 99 + "</a>" * 99, None, "nest more than"),
        ("<track", None, "not valid XML: .* line"),
        (
            WAVE,
            make_task_xml("clip.mp4", labels="<label><name>waves</name></label>"),
            "mean 'waves'",
        ),
        (WAVE, make_task_xml("clip.mp4", 20), "has 10 frames.*frame rate"),
        (WAVE, make_task_xml("clip.mp4", 5, step=2), "frame 3: not among the task's frames"),
        (
            WAVE,
            make_task_xml("clip.mp4").replace(">96<", ">170<"),
            "128x170, but this one is 64x48",
        ),
    ],
    ids=range(14),
)
def test_invalid_labels_raise(read, tracks, meta, cause):
    with pytest.raises(CapsightError, match=cause):
        read(tracks, meta=meta)


def test_longer_video_warns(read):
    with pytest.warns(UserWarning, match="if its frame rate was changed"):
        read(WAVE, meta=make_task_xml("clip.mp4", 5))


def test_entities_and_oversized_zip_members_raise(tmp_path):
    xml = '<!DOCTYPE annotations [<!ENTITY a "aaaa">]><annotations>&a;</annotations>'
    with pytest.raises(CapsightError, match="defines entities"):
        open_data(write_export(tmp_path / "labels.xml", xml))
    with zipfile.ZipFile(tmp_path / "labels.zip", "w") as archive:
        archive.writestr("annotations.xml", "<annotations/>")
        archive.infolist()[0].file_size = LABEL_BYTES + 1
    with pytest.raises(CapsightError, match="over the limit of 512 MiB"):
        open_data(tmp_path / "labels.zip")
