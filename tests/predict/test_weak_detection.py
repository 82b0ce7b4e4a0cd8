import capsight
from tests.fixtures import CASES


def test_moderate_detection_with_a_confident_pose_starts_the_first_track():
    frames = capsight.load("pose", precision="float32").predict(CASES / "stack.tif")
    assert [[person.id for person in frame.people] for frame in frames] == [[1]] * 4
