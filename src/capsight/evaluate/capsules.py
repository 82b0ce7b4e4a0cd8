"""The class capsules of an action network, independent of its masks."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch

from capsight.data.samples import ActionData, ActionSample, Split
from capsight.media.frame import Frame
from capsight.media.warp import warp_image
from capsight.models.videocapsulenet.network import Encoding
from capsight.predict import ActionPredictor
from capsight.predict.action.clips import sample_by_time, split_into_clips
from capsight.runtime.device import to_network_input
from capsight.weights.card import ActionPreprocessing


def iterate_clips(
    frames: Iterable[Frame], preprocessing: ActionPreprocessing
) -> Iterator[list[Frame]]:
    """Split a video into consecutive clips at the network's frame interval."""
    sampled = sample_by_time(frames, preprocessing.interval, preprocessing.frames)
    return split_into_clips(sampled, preprocessing.frames)


@torch.inference_mode()
def encode_clip(predictor: ActionPredictor, clip: list[Frame]) -> Encoding:
    crop = predictor.card.preprocessing.get_crop(clip[0].size)
    pixels = np.stack([np.asarray(warp_image(frame.image, crop)) for frame in clip])
    return predictor.network.encode(to_network_input(pixels[None], predictor.device))


def compute_capsule_accuracy(predictor: ActionPredictor, data: ActionData, split: Split) -> float:
    """Return the fraction of videos with an action whose most active class capsule is correct.

    Unlike `accuracy` it needs no tube, so it also evaluates a network trained without masks.
    """
    class_indices = [predictor.card.classes.index(name) for name in data.classes]

    def predict_label(sample: ActionSample) -> str:
        clips = iterate_clips(sample.frames(), predictor.card.preprocessing)
        activations = torch.cat([encode_clip(predictor, clip).classes.activation for clip in clips])
        return data.classes[int(activations.sum(0)[class_indices].argmax())]

    samples = (sample for sample in data.splits[split] if sample.label)
    return float(np.mean([predict_label(sample) == sample.label for sample in samples]))
