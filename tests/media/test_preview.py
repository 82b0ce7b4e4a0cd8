from pathlib import Path

import numpy as np
import pytest

from capsight.media.sources import read_frames

CASES = Path(__file__).parents[1] / "fixtures" / "cases"


@pytest.mark.parametrize("name", ["colour_bars.mp4", "ycgco.mp4", "figure.mp4"])
def test_preview_matches_the_image_without_converting_it(name):
    frame = next(read_frames(CASES / name))
    preview = np.asarray(frame.get_preview((64, 48)), int)
    assert "image" not in vars(frame)
    assert np.median(np.abs(preview - np.asarray(frame.image.resize((64, 48))))) <= 3
