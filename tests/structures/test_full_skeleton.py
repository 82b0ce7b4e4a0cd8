import numpy as np
import pytest

from capsight.structures.full_skeleton import COCO, FULL, convert_joints


def test_coco_joints_survive_a_round_trip_and_give_the_midpoints():
    joints = np.random.default_rng(0).random((3, 17, 2))
    full = convert_joints(joints, COCO, FULL)
    assert np.array_equal(convert_joints(full, FULL, COCO), joints)
    torso = COCO.get_indices("left_hip", "right_hip", "left_shoulder", "right_shoulder")
    assert full[:, FULL.joints.index("spine")] == pytest.approx(joints[:, torso].mean(1))
    assert np.isnan(full[:, FULL.get_indices("neck", "head")]).all()


@pytest.mark.parametrize("skeleton", [COCO, FULL])
def test_mirror_pairs_join_each_left_joint_to_its_right_one(skeleton):
    pairs = {(skeleton.joints[a], skeleton.joints[b]) for a, b in skeleton.mirror_pairs}
    left_names = [name for name in skeleton.joints if name.startswith("left")]
    assert pairs == {(name, name.replace("left", "right")) for name in left_names}
