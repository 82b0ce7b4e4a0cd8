"""Keyframed sitting, lying, falling and waving, of which motion capture has only minutes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from capsight.kinematics.vectors import build_frames, normalize_vectors
from capsight.train.activity.clips import (
    ANKLES,
    ARM_ROWS,
    CLIP_RATE,
    LABEL_INDICES,
    LabeledClip,
    compute_joints,
    create_yaw_matrix,
)
from capsight.train.activity.postures import (
    FREE_ARMS,
    POSTURES,
    Range,
    compute_limb_bones,
    sample_arms,
    sample_postures,
)
from capsight.train.lifter.motions import HIP_AXIS, SHOULDER_AXIS, TRUNK

_BANK_SIZE, _MIN_FRAME_COUNT = 3000, 200
_LYING = "supine|supine|side|side|prone"
_VERTICAL_LIMB = np.array([0, -1, 0], "f4")
_LYING_PELVIS_HEIGHT = 0.08  # meters above the floor or the bed


class Transition(NamedTuple):
    weight: float
    postures: str  # keyframes, separated by spaces; "a|b" is a random one of a and b
    seconds: Range
    labels: str  # for equal parts of the transition, separated by spaces
    state: str  # the state that it ends in


# The label while a state is held, and its transitions. On a bed, the pelvis keeps its height.
_STATES: dict[str, tuple[str, tuple[Transition, ...]]] = {
    "stand": ("standing", (
        Transition(2, "stand", (0.6, 2), "standing", "stand"),
        Transition(3, "crouch chair", (0.8, 2.2), "sitting_down", "chair"),
        Transition(1.2, "crouch squat|kneel|crawl floor|floor|recline|heels",
                   (1.4, 3.4), "sitting_down", "floor"),
        Transition(1.2, "crouch squat", (0.6, 1.8), "squatting", "squat"),
        Transition(2, "bend", (0.6, 1.8), "standing bending bending", "bend"),
        Transition(0.3, "crouch kneel", (1, 2.2), "unknown", "kneel"),
        Transition(0.4, "bend crawl", (1.3, 2.6), "bending unknown", "crawl"),
        Transition(0.7, "bend crawl prone|side", (2.2, 4.5), "bending unknown lying", "bed"),
        Transition(0.7, "crouch chair recline|side supine|side",
                   (2.6, 4.5), "sitting_down sitting lying", "bed"),
        Transition(0.3, "bend|crouch squat|crawl plank", (1.5, 3.5), "bending unknown", "plank"),
        Transition(1.4, "crouch squat recline supine|supine|side", (0.9, 2.8), "falling", "ground"),
        Transition(0.6, "crouch squat supine|side", (0.8, 2.2), "falling", "ground"),
        Transition(0.9, "crouch|bend kneel|squat|crawl prone|side",
                   (0.8, 2.2), "falling", "ground"),
        Transition(0.9, f"crouch {_LYING}", (0.6, 1.4), "falling", "ground"),
        Transition(0.4, _LYING, (0.6, 1.2), "falling", "ground"),
        Transition(0.4, "crouch chair supine|supine|side", (0.7, 1.9), "falling", "bed"),
        Transition(0.3, "crouch recline supine|side", (0.7, 1.7), "falling", "bed"),
        Transition(0.4, "bend|crouch prone|side", (0.6, 1.6), "falling", "bed"),
        Transition(0.2, _LYING, (0.6, 1.4), "falling", "bed"),
    )),
    "chair": ("sitting", (
        Transition(2.5, "chair", (0.6, 2), "sitting", "chair"),
        Transition(1, "chair_reach", (0.6, 1.6), "sitting", "chair"),
        Transition(1.5, "chair_reach chair_reach chair", (1.5, 3.5), "sitting", "chair"),
        Transition(0.8, "floor|recline", (1, 2.5), "sitting", "chair"),
        Transition(2.5, "crouch stand", (0.7, 2), "standing_up", "stand"),
        Transition(2.2, "side|side|supine", (0.9, 3), "sitting lying", "bed"),
        Transition(0.8, "recline supine|side", (1.4, 3.5), "sitting sitting lying", "bed"),
        Transition(1.2, f"chair_reach|squat squat|crawl|recline {_LYING}",
                   (0.7, 2.4), "falling", "ground"),
        Transition(0.6, _LYING, (0.5, 1.5), "falling", "ground"),
    )),
    "floor": ("sitting", (
        Transition(3, "floor|floor|recline|heels", (0.8, 2.2), "sitting", "floor"),
        Transition(2, "squat|kneel|crawl crouch|bend stand", (1.4, 3.2), "standing_up", "stand"),
        Transition(1, "recline supine|side", (1.8, 3.5), "sitting sitting lying", "ground"),
        Transition(0.4, "supine|side", (0.4, 1), "falling", "ground"),
    )),
    "squat": ("squatting", (Transition(1, "crouch stand", (0.6, 1.6), "squatting", "stand"),)),
    "bend": ("bending", (
        Transition(4, "stand", (0.6, 1.6), "bending bending standing", "stand"),
        Transition(1, "bend", (0.6, 1.6), "bending", "bend"),
        Transition(0.4, "crawl prone|side", (0.6, 1.3), "falling", "ground"),
    )),
    "kneel": ("unknown", (Transition(1, "crouch stand", (1, 2), "standing_up", "stand"),)),
    "crawl": ("unknown", (
        Transition(2, "crawl|plank", (0.6, 1.8), "unknown", "crawl"),
        Transition(1, "heels", (1, 2), "unknown sitting", "floor"),
        Transition(1, "prone", (1.2, 2.5), "unknown lying", "ground"),
    )),
    "plank": ("unknown", (
        Transition(5, "pushup plank", (1, 2.6), "unknown", "plank"),
        Transition(1, "crawl heels", (1.2, 2.5), "unknown sitting", "floor"),
    )),
    "hang": ("unknown", (Transition(1, "pullup pullup hang", (1.4, 3.5), "unknown", "hang"),)),
    "ground": ("lying", (
        Transition(3, _LYING, (1.2, 3), "lying", "ground"),
        Transition(1, "recline floor", (1.2, 3), "lying sitting sitting", "floor"),
        Transition(0.5, "crawl kneel|squat stand", (2.2, 4), "standing_up", "stand"),
    )),
    "bed": ("lying", (
        Transition(2, _LYING, (1.2, 3), "lying", "bed"),
        Transition(2, "chair|chair|floor", (1, 2.8), "lying sitting", "chair"),
        Transition(0.5, f"side {_LYING}", (0.7, 1.6), "falling", "ground"),
    )),
}  # fmt: skip
# The first state, its posture and its probability.
_STARTS = (
    *(("stand", "stand", 0.46), ("chair", "chair", 0.24), ("floor", "floor|floor|recline", 0.13)),
    *(("bed", _LYING, 0.09), ("ground", _LYING, 0.05), ("crawl", "crawl", 0.01)),
    *(("plank", "plank", 0.01), ("hang", "hang", 0.01)),
)
_MAX_HOLD_SECONDS = {
    "hang": 1.0,
    "plank": 0.6,
    "squat": 1.5,
    "bend": 2.0,
    "stand": 3.0,
    "ground": 7.0,
    "bed": 6.0,
}


class Animator:
    """Generates random clips. Some include a part of one of `walks`."""

    def __init__(self, walks: Sequence[LabeledClip], rng: np.random.Generator) -> None:
        self._walks, self._rng = walks, rng
        self._banks = {
            name: sample_postures(posture, _BANK_SIZE, rng) for name, posture in POSTURES.items()
        }
        self._arms = sample_arms(FREE_ARMS, _BANK_SIZE, rng)

    def generate_clip(self) -> LabeledClip:
        rng = self._rng
        state, postures, _ = _STARTS[rng.choice(len(_STARTS), p=[row[2] for row in _STARTS])]
        if state == "stand" and self._walks and rng.random() < 0.4:
            parts = [self._sample_walk()]
        else:
            bones = self._sample_posture(postures)[1]
            root = np.array([0, 0.48 if state == "bed" else _get_pelvis_height(bones), 0], "f4")
            parts = [self._hold_pose(bones, root, state)]
        while sum(len(part.root) for part in parts) < _MIN_FRAME_COUNT:
            is_upright = state == "stand" and parts[-1].labels[-1] != LABEL_INDICES["walking"]
            if is_upright and self._walks and rng.random() < 0.3:
                parts.append(self._append_walk(parts[-1]))
            transitions = _STATES[state][1]
            weights = np.array([each.weight for each in transitions])
            transition = transitions[rng.choice(len(weights), p=weights / weights.sum())]
            parts.append(last := self._run_transition(parts[-1], state, transition))
            state = transition.state
            parts.append(self._hold_pose(last.bones[-1], last.root[-1], state))
        clip = LabeledClip(*map(np.concatenate, zip(*parts, strict=True)))
        if rng.random() < 0.6:
            self._animate_arms(clip)
        return clip

    def _sample_posture(self, alternatives: str) -> tuple[str, np.ndarray]:
        names = alternatives.split("|")
        name = names[self._rng.integers(len(names))]
        return name, self._banks[name][self._rng.integers(_BANK_SIZE)]

    def _sample_walk(self) -> LabeledClip:
        """Return a walk that ends above the origin, facing +x."""
        walk = self._walks[int(self._rng.integers(len(self._walks)))]
        end = self._rng.integers(min(len(walk.root), 30), len(walk.root) + 1)
        bones, root, labels = (part[max(end - 90, 0) : end] for part in walk)
        rotation = create_yaw_matrix(-np.arctan2(*bones[-1, HIP_AXIS, ::2]))
        # Steps in a room are shorter than those in a laboratory, and paths are curved.
        stride = np.float32(self._rng.uniform(0.45, 1.05))
        bones = bones @ rotation
        bones[:, 5:] = normalize_vectors(stride * bones[:, 5:] + (1 - stride) * _VERTICAL_LIMB)
        steps = np.diff(root, axis=0, append=root[-1:]) @ rotation * stride
        turns = self._rng.normal(0, 0.6) * np.arange(1 - len(root), 1) / CLIP_RATE
        rotations = np.array([create_yaw_matrix(turn) for turn in turns])
        path = (steps[:, None] @ rotations)[:, 0].cumsum(0)
        offset = np.array([0, _get_pelvis_height(bones[-1]), 0], "f4")
        return LabeledClip(bones @ rotations, path - path[-1] + offset, labels)

    def _append_walk(self, previous: LabeledClip) -> LabeledClip:
        """Return a walk that blends in from the last pose of `previous`."""
        bones, root, labels = self._sample_walk()
        headings = (np.arctan2(*each[HIP_AXIS, ::2]) for each in (previous.bones[-1], bones[0]))
        rotation = create_yaw_matrix(np.subtract(*headings) + self._rng.normal(0, 0.6))
        blend = np.minimum(np.arange(1, len(root) + 1, dtype="f4") / (0.6 * CLIP_RATE), 1)[:, None]
        bones = previous.bones[-1] + blend[..., None] * (bones @ rotation - previous.bones[-1])
        steps = blend * np.diff(root, axis=0, prepend=root[:1]) @ rotation
        labels = np.where(blend[:, 0] < 0.3, previous.labels[-1], labels)
        return LabeledClip(normalize_vectors(bones), previous.root[-1] + steps.cumsum(0), labels)

    def _hold_pose(self, bones: np.ndarray, root: np.ndarray, state: str) -> LabeledClip:
        seconds = self._rng.uniform(0.05, 1) * _MAX_HOLD_SECONDS.get(state, 5.0)
        count = round(seconds * CLIP_RATE) + 1
        labels = np.full(count, LABEL_INDICES[_STATES[state][0]])
        return LabeledClip(bones[None].repeat(count, 0), root[None].repeat(count, 0), labels)

    def _run_transition(
        self, previous: LabeledClip, state: str, transition: Transition
    ) -> LabeledClip:
        rng, keys, roots = self._rng, [previous.bones[-1]], [previous.root[-1]]
        heading = np.arctan2(*keys[0][HIP_AXIS, ::2]) if keys[0][TRUNK, 1] > 0.5 else rng.normal()
        heading += rng.normal(0, 0.9 if transition.labels == "sitting_down" else 0.3)
        is_elevated = state in ("chair", "bed") and transition.state in ("chair", "bed")
        for alternatives in transition.postures.split():
            name, bones = self._sample_posture(alternatives)
            is_lying = name in _LYING.split("|")
            yaw = heading + is_lying * rng.normal(0, 0.9 if is_elevated else 0.5)
            if is_lying and keys[-1][TRUNK, 1] < 0.35:  # the head keeps its direction
                yaw = np.arctan2(*keys[-1][TRUNK, ::2]) - np.arctan2(*bones[TRUNK, ::2])
            bones = bones @ create_yaw_matrix(yaw)
            if is_lying:
                distance = 0.15 if is_elevated or state == "ground" else 0.6
                root = roots[-1] + bones[TRUNK] * distance * rng.random()
                root[1] = rng.uniform(0.45, 0.6) if transition.state == "bed" else 0
                root[1] += _LYING_PELVIS_HEIGHT
            else:  # the feet stay roughly where they are
                feet = compute_joints(np.stack([keys[-1], bones]))[:, ANKLES].mean(1)
                root = roots[-1] + (feet[0] - feet[1]) * (
                    1 if "stand" in (state, transition.state) else 0.4
                )
                root[1] = _get_pelvis_height(bones) + POSTURES[name].clearance
            keys.append(bones)
            roots.append(roots[0] + rng.normal(0, 0.03, 3) if is_elevated else root)

        count = round(rng.uniform(*transition.seconds) * CLIP_RATE)
        fractions = np.arange(1, count + 1) / count
        # Each bone, and the root, has its own timing.
        warped = fractions[:, None] ** np.exp(rng.normal(rng.normal(0, 0.15), 0.12, len(bones) + 1))
        progress = (warped + 2 * warped**2 * (3 - 2 * warped)) / 3 * (len(keys) - 1)
        weights = np.maximum(1 - np.abs(progress[..., None] - np.arange(len(keys))), 0)
        values = np.einsum("tbk,kbc->tbc", weights, np.hstack([keys, np.array(roots)[:, None]]))
        labels = np.array([LABEL_INDICES[label] for label in transition.labels.split()])
        labels = labels[np.arange(count) * len(labels) // count]
        if transition.labels == "falling":  # it eases in, so nothing moves yet
            labels[: round(0.2 * count)] = previous.labels[-1]
        bones = normalize_vectors(values[:, :-1])
        return LabeledClip(bones.astype("f4"), values[:, -1].astype("f4"), labels)

    def _animate_arms(self, clip: LabeledClip) -> None:
        """In place: move the arms independently of the body while the trunk is upright."""
        rng, count = self._rng, len(clip.root)
        knots = np.cumsum(rng.uniform((4, 2), (24, 50), (count // 6, 2)).ravel()) - 10
        position = np.interp(np.arange(count), knots, np.arange(len(knots)) // 2)
        keys = self._arms[rng.integers(_BANK_SIZE, size=len(knots))]
        indices, fractions = position.astype(int), (position % 1)[:, None, None]
        arms = keys[indices] * (1 - fractions) + keys[indices + 1] * fractions
        is_free = np.isin(
            clip.labels, [LABEL_INDICES[name] for name in ("standing", "sitting", "walking")]
        )
        is_free &= clip.bones[:, TRUNK, 1] > 0.85
        if rng.random() < 0.4:
            is_waving = self._add_oscillation(arms)
            clip.labels[is_waving & is_free] = LABEL_INDICES["waving"]
        frames = build_frames(clip.bones[:, TRUNK], clip.bones[:, SHOULDER_AXIS])
        blend = np.convolve(is_free, np.ones(7) / 7, "same")[:, None, None]
        clip.bones[:, ARM_ROWS] = normalize_vectors(
            blend * (arms @ frames.mT) + (1 - blend) * clip.bones[:, ARM_ROWS]
        )

    def _add_oscillation(self, arms: np.ndarray) -> np.ndarray:
        """In place: a wave, an arm exercise or hand work. Returns the frames of a wave."""
        rng, times = self._rng, np.arange(len(arms)) / CLIP_RATE
        start, kind = (
            rng.uniform(-1, 6),
            rng.choice(("wave", "exercise", "work"), p=(0.45, 0.2, 0.35)),
        )
        envelope = (np.minimum(times - start, start + rng.uniform(2, 8) - times) / 0.5).clip(0, 1)
        frequency = rng.uniform(0.2, 0.55) if kind == "exercise" else rng.uniform(0.9, 2.8)
        phase = np.sin(2 * np.pi * frequency * times)[:, None]
        # Flexion, bend, abduction, azimuth and twist.
        if kind == "exercise":
            raised = np.array([(85, 0, 0, 0, 0), (0, 0, 85, 0, 0), (0, 60, 0, 0, 0)])[
                rng.integers(3)
            ]
            amplitude = raised * rng.uniform(0.5, 1)
            mean = amplitude + 10
        elif kind == "work" and rng.random() < 0.5:  # at the head
            mean = rng.uniform((40, 125, 0, 0, -45), (130, 150, 15, 60, -5))
            amplitude = rng.uniform(0, (25, 12, 5, 8, 8))
        elif kind == "work":
            mean = rng.uniform((0, 50, 0, 0, -50), (35, 100, 20, 20, 0))
            amplitude = rng.uniform(0, (15, 20, 5, 10, 30))
        elif rng.random() < 0.6:  # the forearm swings about the elbow
            mean = rng.uniform((35, 85, 0, 15, -5), (95, 125, 15, 70, 25))
            amplitude = rng.uniform((0, 0, 0, 0, 18), (5, 12, 5, 8, 42))
        else:  # the whole arm swings in the frontal plane
            mean = rng.uniform((0, 15, 95, 0, 70), (25, 75, 150, 10, 95))
            amplitude = rng.uniform((0, 12, 8, 0, 0), (5, 35, 30, 5, 5))
        right = compute_limb_bones(mean + amplitude * phase)
        both = np.hstack([right * (1, 1, -1), right])
        rows = slice(0 if rng.random() < (0.8 if kind == "exercise" else 0.25) else 2, 4)
        arms[:, rows] += envelope[:, None, None] * (both - arms)[:, rows]
        return (envelope > 0.6) & (kind == "wave")


def _get_pelvis_height(bones: np.ndarray) -> float:
    """Return the height of the pelvis when the lowest joint of the legs is on the floor."""
    return 0.07 - float(compute_joints(bones)[:6, 1].min())
