import dataclasses
import math

import numpy as np
import pytest
from PIL import Image

from capsight.draw.canvas import (
    BACKGROUND_COLOR,
    BLUE,
    ORANGE,
    TEXT_COLOR,
    Stroke,
    draw_label,
    draw_strokes,
    tile_images,
)
from capsight.draw.heatmaps import draw_heatmaps
from capsight.draw.poses import draw_poses
from capsight.draw.tubes import assign_label_colors, draw_timeline, draw_tubes
from capsight.structures.poses import Heatmaps, Person
from capsight.structures.skeleton import Skeleton
from tests.results.examples import create_tube

ARMS = Skeleton(("neck", "left_wrist", "right_wrist"), ((0, 1), (0, 2)), ((1, 2),))
BLACK = 0, 0, 0
PERSON = Person(
    id=1,
    score=1.0,
    box=(100, 100, 700, 300),
    joints_2d=np.array([[400.0, 200], [700, 200], [100, 200]]),
    joint_scores=np.ones(3),
    joints_3d=np.array([[0.0, 0, 0], [600, 0, 0], [-600, 0, 0]]),
)


def find_color(image, color):
    """The (x, y) of each pixel of that color."""
    return np.argwhere((np.asarray(image) == color).all(-1))[:, ::-1]


@pytest.mark.parametrize("width", [3, 10])
def test_stroke_has_expected_area_and_centroid(width):
    image = Image.new("RGB", (100, 100))
    draw_strokes(image, [Stroke(np.array([[20, 30], [80, 70]]), width, (255, 255, 255))])
    coverage = np.asarray(image)[..., 0] / 255
    area = math.hypot(60, 40) * width + math.pi * width**2 / 4
    # Pillow rounds a line's corners to the grid, which changes its width by up to 0.6 px.
    assert coverage.sum() == pytest.approx(area, abs=0.6 * math.hypot(60, 40))
    centroid = (np.indices(coverage.shape) * coverage).sum((1, 2)) / coverage.sum() + 0.5
    assert centroid == pytest.approx([50, 50], abs=0.5)
    assert ((coverage > 0) & (coverage < 1)).sum() > 60  # antialiased edges


@pytest.mark.parametrize("downscale", [1, 2])
def test_limbs_have_side_colors_at_their_positions(downscale):
    source = Image.new("RGB", (800, 400))
    image = draw_poses(source, [PERSON], ARMS, has_3d=False, downscale=downscale)
    assert (image.size, source.getbbox()) == ((800 // downscale, 400 // downscale), None)
    for color, center in (BLUE, (550, 200)), (ORANGE, (250, 200)):
        assert find_color(image, color).mean(0) * downscale == pytest.approx(center, abs=2)
    assert image.getpixel((700 // downscale, 200 // downscale)) == BACKGROUND_COLOR


def test_low_score_limb_is_thin_or_omitted():
    def measure_left_limb(score):
        person = dataclasses.replace(PERSON, joint_scores=np.array([1, score, 1]))
        image = draw_poses(Image.new("RGB", (800, 400)), [person], ARMS, has_3d=False)
        return np.asarray(image)[:, 550, 2].sum() / 255

    assert [*map(measure_left_limb, (0.9, 0.3, 0.01))] == pytest.approx([8.6, 2.9, 0], abs=0.6)


def test_panel_shows_3d_joints_beside_the_frame():
    image = draw_poses(Image.new("RGB", (800, 400)), [PERSON], ARMS)
    assert (image.size, image.getpixel((1099, 0))) == ((1100, 400), TEXT_COLOR)
    panel = image.crop((800, 0, 1100, 400))
    # Half a limb is 300 mm, at 0.16 px/mm, after rotations of 40° and 15°.
    offset = 48 * np.array([0.766, 0.166])
    assert find_color(panel, BLUE).mean(0) == pytest.approx(np.add((150, 188), offset), abs=2)
    assert find_color(panel, ORANGE).mean(0) == pytest.approx(
        np.subtract((150, 188), offset), abs=2
    )


def test_heatmap_peak_is_at_its_frame_position():
    maps = np.zeros((3, 10, 10))
    maps[1, 2, 7] = 1  # the cell centered on (450, 150)
    person = dataclasses.replace(PERSON, heatmaps=Heatmaps(maps, (300, 100, 500, 300)))
    red = np.asarray(draw_heatmaps(Image.new("RGB", (576, 400)), [person], ARMS))[..., 0]
    assert red.shape == (400, 576)  # 2 by 2 tiles at half scale
    below_labels = red[30:200]
    y, x = np.unravel_index(below_labels.argmax(), below_labels.shape)
    assert (x - 288, y + 30) == pytest.approx((225, 75), abs=1.5)
    assert not below_labels[:, :288].any()


@pytest.mark.parametrize("downscale", [1, 2])
def test_tube_tints_its_mask_and_outlines_its_box(downscale):
    tube = create_tube("wave", [10])
    pairs, colors = [(tube, tube.frames[0])], assign_label_colors([tube])
    image = draw_tubes(Image.new("RGB", (64, 48)), pairs, colors, downscale)
    row = [image.getpixel((x // downscale, 34 // downscale)) for x in (8, 10, 20, 29, 30)]
    assert row == [BLACK, BLUE, (24, 71, 100), BLUE, BLACK]


def test_timeline_bars_span_their_times_and_do_not_overlap():
    tubes = [create_tube("wave", range(10)), create_tube("jump", range(2, 6))]
    tubes.append(create_tube("jump", range(4, 8)))
    image, colors = draw_timeline(tubes, 1.0), assign_label_colors(tubes)
    full, jumps = (find_color(image, colors[label]) for label in ("wave", "jump"))
    fractions = (jumps[:, 0] - full[:, 0].min()) / np.ptp(full[:, 0])
    is_second_row = jumps[:, 1] < 72
    for selected, span in (is_second_row, (0.2, 0.6)), (~is_second_row, (0.4, 0.8)):
        assert (fractions[selected].min(), fractions[selected].max()) == pytest.approx(
            span, abs=0.01
        )


def test_label_stays_inside_the_image():
    inside, outside = Image.new("RGB", (200, 100)), Image.new("RGB", (200, 100))
    draw_label(inside, "été", (50, 50), BLUE)
    draw_label(outside, "été", (199, 0), BLUE)
    sizes = [np.ptp(find_color(image, BLUE), axis=0) for image in (inside, outside)]
    assert sizes[1] == pytest.approx(sizes[0], abs=1)


def test_tiles_fill_rows_first():
    grid = tile_images([Image.new("RGB", (5, 5), c) for c in (BLUE, ORANGE, BLACK)], (10, 10), 2, 2)
    pixels = [grid.getpixel(point) for point in ((5, 5), (17, 5), (5, 17), (17, 17))]
    assert (grid.size, pixels) == ((22, 22), [BLUE, ORANGE, BLACK, TEXT_COLOR])


@pytest.mark.parametrize("size", [(1, 20_000), (20_000, 1)])
def test_extreme_aspect_ratio_gives_small_drawings(size):
    person = dataclasses.replace(PERSON, heatmaps=Heatmaps(np.ones((3, 4, 4)), (0, 0, *size)))
    for draw in draw_poses, draw_heatmaps:
        assert math.prod(draw(Image.new("RGB", size), [person], ARMS).size) < 7_000_000
