"""Human3.6M and Panoptic, as small test data in their documented layouts."""

import itertools
import json

import numpy as np

from tests.data.write_published import write_frames, write_video

STANDARD_JOINTS = [0, 1, 2, 3, 6, 7, 8, 12, 13, 14, 15, 17, 18, 19, 25, 26, 27]
RECORDINGS = "Directions 1.54138969", "TakingPhoto.55011271"
CAMERA = {
    "name": "00_00",
    "type": "hd",
    "resolution": [1920, 1080],
    "K": [[1000, 0, 959.5], [0, 1000, 539.5], [0, 0, 1]],
    "distCoef": [-0.2, 0, 0, 0, 0],
    "R": [[0, 0, -1], [0, 1, 0], [1, 0, 0]],
    "t": [[0], [0], [400]],
}


def make_numbered_frames(numbers, size=(100, 100)):
    """Frames whose gray level is three times their number."""
    levels = 3 * np.array(numbers) % 256
    return np.tile(levels.astype(np.uint8)[:, None, None, None], (1, size[1], size[0], 3))


def make_human36m_joints(length):
    """Pixels [length, 32, 2] and millimeters [length, 32, 3]; both drift right by 1 a frame."""
    body = np.random.default_rng(0).uniform(-800, 800, (32, 3))
    drift = np.arange(length)[:, None, None] * np.array([1, 0, 0])
    return body[:, :2] / 4 + 500 + drift[..., :2], np.add(body, (0, 0, 5000)) + drift


def write_human36m(directory, subjects=("S1", "S5", "S9"), length=70, recordings=RECORDINGS):
    """As released, with videos a tenth of the labelled size and two frames longer."""
    from cdflib.cdfwrite import CDF

    for subject, recording in itertools.product(subjects, recordings):
        pixels = make_numbered_frames(range(length + 2))
        write_video(directory / subject / "Videos" / f"{recording}.mp4", pixels, fps=50)
        kinds = "D2_Positions", "D3_Positions_mono"
        for kind, joints in zip(kinds, make_human36m_joints(length), strict=True):
            parent = directory / subject / "MyPoseFeatures" / kind
            parent.mkdir(parents=True, exist_ok=True)
            poses = joints.reshape(1, length, -1)
            variable = {"Variable": "Pose", "Data_Type": CDF.CDF_DOUBLE, "Num_Elements": 1}
            variable |= {"Rec_Vary": True, "Dim_Sizes": list(poses.shape[1:])}
            with CDF(parent / f"{recording}.cdf", {"Majority": "row_major"}) as file:
                file.write_var(variable, var_data=poses)
    return directory


def write_human36m_mmpose(directory, subjects=("S1", "S5", "S9"), length=70):
    """The same recordings as `write_human36m`, as mmpose prepares them at 10 fps."""
    joints_2d, joints_3d = (joints[::5, STANDARD_JOINTS] for joints in make_human36m_joints(length))
    visibility, numbers = np.ones((len(joints_2d), 17, 1)), range(1, length + 1, 5)
    names = {"train": [], "test": []}
    for subject, recording in itertools.product(subjects, RECORDINGS):
        base = f"{subject}_{recording.replace(' ', '_')}"
        pixels = make_numbered_frames(range(0, length, 5))
        write_frames(directory / "images" / subject / base, pixels, base + "_{:06}.jpg", numbers)
        split = "test" if subject in ("S9", "S11") else "train"
        names[split] += [f"{subject}/{base}/{base}_{number:06}.jpg" for number in numbers]
    parent = directory / "annotation_body3d" / "fps10"
    parent.mkdir(parents=True)
    for split, image_names in names.items():
        repeats = len(image_names) // len(joints_2d), 1, 1
        part, meters = (
            np.tile(np.dstack([x, visibility]), repeats) for x in (joints_2d, joints_3d / 1000)
        )
        np.savez(parent / f"h36m_{split}.npz", imgname=image_names, part=part, S=meters)
    return directory


def make_panoptic_joints():
    """[19, 4], in centimeters; the left wrist is 100 to the camera's right of its axis."""
    joints = np.column_stack([np.random.default_rng(0).uniform(-60, 60, (19, 3)), np.ones(19)])
    joints[5, :3] = 0, 0, -100
    return joints


def write_panoptic(directory, sequences=("171204_pose1", "160906_pizza1"), video=False):
    """Frames 0 to 20. Of each frame's three people, one lacks an ankle and one is out of view."""
    complete, incomplete, behind = (
        make_panoptic_joints(),
        make_panoptic_joints(),
        make_panoptic_joints(),
    )
    incomplete[8], behind[:, 0] = (0, 0, 0, -1), -900
    bodies = [
        {"id": 0, "joints19": body.ravel().tolist()} for body in (complete, incomplete, behind)
    ]
    for name in sequences:
        poses = directory / name / "hdPose3d_stage1_coco19"
        poses.mkdir(parents=True)
        (directory / name / f"calibration_{name}.json").write_text(
            json.dumps({"cameras": [CAMERA]})
        )
        for frame in range(21):
            (poses / f"body3DScene_{frame:08}.json").write_text(json.dumps({"bodies": bodies}))
        pixels = make_numbered_frames(range(21), (192, 108))
        if video:
            write_video(directory / name / "hdVideos" / "hd_00_00.mp4", pixels, fps=30)
        else:
            write_frames(
                directory / name / "hdImgs" / "00_00", pixels, "00_00_{:08}.jpg", range(21)
            )
    return directory
