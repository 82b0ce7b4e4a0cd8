"""Action samples of the four generated motions."""

from functools import partial

import numpy as np
from PIL import Image

from capsight.data.samples import ActionData, ActionSample, Samples, Split, Track, create_sample_rng
from capsight.media.sources import read_frames
from capsight.structures.crop import Size
from capsight.structures.tubes import Mask
from capsight.synthetic.motion import MOTIONS, RATE, MotionClip

_LENGTHS: dict[Split, int] = {"train": 10_000_000, "validation": 400, "test": 2000}


def create_motion_data() -> ActionData:
    splits = {
        split: Samples(length, partial(_render_sample, split)) for split, length in _LENGTHS.items()
    }
    return ActionData("synthetic:motion", "generated moving shapes", MOTIONS, splits, True)


def _render_sample(split: Split, index: int) -> ActionSample:
    clip = MotionClip.random(create_sample_rng(split, index), MOTIONS[index % len(MOTIONS)])
    frames, masks = clip.render()
    indices = np.flatnonzero(masks.any((1, 2)))
    boxes = np.array([Mask.encode(masks[row]).get_box() for row in indices]) / (
        masks.shape[:0:-1] * 2
    )
    track = Track(clip.motion, indices, boxes, partial(_resize_mask, masks))
    return ActionSample(f"{split} {index}", (track,), partial(read_frames, frames, RATE))


def _resize_mask(masks: np.ndarray, index: int, size: Size) -> np.ndarray:
    return np.asarray(Image.fromarray(masks[index]).resize(size))
