"""People who lie: rotated crops for the pose network, and rotated frames for the detector."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from capsight.predict.pose.detector import detect_in_orientations
from capsight.predict.pose.rotation_test import apply_rotation_test
from capsight.structures.detections import Detections

SIDE = 8


def locate_bright_pixel(images):
    """A network with one joint, which is certain only in the top half of a crop."""
    heatmaps = images[:, None, ..., 0].astype(np.float32)
    rows, columns = np.divmod(heatmaps.reshape(len(images), 1, -1).argmax(-1), SIDE)
    joints_2d = (np.stack([columns, rows], -1) + 0.5) / SIDE
    return {
        "joints_2d": joints_2d,
        "joints_3d": np.dstack([joints_2d - 0.5, np.ones((len(images), 1))]),
        "joint_scores": np.where(rows < SIDE // 2, 0.95, 0.2),
        "heatmaps": heatmaps,
    }


@given(row=st.integers(SIDE // 2, SIDE - 1), column=st.integers(0, SIDE - 1))
def test_rotated_pose_is_returned_in_the_original_orientation(row, column):
    images = np.zeros((2, SIDE, SIDE, 3), np.uint8)
    images[:, row, column] = 255
    original = locate_bright_pixel(images)
    actual = apply_rotation_test(locate_bright_pixel, images, original, np.array([2.0, 0.5]))
    assert actual["joint_scores"].ravel().tolist() == [0.95, 0.2]  # only the wide box is rotated
    for name in "joints_2d", "joints_3d", "heatmaps":
        assert actual[name] == pytest.approx(original[name])


class ContentDetector:
    def detect(self, image, min_score):
        return Detections(np.array([image.getbbox()], float), np.ones(1))


@given(left=st.integers(0, 40), top=st.integers(0, 20))
def test_boxes_of_rotated_frames_are_in_source_pixels(left, top):
    image, box = Image.new("RGB", (61, 30)), (left, top, left + 20, top + 7)
    image.paste("white", box)
    detections = detect_in_orientations(ContentDetector(), image, 0.1)
    assert detections.boxes == pytest.approx(np.array([box] * 3))
