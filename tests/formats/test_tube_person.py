import numpy as np
import pytest
from PIL import Image

from capsight.formats.action_csv import read_action_csv
from capsight.formats.boxes import read_boxes
from capsight.media.frame import Frame
from capsight.results import ActionResult, read_result
from capsight.structures.results import SourceInfo
from capsight.structures.tubes import Mask, Tube, TubeFrame


@pytest.mark.parametrize(("person", "expected_ids"), [(4, [4, 4, 4]), (None, [1, 2, 3])])
def test_person_round_trips_and_identifies_boxes(tmp_path, person, expected_ids):
    mask = Mask.encode(np.ones((8, 8), bool))
    tubes = tuple(
        Tube(
            "walk", 1, index, index + 1, (TubeFrame(index, index, (0, 0, 8, 8), mask),), {}, person
        )
        for index in range(3)
    )
    result = ActionResult(
        model="action", source=SourceInfo(path="a.mp4", width=8, height=8), tubes=tubes
    )
    for suffix in "json", "csv", "parquet":
        result.save(tmp_path / f"a.{suffix}")
    assert read_result(tmp_path / "a.json").tubes == tubes
    assert [row.person for row in read_action_csv(tmp_path / "a.csv")] == [person] * 3
    find_boxes = read_boxes(tmp_path / "a.json").create_finder(None)
    frames = [Frame.from_image(Image.new("RGB", (8, 8)), index, index, 1) for index in range(3)]
    assert [key for frame in frames for key in find_boxes(frame)] == expected_ids
