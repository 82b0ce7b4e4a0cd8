"""Any file gives a usable result or a CapsightError."""

import contextlib
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image

import capsight
from capsight import CapsightError
from capsight.formats.action_csv import read_action_csv
from capsight.formats.boxes import read_boxes
from capsight.formats.coco_keypoints import read_coco_people
from capsight.formats.cvat import read_cvat
from capsight.formats.pose_csv import read_pose_csv
from capsight.formats.trc import read_trc
from capsight.media.frame import Frame
from capsight.structures.tubes import Mask
from tests.results.examples import create_action_result, create_pose_result

JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda values: st.lists(values, max_size=4) | st.dictionaries(st.text(max_size=3), values),
    max_leaves=4,
)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    path = tmp_path_factory.mktemp("results")
    for name in "pose.json", "pose.csv", "pose.coco.json", "pose.trc":
        create_pose_result().save(path / name)
    for name in "action.json", "action.csv", "action.xml":
        create_action_result().save(path / name)
    return path


def write_mutation(directory, name, data):
    """Replace or delete one value at a random depth."""
    content = parent = json.loads((directory / name).read_text())
    while True:
        key = data.draw(
            st.sampled_from([*parent] if isinstance(parent, dict) else range(len(parent)))
        )
        if not (
            isinstance(parent[key], dict | list) and parent[key] and data.draw(st.integers(0, 5))
        ):
            break
        parent = parent[key]
    if data.draw(st.integers(0, 4)):
        parent[key] = data.draw(JSON_VALUES)
    else:
        del parent[key]
    (path := directory / "mutated.json").write_text(json.dumps(content))
    return path


@settings(max_examples=150)
@given(name=st.sampled_from(["pose.json", "action.json"]), data=st.data())
def test_mutated_result_is_usable_or_raises(directory, name, data):
    with contextlib.suppress(CapsightError):
        result = capsight.read_result(write_mutation(directory, name, data))
        result.to_dataframe()
        for format_name in result.formats:
            result.save(directory / "output", format_name)


@settings(max_examples=150)
@given(name=st.sampled_from(["pose.json", "action.json", "pose.coco.json"]), data=st.data())
def test_mutated_boxes_are_finite_or_raise(directory, name, data):
    with contextlib.suppress(CapsightError):
        boxes = read_boxes(write_mutation(directory, name, data))
        source = directory / "frame_000000.png" if "coco" in name else None
        found = boxes.create_finder(source)(Frame.from_image(Image.new("RGB", (64, 48)), 0, 0, 1))
        assert np.isfinite(list(found.values())).all()


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("pose.csv", read_pose_csv),
        ("pose.trc", read_trc),
        ("pose.coco.json", read_coco_people),
        ("action.csv", read_action_csv),
        ("action.xml", read_cvat),
    ],
)
@given(start=st.integers(0, 3000), length=st.integers(0, 40), inserted=st.binary(max_size=4))
def test_spliced_file_is_read_or_raises(directory, name, read, start, length, inserted):
    content = (directory / name).read_bytes()
    start %= len(content)
    (path := directory / "spliced").write_bytes(
        content[:start] + inserted + content[start + length :]
    )
    with contextlib.suppress(CapsightError):
        read(path)


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("pose.json", '"format": 1', '"format": 2', "format is 2, expected at most 1"),
        ("pose.json", '"index": 1', '"index": 0', "frame 0 follows frame 0"),
        ("pose.json", '"time": 0.1', '"time": NaN', "frames.1: time"),
        ("pose.json", '"joint_scores": [', '"joint_scores": [1, ', "18 values, expected 17"),
        ("action.json", '"size": [48, 64]', '"size": [64, 48]', r"mask.size is \[64, 48\]"),
        ("action.json", '"counts": "', '"counts": "9', "mask.counts"),
    ],
)
def test_error_names_the_invalid_value(directory, name, old, new, message):
    (path := directory / "edited.json").write_text((directory / name).read_text().replace(old, new))
    with pytest.raises(CapsightError, match=message):
        capsight.read_result(path)


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=90)))
def test_counts_check_accepts_only_the_encoded_size(pixels):
    mask = Mask.encode(pixels)
    mask.check_counts()
    with pytest.raises(ValueError, match="in total"):
        Mask((mask.size[0] + 1, mask.size[1]), mask.counts).check_counts()
