import numpy as np
import pytest

from capsight.data.recognise import open_data
from capsight.data.samples import PoseData, create_samples
from capsight.data.subsets import Subset
from capsight.errors import CapsightError
from capsight.structures.skeleton import BODY
from tests.data.write_multiview import write_human36m_mmpose


def test_subsets_are_nested_and_keep_the_test_split():
    numbers = create_samples([*range(100)])
    data = PoseData("", "", BODY, {"train": numbers, "validation": numbers, "test": numbers})
    tenth, half = (Subset(train=60, share=share, validation=5).apply(data) for share in (0.1, 0.5))
    assert [len(split) for split in tenth.splits.values()] == [6, 5, 100]
    assert set(tenth.splits["train"]) < set(half.splits["train"]) != set(range(30))
    assert Subset().apply(data) is data


def test_camera_filter_does_not_apply_to_test_split():
    data = open_data("synthetic:figure-views")
    part = Subset(cameras=("top",), train=3, validation=3).apply(data).splits
    assert {sample.camera for sample in (*part["train"], *part["validation"])} == {"top"}
    assert [part["test"][index].camera for index in range(3)] == ["front", "side", "top"]


@pytest.mark.filterwarnings("ignore")
def test_human36m_camera_filter(tmp_path):
    data = open_data(write_human36m_mmpose(tmp_path))
    camera = data.splits["train"][-1].camera
    kept = Subset(cameras=(camera,), train=5).apply(data).splits["train"]
    assert {sample.camera for sample in kept} == {camera}
    with pytest.raises(CapsightError, match="unknown camera 'top'"):
        Subset(cameras=("top",)).apply(data)


def test_views_have_expected_camera_axes():
    left, right, head = BODY.get_indices("left_hip", "right_hip", "head")
    samples = open_data("synthetic:figure-views").splits["test"]
    front, side, top = (
        np.mean([np.abs(samples[index].joints_3d) for index in range(view, 24, 3)], 0)
        for view in range(3)
    )
    assert front[left, 0] > front[left, 2]
    assert side[right, 2] > side[right, 0]
    assert top[head, 2] > top[head, 1]


def test_depth_and_point_cloud_images_agree():
    depth, points = (
        open_data(f"synthetic:figure-top-{sensor}").splits["test"][0]
        for sensor in ("depth", "points")
    )
    dense, sparse = (np.asarray(sample.image)[..., 0].astype(int) for sample in (depth, points))
    assert np.array_equal(depth.joints_2d, points.joints_2d)
    assert np.array_equal(dense, depth.inverse_depth)
    x, y = depth.joints_2d[BODY.joints.index("head")].astype(int)
    assert dense[y, x] > dense[dense > 0].mean()
    assert (dense[sparse > 0] > 0).mean() > 0.8
    assert np.median(np.abs(dense - sparse)[sparse > 0]) < 8


def test_image_samples_are_limited_by_the_same_fraction():
    people = dict.fromkeys(["train", "validation", "test"], create_samples([*range(100)]))
    images = dict.fromkeys(people, create_samples([*range(40)]))
    data = PoseData("", "", BODY, people, images=images)
    small, large = (Subset(train=count, validation=0).apply(data).images for count in (10, 50))
    assert [len(split) for split in small.values()] == [4, 0, 40]
    assert set(small["train"]) < set(large["train"]) != set(range(20))
