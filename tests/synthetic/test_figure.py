import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from capsight.structures.skeleton import BODY
from capsight.synthetic.anatomy import Appearance, compute_joints
from capsight.synthetic.figure import Camera, render, sample_light
from capsight.synthetic.raycast import cast_rays
from capsight.synthetic.rig import ADULT, Movement, generate_exercise

BACKGROUND = Image.new("RGB", (160, 200), (255, 0, 255))
REST_POSE = Movement(ADULT, np.zeros((1, len(ADULT), 3)))[0]


@given(st.integers(0, 10**6))
def test_joints_depth_and_mask_are_consistent(seed):
    rng = np.random.default_rng(seed)
    body = generate_exercise(rng, np.zeros(1))[0]
    rendering = render(
        body, Appearance.random(rng), Camera.random(rng, body), BACKGROUND, sample_light(rng)
    )
    projected = rendering.focal * rendering.joints_3d[:, :2] / rendering.joints_3d[:, 2:] + (
        80,
        100,
    )
    assert projected == pytest.approx(rendering.joints_2d)
    assert np.array_equal(rendering.mask, (np.asarray(rendering.image) != (255, 0, 255)).any(-1))
    assert np.array_equal(rendering.mask, rendering.depth > 0)
    for name, (x, y), point in zip(
        BODY.joints, rendering.joints_2d, rendering.joints_3d, strict=True
    ):
        if name != "head" and 0 <= x < 160 and 0 <= y < 200:  # "head" is on the contour
            assert 0 < rendering.depth[int(y), int(x)] < point[2], name


@given(st.integers(0, 10**6))
def test_limbs_keep_their_length(seed):
    joints = compute_joints(generate_exercise(np.random.default_rng(seed), np.array([0.0, 1.0]))[1])
    hip, knee, elbow, wrist = joints[
        BODY.get_indices("left_hip", "left_knee", "right_elbow", "right_wrist")
    ]
    assert np.linalg.norm([hip - knee, elbow - wrist], axis=1) == pytest.approx([0.42, 0.23])


def test_camera_axes_are_x_right_y_down_z_forward():
    def locate_joint(azimuth, elevation, name):
        camera = Camera(np.zeros(3), 5, azimuth, elevation, span=2)
        return camera.transform_points(compute_joints(REST_POSE))[BODY.joints.index(name)] - (
            0,
            0,
            5,
        )

    assert locate_joint(0, 0, "left_wrist")[0] > 0.1  # a front view mirrors left and right
    assert locate_joint(0, 0, "head")[1] < -0.5
    assert locate_joint(0, 0.5, "head")[2] < -0.2  # from above, the head is nearer
    assert locate_joint(np.pi / 2, 0, "left_wrist")[2] < -0.1


def test_sphere_has_analytic_depth_and_area():
    surface = cast_rays(np.array([[0.0, 0, 5]]), np.eye(3)[None], 200.0, (101, 101))
    assert surface.depth[50, 50] == pytest.approx(4)
    assert surface.normal[50, 50] == pytest.approx([0, 0, -1])
    assert (surface.ellipsoid_index == 0).sum() == pytest.approx(np.pi * 200**2 / 24, rel=0.01)
