import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from capsight.structures.poses import Person
from capsight.structures.skeleton import BODY, Skeleton
from capsight.structures.tubes import Mask


@given(arrays(bool, st.tuples(st.integers(1, 12), st.integers(1, 12))).filter(np.any))
def test_mask_round_trips_through_rle_and_has_a_tight_box(pixels):
    mask = Mask.encode(pixels)
    rows, columns = np.nonzero(pixels)
    assert np.array_equal(mask.decode(), pixels)
    assert mask.get_box() == (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)


def test_flip_indices_swap_only_left_and_right_joints():
    swapped = {"left": "right", "right": "left"}
    expected = [
        "_".join(swapped.get(word, word) for word in name.split("_")) for name in BODY.joints
    ]
    assert [BODY.joints[joint] for joint in BODY.get_flip_indices()] == expected


def test_inconsistent_fields_raise_value_error():
    with pytest.raises(ValueError, match="not a pair"):
        Skeleton(("a", "b"), ((0, 2),), ())
    with pytest.raises(ValueError, match=r"joints_3d has shape \(3, 2\), expected \(3, 3\)"):
        Person(1, 1.0, (0, 0, 1, 1), np.zeros((3, 2)), np.zeros(3), np.zeros((3, 2)))


@given(
    arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=6)),
    st.tuples(*[st.integers(0, 2)] * 4),
)
def test_mask_from_crop_equals_mask_of_padded_frame(pixels, margins):
    top, bottom, left, right = margins
    padded = np.pad(pixels, ((top, bottom), (left, right)))
    assert Mask.from_crop(pixels, (left, top), padded.shape[::-1]) == Mask.encode(padded)
