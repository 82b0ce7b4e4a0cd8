"""Rule-labeled frames of recorded motion, from a clip's description and its geometry."""

import re

import numpy as np
from scipy.ndimage import maximum_filter1d, uniform_filter1d

from capsight.kinematics.vectors import compute_norm
from capsight.train.activity.clips import (
    ANKLES,
    CLIP_RATE,
    IGNORED,
    LABEL_INDICES,
    SHOULDERS,
    WRISTS,
    LabeledClip,
    compute_joints,
)
from capsight.train.lifter.motions import TRUNK

# Motion outside the label set, and motion that the rules would label wrongly.
_OTHER = re.compile(
    r"danc|salsa|charleston|lambada|flip|cartwheel|handstand|kick|punch|box(ing|$)|sword|swim|"
    r"stroke|golf|swing|putt|acrobat|martial|tai.?chi|yoga|breakd|spin|crawl|pirouette|bowling"
)
_EXCLUDED = re.compile(
    r"playground|climb|ladder|animal|human subject|pantomime|nursery|monkey|chicken|dinosaur|"
    r"\bcat\b|bear|skate|motorcycle|hang|range of motion|calibrat|crouched|duck|vignette|roll|dive"
)
_MIN_LOOP_FRAMES, _LOOPED_FRAME_COUNT = 12, 160


def label_clip(bones: np.ndarray, root: np.ndarray, description: str) -> LabeledClip:
    """Label `bones` [T, BONE_COUNT, 3] and `root` [T, 3] at CLIP_RATE. Later rules win."""
    description = description.lower()

    def has_keyword(pattern: str) -> bool:
        return re.search(pattern, description) is not None

    def smooth_signal(values: np.ndarray, seconds: float) -> np.ndarray:
        return uniform_filter1d(values, round(seconds * CLIP_RATE), axis=0, mode="nearest")

    def dilate_mask(mask: np.ndarray, seconds: float) -> np.ndarray:
        return maximum_filter1d(mask, 2 * round(seconds * CLIP_RATE) + 1)

    joints = compute_joints(bones) + root[:, None]
    floor = np.percentile(joints[..., 1].min(1), 15)
    heights, pelvis_height = joints[..., 1] - floor, root[:, 1] - floor
    tilt = np.degrees(np.arccos(bones[:, TRUNK, 1].clip(-1, 1)))
    thigh_drop = -bones[:, [5, 7], 1].mean(1)  # 1 when the thighs are vertical
    velocity = np.gradient(root, axis=0) * CLIP_RATE
    speed, rise = (
        compute_norm(smooth_signal(velocity[:, ::2], 0.7)),
        smooth_signal(velocity[:, 1], 0.4),
    )
    ankles = smooth_signal(joints[:, ANKLES], 0.15)
    foot_speed = smooth_signal(compute_norm(np.gradient(ankles, axis=0)).mean(1) * CLIP_RATE, 0.7)
    is_upright = (tilt < 35) & (thigh_drop > 0.6)
    is_lying = (tilt > 60) & (heights[:, SHOULDERS].mean(1) < 0.35) & (pelvis_height < 0.3)
    is_seated = (thigh_drop < 0.62) & (tilt < 65) & (np.abs(rise) < 0.12) & (speed < 0.25)
    is_airborne = (heights[:, ANKLES].min(1) > 0.07) & (np.abs(velocity[:, 1]) > 0.6)
    is_hand_raised = (heights[:, WRISTS] - heights[:, SHOULDERS]).max(1) > -0.08
    can_run, can_jump = has_keyword(r"\brun|jog|sprint"), has_keyword(r"jump|\bhop|leap")
    can_sit = has_keyword(r"\bsit|chair|get(ting)? up|lay(ing)? down")
    can_squat, is_moving = has_keyword("squat|pick|knees"), np.minimum(speed, foot_speed) > 0.27
    is_near_seat = dilate_mask(is_seated, 1.0) & ~is_seated & can_sit

    rules = {
        "standing": is_upright & (thigh_drop > 0.85) & (speed < 0.2) & (foot_speed < 0.2),
        "walking": is_upright & is_moving & (speed < (1.3 if can_run else 2.1)),
        "running": (tilt < 45) & can_run & (speed > 1.8),
        "bending": (tilt > 45) & (tilt < 140) & (thigh_drop > 0.6) & (pelvis_height > 0.58),
        "squatting": (thigh_drop < 0.58) & (tilt < 65) & (foot_speed < 0.4) & can_squat,
        "sitting": is_seated & can_sit & (has_keyword(r"\bsit|chair") | (pelvis_height < 0.15)),
        "sitting_down": is_near_seat & (rise < -0.12),
        "standing_up": is_near_seat & (rise > 0.12),
        "jumping": dilate_mask(is_airborne, 0.4) & can_jump & ~(can_run & (speed > 1.8)),
        "falling": dilate_mask(is_lying, 0.8) & dilate_mask(rise < -1.0, 0.3)
        & has_keyword("fall|slip"),
        "lying": is_lying & (np.abs(rise) < 0.3),
    }  # fmt: skip
    if has_keyword(r"^(jog|walk) in place"):
        rules["running" if can_run else "walking"] = dilate_mask(foot_speed > 0.25, 0.3)
        rules["standing"] &= False
    elif can_run and not has_keyword("walk"):
        rules["walking"] &= False
    if has_keyword("^squat"):
        rules["squatting"] = pelvis_height < pelvis_height.max() - 0.12
    if has_keyword("wav"):
        rules["standing"] &= ~dilate_mask(is_hand_raised, 0.3)
        rules["waving"] = is_hand_raised & has_keyword("^wav")
    if _OTHER.search(description) and not has_keyword(r"walk|\brun|jog|jump|fall"):
        rules = {"unknown": (foot_speed > 0.45) | (tilt > 100)}
    labels = np.full(len(root), IGNORED)
    if description and not _EXCLUDED.search(description):
        for label, mask in rules.items():
            labels[mask] = LABEL_INDICES[label]
    return LabeledClip(bones, root, labels)


def loop_gait(clip: LabeledClip) -> LabeledClip:
    """Repeat the cycles of a short walk or run, so that a track's length predicts no label."""
    label, count = clip.labels[len(clip.labels) // 2], len(clip.labels)
    is_gait = label in (LABEL_INDICES["walking"], LABEL_INDICES["running"])
    if not is_gait or not _MIN_LOOP_FRAMES < count < 110 or (clip.labels == label).mean() < 0.95:
        return clip
    states = np.hstack([clip.bones, 2 * np.gradient(clip.bones, axis=0)]).reshape(count, -1)
    starts, ends = np.triu_indices(count, _MIN_LOOP_FRAMES)
    distances = compute_norm(states[starts] - states[ends])
    if distances.min() > 0.8:
        return clip
    start, end = starts[distances.argmin()], ends[distances.argmin()]
    cycles, offsets = np.divmod(np.arange(_LOOPED_FRAME_COUNT), end - start)
    displacement = (clip.root[end] - clip.root[start]) * np.array([1, 0, 1], "f4")
    bones, root, labels = (part[start + offsets] for part in clip)
    return LabeledClip(bones, root + cycles[:, None].astype("f4") * displacement, labels)
