"""Small results with known values, built without a network."""

import numpy as np

from capsight import ActionResult, PoseResult
from capsight.structures.poses import Person, PoseFrame
from capsight.structures.results import SourceInfo
from capsight.structures.skeleton import BODY
from capsight.structures.tubes import Mask, Tube, TubeFrame

SOURCE = SourceInfo("clips/a&b.mp4", 64, 48, frame_count=10, duration=1.0, frame_rate=10.0)


def create_person(person_id=1, seed=0, has_3d=True):
    rng = np.random.default_rng(seed)
    return Person(
        id=person_id,
        score=0.75,
        box=(4.0, 2.0, 60.0, 46.0),
        joints_2d=rng.uniform(5, 45, (17, 2)).round(2),
        joint_scores=rng.uniform(0.1, 1, 17).round(3),
        joints_3d=rng.uniform(-800, 800, (17, 3)).round(3) if has_3d else None,
    )


def create_pose_result(person_ids=(1,), times=(0.0, 0.1, 0.2), has_3d=True, source=SOURCE):
    frames = tuple(
        PoseFrame(index, time, tuple(create_person(i, 10 * index + i, has_3d) for i in person_ids))
        for index, time in enumerate(times)
    )
    return PoseResult(model="pose", source=source, skeleton=BODY, frames=frames, has_3d=has_3d)


def create_tube(label, indices, score=0.5):
    frames = []
    for index in indices:
        mask = Mask.from_crop(np.ones((20, 20), bool), (index, 24), SOURCE.size)
        frames.append(TubeFrame(index, index / 10, mask.get_box(), mask, 0.25))
    end = (indices[-1] + 1) / 10
    return Tube(label, score, frames[0].time, end, tuple(frames), {"sit": 0.125})


def create_action_result(*tubes):
    tubes = tubes or (create_tube("wave", range(4, 10)), create_tube("jump", range(2, 6), 0.25))
    return ActionResult(model="action", source=SOURCE, tubes=tubes, classes=("jump", "sit", "wave"))


def read_visible_files(directory):
    return {
        path.name: path.read_bytes() for path in directory.iterdir() if path.name != ".capsight"
    }
