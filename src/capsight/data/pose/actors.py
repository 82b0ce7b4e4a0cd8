"""The actors of an action set as pose samples without joints, for a teacher to label."""

from functools import partial

import numpy as np

from capsight.data.samples import ActionData, ActionSample, PoseData, PoseSample, Samples
from capsight.structures.skeleton import Skeleton

_SAMPLES_PER_VIDEO = 12


def extract_actors(data: ActionData, skeleton: Skeleton) -> PoseData:
    """Return crops of the actors in the training videos, with all joints of `skeleton` NaN."""
    videos = data.splits["train"]
    video_indices = [index for index, video in enumerate(videos) if video.tracks]
    load = partial(_load_actor, videos, video_indices, len(skeleton.joints))
    samples = Samples(_SAMPLES_PER_VIDEO * len(video_indices), load)
    return PoseData(data.name, data.credit, skeleton, {"train": samples})


def _load_actor(
    videos: Samples[ActionSample], video_indices: list[int], joint_count: int, index: int
) -> PoseSample:
    position, slot = divmod(index, _SAMPLES_PER_VIDEO)
    video = videos[video_indices[position]]
    track = video.tracks[slot % len(video.tracks)]
    row = int((slot + 0.5) / _SAMPLES_PER_VIDEO * len(track.indices))
    frame = video.read_frame(track.indices[row])
    box = tuple(track.boxes[row] * (frame.size * 2))
    return PoseSample(frame.image, np.full((joint_count, 2), np.nan), box=box)
