"""Calibration of an action model's transformer for int8."""

from collections.abc import Sequence

import numpy as np
import torch

from capsight.data.samples import ActionData, ActionSample
from capsight.data.subsets import limit_split
from capsight.media.warp import warp_image
from capsight.models.videocapsulenet.encoders import VitEncoder
from capsight.models.videocapsulenet.network import VideoCapsuleNet
from capsight.predict.action.clips import sample_by_time, split_into_clips
from capsight.runtime.device import to_network_input
from capsight.runtime.int8_vit import measure_int8_ranges
from capsight.weights.card import ActionCard
from capsight.weights.stored_array import StoredArray

_VIDEOS_PER_DATASET = 8
_FRAMES_PER_VIDEO = 4


def calibrate_int8(
    network: VideoCapsuleNet, card: ActionCard, datasets: Sequence[ActionData]
) -> dict[str, StoredArray] | None:
    """Return the `int8_ranges` on training videos, or None for an encoder without a transformer."""
    if not isinstance(network.encoder, VitEncoder):
        return None
    clips = (
        to_network_input(read_first_clip(sample, card)[:, :_FRAMES_PER_VIDEO], torch.device("cpu"))
        for dataset in datasets
        for sample in limit_split(dataset, "train", _VIDEOS_PER_DATASET).splits["train"]
    )
    return measure_int8_ranges(network.encoder, clips)


def read_first_clip(sample: ActionSample, card: ActionCard) -> np.ndarray:
    """Return the network input [1, F, H, W, 3] at the start of `sample`."""
    preprocessing = card.preprocessing
    samples = sample_by_time(sample.frames(), preprocessing.interval, preprocessing.frames)
    frames = next(split_into_clips(samples, preprocessing.frames))
    crop = preprocessing.get_crop(frames[0].size)
    return np.stack([np.asarray(warp_image(frame.image, crop)) for frame in frames])[None]
