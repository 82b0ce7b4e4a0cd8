"""Round trips, and mutated inputs: every outcome is a result or a CapsightError."""

import contextlib
import copy
import csv
import json
import shutil
import warnings
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from capsight.data.recognise import open_data
from capsight.errors import CapsightError
from capsight.formats.boxes import read_boxes
from capsight.formats.labels import normalize_name
from capsight.media.sources import read_frames
from capsight.structures.tubes import Mask, Tube, TubeFrame
from capsight.weights.file import load_weights
from tests.data import write_custom
from tests.data.write_published import make_actor_frames, write_lsp, write_video
from tests.fixtures import CASES, MEDIA
from tests.results.examples import create_action_result

MASK = Mask.encode(np.ones((48, 64), bool))
XML_VALUES = ["", "0", "-1", "15", "0.5", "nan", "9" * 30, "step=0", "step=2", "default_1", ".."]
names = st.text(
    st.characters(exclude_categories=["C", "Z"]) | st.sampled_from("=<>&\"', "), min_size=1
)
boxes = st.tuples(st.integers(0, 30), st.integers(0, 20), st.integers(31, 64), st.integers(21, 48))
edits = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 8), st.binary(max_size=4)), max_size=3)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=5,
)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    write_video(root / "video" / "clip.mp4", make_actor_frames(10))
    write_custom.write_coco(root / "coco", ["a.jpg", "b.jpg"])
    write_custom.write_cvat(root / "cvat", ["jump"], 2, 6)
    write_lsp(root / "lsp", [1, 2, 1001])
    return root


@contextlib.contextmanager
def allow_capsight_error():
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(CapsightError):
        yield


def load_all(path):
    for samples in open_data(path, validation=0).splits.values():
        for sample in samples:
            for track in getattr(sample, "tracks", ()):
                assert ((track.boxes >= 0) & (track.boxes <= 1)).all()
            assert not np.isinf(getattr(sample, "joints_2d", 0)).any()


def apply_edits(content, changes):
    for share, cut_length, new in changes:
        index = int(share * len(content))
        content = content[:index] + new + content[index + cut_length :]
    return content


def replace_random_value(content, data):
    while True:
        key = data.draw(
            st.sampled_from([*content] if isinstance(content, dict) else range(len(content)))
        )
        if not (
            isinstance(content[key], dict | list) and content[key] and data.draw(st.integers(0, 5))
        ):
            content[key] = data.draw(json_values)
            return
        content = content[key]


@given(names.filter(normalize_name), st.integers(0, 4), st.lists(boxes, min_size=2, max_size=6))
def test_cvat_round_trip(directory, label, first, track):
    frames = [TubeFrame(index, index / 10, box, MASK) for index, box in enumerate(track, first)]
    create_action_result(Tube(label, 1, 0, 1, frames)).save(
        directory / "video/clip.xml", overwrite=True
    )
    (video,) = open_data(directory / "video", validation=0).splits["train"]
    (found,) = video.tracks
    assert (found.label, [*found.indices]) == (
        normalize_name(label),
        [frame.index for frame in frames],
    )
    assert found.boxes * (64, 48, 64, 48) == pytest.approx(np.array(track))


@given(names)
def test_csv_label_is_one_escaped_cell(directory, label):
    tube = Tube(label, 1, 0, 1, [TubeFrame(0, 0, (0, 0, 1, 1), MASK)])
    create_action_result(tube).save(directory / "a.csv")
    with (directory / "a.csv").open(encoding="utf-8", newline="") as file:
        (row,) = csv.DictReader(file)
    assert row["label"] in (label, f"'{label}")
    assert not row["label"].lstrip().startswith((*"=+-@",))


@given(
    st.lists(
        st.tuples(st.floats(0, 128), st.floats(0, 96), st.integers(0, 2)), min_size=3, max_size=3
    )
)
def test_coco_joints_are_scaled_to_resized_image(directory, joints):
    content, table = write_custom.make_coco_keypoints(["a.jpg"]), np.array([(60, 24, 2), *joints])
    content["annotations"][0]["keypoints"] = table.ravel().tolist()
    write_custom.write_coco(directory / "joints", ["a.jpg"], content=content)
    (sample,) = open_data(directory / "joints", validation=0).splits["train"]
    np.testing.assert_allclose(sample.joints_2d, np.where(table[:, 2:], table[:, :2] / 2, np.nan))
    assert [*sample.hidden] == list(table[:, 2] == 1)


@settings(max_examples=300)
@given(st.data())
def test_mutated_coco_loads_or_raises_capsight_error(directory, data):
    content = copy.deepcopy(write_custom.make_coco_keypoints(["a.jpg", "b.jpg"]))
    replace_random_value(content, data)
    (path := directory / "coco/annotations/person_keypoints_default.json").write_text(
        json.dumps(content)
    )
    with allow_capsight_error():
        load_all(directory / "coco")
    with allow_capsight_error():
        photo = directory / "coco/images/default/a.jpg"
        found = read_boxes(path).create_finder(photo)(next(read_frames(photo)))
        assert all(len(box) == 4 for box in found.values())


@pytest.mark.parametrize("name", ["cvat/jump_0.xml", "cvat/jump_1.zip", "lsp/joints.mat"])
@settings(max_examples=100)
@given(changes=edits)
def test_corrupt_labels_load_or_raise_capsight_error(directory, name, changes):
    original = (path := directory / name).read_bytes()
    path.write_bytes(apply_edits(original, changes))
    try:
        with allow_capsight_error():
            load_all(path.parent)
    finally:
        path.write_bytes(original)


@pytest.mark.parametrize(
    "name",
    [
        "exif6.jpg",
        "rgba.png",
        "photo.webp",
        "photo.HEIC",
        "animated.gif",
        "rot90.mp4",
        "no_count.webm",
    ],
)
@given(changes=edits)
def test_corrupt_media_load_or_raise_capsight_error(directory, name, changes):
    header_edits = [(share**4, *rest) for share, *rest in changes]  # the headers are at the start
    (directory / name).write_bytes(apply_edits((MEDIA / name).read_bytes(), header_edits))
    with allow_capsight_error():
        assert all(frame.image.size == frame.size for frame in read_frames(directory / name))


@settings(max_examples=100)
@given(edits)
def test_corrupt_weights_load_or_raise_capsight_error(directory, changes):
    path = shutil.copy(MEDIA.parent / "format1/action.safetensors", directory / "model.safetensors")
    same_length = [(share / 4, len(new), new) for share, _, new in changes]
    path.write_bytes(apply_edits(path.read_bytes(), same_length))
    with allow_capsight_error():
        assert all(weight.isfinite().all() for weight in load_weights(path)[0].parameters())


@pytest.mark.parametrize(
    "name", ["cvat_project_with_images", "cvat_subsets_blank_and_default", "cvat_two_jobs"]
)
@settings(max_examples=100)
@given(changes=st.lists(st.tuples(st.floats(0, 1), st.sampled_from(XML_VALUES)), max_size=3))
def test_mutated_cvat_loads_or_raises_capsight_error(directory, name, changes):
    case = shutil.copytree(CASES / name, directory / name, dirs_exist_ok=True)
    tree = ElementTree.parse(path := min(case.glob("*.xml")))
    fields = [(element, key) for element in tree.iter() for key in element.attrib or [None]]
    for share, value in changes:
        element, key = fields[int(share * (len(fields) - 1))]
        if key:
            element.set(key, value)
        else:
            element.text = value
    tree.write(path)
    with allow_capsight_error():
        load_all(case)
