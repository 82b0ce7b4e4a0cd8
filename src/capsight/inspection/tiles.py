"""Contact sheet tiles: one sample with its ground truth drawn on it."""

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from capsight.data.samples import ActionSample, PoseSample, Samples
from capsight.draw.canvas import (
    BACKGROUND_COLOR,
    BLUE,
    TEXT_COLOR,
    Color,
    Stroke,
    draw_label,
    draw_strokes,
    get_joint_colors,
)
from capsight.media.warp import warp_image
from capsight.structures.crop import Crop
from capsight.structures.skeleton import Skeleton

TILE_SIZE = 320, 280
_RED: Color = (255, 40, 60)


def draw_action_tile(sample: ActionSample, label: str, split: str) -> Image.Image:
    """Draw the middle frame of the first track of `label`, with all boxes and masks in it."""
    track_indices = [t.indices for t in sample.tracks if t.label == label and len(t.indices)]
    index = int(track_indices[0][len(track_indices[0]) // 2]) if track_indices else 0
    image = ImageOps.contain(sample.read_frame(index).image, TILE_SIZE)
    for track in sample.tracks:
        if (box := track.get_box(index)) is not None:
            if (mask := track.get_mask(index, image.size)) is not None:
                image.paste(BLUE, mask=Image.fromarray(mask.astype(np.uint8) * 110))
            x1, y1, x2, y2 = (box * (image.size * 2)).tolist()
            _draw_box(image, np.array([[x1, y1], [x2, y2]]), BLUE)
            draw_label(image, track.label, (x1, y1), BLUE)
    name = sample.name.rpartition("/")[2]
    draw_label(image, f"{split}: frame {index} of {name}", (0, image.height), TEXT_COLOR)
    return image


def draw_pose_tile(
    samples: Samples[PoseSample], index: int, skeleton: Skeleton, split: str
) -> Image.Image:
    """Draw left joints blue, right joints orange, and occluded joints red."""
    sample = samples[index]
    x1, y1, x2, y2 = sample.box or (0, 0, *sample.image.size)
    scale = max((x2 - x1) / TILE_SIZE[0], (y2 - y1) / TILE_SIZE[1]) * (1.3 if sample.box else 1)
    crop = Crop(
        ((x1 + x2) / 2, (y1 + y2) / 2), (scale * TILE_SIZE[0], scale * TILE_SIZE[1]), TILE_SIZE
    )
    image, joints = warp_image(sample.image, crop), crop.to_crop(sample.joints_2d) * TILE_SIZE
    if sample.box:
        _draw_box(image, crop.to_crop(np.reshape(sample.box, (2, 2))) * TILE_SIZE, BACKGROUND_COLOR)
    colors = get_joint_colors(skeleton)
    strokes = [Stroke(joints[[a, b]], 2.5, colors[b]) for a, b in skeleton.edges]
    for joint in range(len(joints)):
        is_occluded = sample.hidden is not None and sample.hidden[joint]
        strokes.append(Stroke(joints[[joint] * 2], 6, _RED if is_occluded else colors[joint]))
    draw_strokes(image, (stroke for stroke in strokes if np.isfinite(stroke.ends).all()))
    draw_label(
        image, f"{split} {index} {sample.activity or ''}".strip(), (0, image.height), TEXT_COLOR
    )
    return image


def _draw_box(image: Image.Image, corners: np.ndarray, color: Color) -> None:
    bounds = np.nan_to_num(np.sort(corners, 0)).ravel().tolist()
    ImageDraw.Draw(image).rectangle(bounds, outline=color, width=2)
