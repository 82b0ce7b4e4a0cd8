"""Small data sets, and stub predictors that return the predictions stored in their input."""

from types import SimpleNamespace

import numpy as np
from PIL import Image

from capsight.data.samples import ActionData, ActionSample, PoseData, Samples, Track
from capsight.media.frame import Frame
from capsight.predict import ActionPredictor, PosePredictor
from capsight.structures.poses import Person, PoseFrame
from capsight.structures.tubes import Mask, Tube, TubeFrame

FRAME_SIZE = 40, 20
LEFT_BOX, RIGHT_BOX = (0, 0, 10, 20), (30, 0, 40, 20)
CLASSES = "run", "wave"


def create_splits(samples, split):
    parts = {name: samples if name == split else [] for name in ("train", "validation", "test")}
    return {name: Samples(len(part), part.__getitem__) for name, part in parts.items()}


def create_pose_data(skeleton, samples):
    return PoseData("people", "people, by us", skeleton, create_splits(samples, "test"))


def create_action_data(samples, split="test"):
    return ActionData("clips", "clips, by us", CLASSES, create_splits(samples, split))


def create_track(label, frames=range(4), box=LEFT_BOX, mask=None):
    return Track(
        label, np.array(frames), np.tile(np.divide(box, FRAME_SIZE * 2), (len(frames), 1)), mask
    )


def create_video(*tracks, predictions=(), labelled=None):
    """Store `predictions` in the frames: tubes, or a function of the allowed classes."""

    def decode_frames():
        image = Image.new("RGB", FRAME_SIZE)
        image.info["predictions"] = predictions
        return (Frame.from_image(image, index, index / 25, 1 / 25) for index in range(8))

    return ActionSample("clip", tracks, decode_frames, labelled)


def create_upper_half_mask(box):
    pixels = np.zeros(FRAME_SIZE[::-1], bool)
    x1, y1, x2, y2 = map(round, box)
    pixels[y1 : (y1 + y2) // 2, x1:x2] = True
    return pixels


def create_tube(label, score=0.9, frames=range(4), box=LEFT_BOX, alternatives=None):
    """The mask fills only the upper half of its box."""
    tube_frames = tuple(
        TubeFrame(index, index / 25, box, Mask.encode(create_upper_half_mask(box)))
        for index in frames
    )
    return Tube(label, score, 0, 1, tube_frames, alternatives or {})


class StubActionPredictor(ActionPredictor):
    def __init__(self, classes=CLASSES, training_data=()):
        self.card = SimpleNamespace(task="action", classes=classes, training_data=training_data)

    def predict(self, source, *, classes, min_score):
        assert min_score == 0
        predictions = list(source)[-1].image.info["predictions"]
        return list(predictions(classes) if callable(predictions) else predictions)


def create_image(joints_2d, joints_3d=None):
    """Store one predicted person in an image."""
    image, count = Image.new("RGB", FRAME_SIZE), len(joints_2d)
    joints_3d = np.zeros((count, 3)) if joints_3d is None else joints_3d
    image.info["predictions"] = (Person(1, 1.0, LEFT_BOX, joints_2d, np.ones(count), joints_3d),)
    return image


class StubPosePredictor(PosePredictor):
    def __init__(self, skeleton):
        self.card = SimpleNamespace(task="pose", skeleton=skeleton, training_data=())
        self.boxes = []

    def predict(self, source, *, boxes):
        self.boxes.append(boxes)
        yield PoseFrame(0, 0, source.info["predictions"])
