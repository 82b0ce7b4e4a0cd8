"""The mask that each class capsule decodes to for one clip: VideoCapsuleNet's Figure 4."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from matplotlib.figure import Figure
from PIL.Image import Image

from capsight.evaluate.capsules import encode_clip, iterate_clips
from capsight.media.frame import Frame
from capsight.predict import ActionPredictor

_MAX_COLUMNS = 6
_MASK_RGBA = 0.1, 0.6, 1.0, 0.4


class ClassMasks(NamedTuple):
    image: Image  # the clip's middle frame
    activations: np.ndarray  # [K]
    masks: np.ndarray  # [K, F, H, W] of bool

    def compute_ious(self) -> np.ndarray:
        """Return the IoU [K] with the most active class's mask; 1 if both are empty."""
        top_mask = self.masks[self.activations.argmax()]
        intersection = (self.masks & top_mask).sum((1, 2, 3))
        union = (self.masks | top_mask).sum((1, 2, 3))
        return np.where(union, intersection / union.clip(1), 1.0)


@torch.inference_mode()
def compute_class_masks(predictor: ActionPredictor, frames: Iterable[Frame]) -> ClassMasks:
    """Decode every class for the clip with the highest class activation."""
    clips = iterate_clips(frames, predictor.card.preprocessing)
    encoded_clips = ((clip, encode_clip(predictor, clip)) for clip in clips)
    clip, encoding = max(encoded_clips, key=lambda pair: float(pair[1].classes.activation.max()))
    activations = encoding.classes.activation[0].numpy(force=True)
    masks = [
        predictor.network.decode(encoding, index).mask_logits > 0
        for index in range(len(activations))
    ]
    return ClassMasks(clip[len(clip) // 2].image, activations, torch.cat(masks).numpy(force=True))


def draw_masks(class_masks: ClassMasks, classes: tuple[str, ...]) -> Figure:
    """Draw one tile for each class, by descending activation."""
    image, activations, masks = class_masks
    column_count, (width, height) = min(_MAX_COLUMNS, len(classes)), image.size
    row_count, ious = math.ceil(len(classes) / column_count), class_masks.compute_ious()
    extent, tile_height = (0, width, 0, height), 2 * min(height / width, 2) + 0.5
    figure = Figure((2 * column_count, row_count * tile_height), layout="constrained")
    for rank, index in enumerate(np.argsort(-activations), start=1):
        axes = figure.add_subplot(row_count, column_count, rank, xticks=[], yticks=[])
        mask = masks[index, masks.shape[1] // 2]
        axes.imshow(image, extent=extent)
        axes.imshow(mask[..., None] * _MASK_RGBA, extent=extent)
        if 0 < mask.sum() < mask.size:  # the contour shows the mask on an actor of the same color
            axes.contour(mask, [0.5], colors="white", linewidths=1, origin="upper", extent=extent)
        caption = f"activation {activations[index]:.2f}, IoU {ious[index]:.2f}"
        axes.set_title(f"{classes[index]}\n{caption}", fontsize=9, parse_math=False)
    return figure
