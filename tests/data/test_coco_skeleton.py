from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from capsight.data.pose.coco_skeleton import parse_skeleton
from capsight.data.pose.mirror_pairs import find_mirror_pairs, is_sided
from capsight.data.problems import Problems
from capsight.data.recognise import open_data
from capsight.formats.coco import CocoCategory
from tests.fixtures import CASES


def parse_category(joints, edges=()):
    """Return the skeleton and the warnings."""
    problems = Problems()
    category = CocoCategory(id=1, keypoints=joints, skeleton=list(edges))
    return parse_skeleton(category, Path("a.json"), problems), problems.get_messages("warning")


@pytest.mark.parametrize(
    "pair",
    [
        *("left_eye right_eye", "EyeLeft EyeRight", "left-eye Right_Eye", "LAnkle RAnkle"),
        *(
            "heel.L heel.R",
            "f_l_paw f_r_paw",
            "wingL wingR",
            "hindlegL1 hindlegR1",
            "lwrist rwrist",
        ),
        *("forelegL2tip forelegR2tip", "LF_hoof RF_hoof", "paw_HL paw_HR", "Lt_hip Rt_hip"),
        *("Knie_links Knie_rechts", "genou_gauche genou_droit", "左手 右手"),
    ],
)
def test_mirror_pairs_are_inferred_from_names(pair):
    left, right = pair.split()
    skeleton, warnings = parse_category(["tail", right, "lip", left])
    assert (skeleton.mirror_pairs, warnings) == (((3, 1),), [])
    assert is_sided(left)
    assert is_sided(right)


@pytest.mark.parametrize("name", ["wingL", "legR2", "left_ear", "lelbow", "paw_FL"])
def test_unpaired_sided_joint_disables_flipping(name):
    skeleton, (warning,) = parse_category(["left_eye", "right_eye", name])
    assert skeleton.mirror_pairs == ()
    assert f"{name}, so flipping is disabled" in warning


@pytest.mark.parametrize("name", ["tail", "rear", "lower_lip", "upright", "pelvis", "ear", "heel"])
def test_midline_names_are_not_sided(name):
    assert not is_sided(name)


@given(st.lists(st.text("lrLR_1", max_size=3), unique=True))
def test_mirror_pairs_are_disjoint(joints):
    indices = [index for pair in find_mirror_pairs(joints) for index in pair]
    assert len(indices) == len(set(indices))


def test_partial_mirror_pairs_case():
    assert open_data(CASES / "coco_partial_mirror_pairs").skeleton.mirror_pairs == ((2, 3), (4, 5))


def test_edge_out_of_range_case():
    with pytest.warns(UserWarning, match=r"skipped edge \[16, 14\]"):
        data = open_data(CASES / "coco_edge_out_of_range", validation=0)
    assert data.skeleton.edges == ((0, 1), (1, 2), (1, 3), (1, 4), (1, 5))
    assert data.splits["train"][3].joints_2d.shape == (6, 2)


@pytest.mark.parametrize("edge", [[0, 1], [-1, 2], [1, 4], [1, 2, 3], ["a", "b"], None])
def test_invalid_edge_is_skipped_without_shifting_the_others(edge):
    skeleton, warnings = parse_category(["a", "b", "c"], [[1, 2], edge, [2, 3]])
    assert (skeleton.edges, len(warnings)) == (((0, 1), (1, 2)), 1)
