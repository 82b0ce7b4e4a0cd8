"""A grid of each joint's heatmap over the frame."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageOps

from capsight.draw.canvas import TEXT_COLOR, Color, draw_label, tile_images
from capsight.media.warp import warp_image
from capsight.structures.crop import Crop, Size
from capsight.structures.poses import Person
from capsight.structures.skeleton import Skeleton

_TILE_LONG_SIDE = 288
_HEATMAP_COLOR: Color = (255, 200, 40)


def draw_heatmaps(image: Image.Image, people: Sequence[Person], skeleton: Skeleton) -> Image.Image:
    """One darkened copy of `image` per joint, with that joint's heatmap of every person."""
    scale = _TILE_LONG_SIDE / max(image.size)
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    darkened = ImageOps.grayscale(image.resize(size, reducing_gap=2)).point(lambda gray: gray // 2)
    column_count = math.ceil(math.sqrt(len(skeleton.joints) * 1.6 * size[1] / size[0]))
    tiles = [darkened.convert("RGB") for _ in skeleton.joints]
    for joint, tile in enumerate(tiles):
        for person in people:
            tile.paste(_HEATMAP_COLOR, mask=_warp_heatmap(person, joint, image.size, size))
        draw_label(tile, skeleton.joints[joint], (0, 0), TEXT_COLOR)
    return tile_images(tiles, size, column_count)


def _warp_heatmap(person: Person, joint: int, frame_size: Size, tile_size: Size) -> Image.Image:
    """An opacity mask of `tile_size` that covers the whole frame."""
    assert person.heatmaps is not None
    heatmap = person.heatmaps.maps[joint].clip(0)
    top_left, bottom_right = np.reshape(person.heatmaps.box, (2, 2))
    # The peak's opacity rises from 25% to 100% with the joint's score.
    gain = 255 * (0.25 + 0.75 * person.joint_scores[joint]) / max(heatmap.max(), 1e-9)
    cells_per_pixel = heatmap.shape[::-1] / (bottom_right - top_left)
    center = (np.divide(frame_size, 2) - top_left) * cells_per_pixel
    crop = Crop(tuple(center), tuple(frame_size * cells_per_pixel), tile_size)
    return warp_image(Image.fromarray((heatmap * gain).astype(np.uint8)), crop)
