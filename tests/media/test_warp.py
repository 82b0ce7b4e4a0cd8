import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from capsight.media.warp import warp_image
from capsight.structures.crop import Crop, compute_joint_box

crops = st.builds(
    Crop,
    center=st.tuples(st.floats(190, 210), st.floats(140, 160)),
    extent=st.floats(90, 600).flatmap(
        lambda side: st.tuples(st.just(side), st.floats(side, 1.3 * side))
    ),
    size=st.sampled_from([(128, 128), (96, 128)]),
    angle=st.floats(-3.2, 3.2),
    mirror=st.booleans(),
)


@given(crops, st.tuples(st.floats(-1e3, 1e3), st.floats(-1e3, 1e3)))
def test_to_source_inverts_to_crop(crop, point):
    assert crop.to_source(crop.to_crop(np.array(point))) == pytest.approx(point, abs=1e-6)


@given(crops | st.just(Crop.whole((400, 300), (96, 64))))
def test_warp_agrees_with_crop_geometry(crop):
    image = Image.new("L", (400, 300))
    image.paste(255, (195, 135, 215, 155))
    warped = np.asarray(warp_image(image, crop), float)
    rows, columns = np.indices(warped.shape) + 0.5
    centroid = np.array([(warped * columns).sum(), (warped * rows).sum()]) / warped.sum()
    assert centroid == pytest.approx(crop.to_crop(np.array([205, 145])) * crop.size, abs=0.15)


def test_downscaling_does_not_alias():
    stripes = Image.fromarray(np.tile(np.array([0, 255], np.uint8), (800, 400)))
    warped = np.asarray(warp_image(stripes, Crop((400, 400), (448, 448), (64, 64))))
    assert np.abs(warped - 127.5).max() < 12


def test_crop_outside_the_image_is_black():
    assert not np.any(warp_image(Image.new("L", (50, 50), 255), Crop((500, 0), (90, 90), (8, 8))))


coordinates = st.floats(-500, 1500)


@given(
    st.tuples(coordinates, coordinates),
    st.tuples(st.floats(1, 900), st.floats(1, 900)),
    st.floats(1, 2),
)
def test_square_crop_is_centered_on_its_box(corner, extent, margin):
    corners = np.array([corner, np.add(corner, extent)])
    normalized = Crop.square_around(tuple(corners.ravel()), 64, margin).to_crop(corners)
    assert normalized.mean(0) == pytest.approx([0.5, 0.5])
    assert np.ptp(normalized, axis=0).max() == pytest.approx(1 / margin)


@given(
    st.lists(st.tuples(coordinates, coordinates), min_size=1),
    st.tuples(*[st.integers(1, 1000)] * 2),
)
def test_joint_box_is_inside_the_image(joints, size):
    x1, y1, x2, y2 = compute_joint_box(np.array(joints), size)
    assert 0 <= x1 < x2 <= size[0]
    assert 0 <= y1 < y2 <= size[1]
