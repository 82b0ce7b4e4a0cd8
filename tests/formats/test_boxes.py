import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

from capsight.errors import CapsightError
from capsight.formats.boxes import read_boxes
from capsight.formats.source_info import scan_source
from capsight.media.frame import Frame
from capsight.media.overlay import open_overlay_writer
from capsight.media.sources import read_frames
from capsight.structures.results import SourceInfo
from tests.results.examples import create_pose_result


def create_frame(size=(100, 50), index=0):
    return Frame.from_image(Image.new("RGB", size), index, 0, 1)


def create_coco(**overrides):
    return {
        "images": [
            {"id": 7, "file_name": "shots\\Été.JPG", "width": 100, "height": 50},
            {"id": 8, "file_name": "empty.jpg"},
        ],
        "categories": [{"id": 1, "name": "person"}, {"id": 3, "name": "car"}],
        "annotations": [
            {"image_id": 7, "category_id": 3, "bbox": [0, 0, 9, 9]},
            {"image_id": 7, "category_id": 1, "bbox": [10, 5, 20, 40], "iscrowd": 0},
            {"image_id": 7, "category_id": 1, "bbox": [0, 0, 100, 50], "iscrowd": 1},
        ],
    } | overrides


@pytest.fixture
def load_boxes(tmp_path):
    def load(content, encoding="utf-8"):
        (tmp_path / "boxes.json").write_text(json.dumps(content, ensure_ascii=False), encoding)
        return read_boxes(tmp_path / "boxes.json")

    return load


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_coco_excludes_crowds_and_other_categories(load_boxes, encoding):
    boxes = load_boxes(create_coco(), encoding)
    assert boxes.create_finder(Path("été.jpg"))(create_frame()) == {1: (10, 5, 30, 45)}
    assert boxes.create_finder(Path("empty.jpg"))(create_frame()) == {}


def test_boxes_scale_to_resized_image_and_reject_rotated_image(load_boxes):
    find_boxes = load_boxes(create_coco()).create_finder(Path("été.jpg"))
    assert find_boxes(create_frame((200, 100))) == {1: (20, 10, 60, 90)}
    with pytest.raises(CapsightError, match="100x50, but this one is 50x100"):
        find_boxes(create_frame((50, 100)))


def test_images_with_same_name_are_matched_by_directory(load_boxes):
    boxes = load_boxes(
        create_coco(images=[{"id": 7, "file_name": "a/1.jpg"}, {"id": 8, "file_name": "b/1.jpg"}])
    )
    assert [
        len(boxes.create_finder(Path(name))(create_frame())) for name in ("a/1.jpg", "b/1.jpg")
    ] == [1, 0]
    with pytest.raises(CapsightError, match="several images"):
        boxes.create_finder(Path("c/1.jpg"))(create_frame())


def test_action_result_gives_actor_boxes(load_boxes):
    source = {"path": "clips/a.mp4", "width": 100, "height": 50}
    tubes = [{"frames": [{"index": 3, "box": [1, 2, 3, 4]}]}]
    boxes = load_boxes({"format": 1, "source": source, "tubes": tubes})
    find_boxes = boxes.create_finder(Path("a.mp4"))
    assert find_boxes(create_frame(index=2)) == {}
    assert find_boxes(create_frame(index=3)) == {1: (1, 2, 3, 4)}
    with pytest.raises(CapsightError, match="is the result of another input"):
        boxes.create_finder(Path("b.mp4"))


def write_clip(path, size=(96, 64), speed=4, frame_count=10):
    """A white bar that moves over a gradient. The first frame does not depend on `speed`."""
    path.parent.mkdir(exist_ok=True)
    with open_overlay_writer(path) as write_image:
        for index in range(frame_count):
            image = Image.linear_gradient("L").resize((96, 64)).convert("RGB")
            image.paste("white", (speed * index, 8, speed * index + 12, 40))
            write_image(image.resize(size), Frame.from_image(image, index, index / 25, 1 / 25))
    return path


@pytest.fixture(params=["current", "0.3.0"])
def check_source(request, tmp_path):
    """Applies the result of `a/clip.mp4` to each frame of a source."""
    source = scan_source(write_clip(tmp_path / "a/clip.mp4"))
    if request.param == "0.3.0":
        source = SourceInfo(source.path, *source.size, source.id)
    create_pose_result(times=range(10), source=source).save(tmp_path / "result.json")

    def check(source):
        path = source if isinstance(source, Path) else None
        find_boxes = read_boxes(tmp_path / "result.json").create_finder(path)
        assert [list(find_boxes(frame)) for frame in read_frames(source)] == [[1]] * 10

    return check


def test_result_accepts_copies_of_its_input(check_source, tmp_path):
    check_source(tmp_path / "a/clip.mp4")
    check_source(Path(shutil.copy(tmp_path / "a/clip.mp4", tmp_path / "renamed.mp4")))
    check_source(write_clip(tmp_path / "resized.mp4", size=(192, 128)))
    check_source([frame.image for frame in read_frames(tmp_path / "a/clip.mp4")])
    check_source((tmp_path / "a").rename(tmp_path / "moved") / "clip.mp4")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"speed": 5}, "content hashes differ"),
        ({"speed": 5, "size": (192, 128)}, r"frame \d differs"),
        ({"frame_count": 11, "size": (192, 128)}, "more than 10 frames"),
    ],
)
def test_result_rejects_another_video_of_the_same_name(check_source, tmp_path, options, message):
    with pytest.raises(CapsightError, match=message):
        check_source(write_clip(tmp_path / "b/clip.mp4", **options))


@pytest.mark.parametrize("check_source", ["current"], indirect=True)
def test_result_identifies_its_input_after_the_original_path_is_reused(check_source, tmp_path):
    check_source((tmp_path / "a/clip.mp4").rename(tmp_path / "renamed.mp4"))
    with pytest.raises(CapsightError, match="content hashes differ"):
        check_source(write_clip(tmp_path / "a/clip.mp4", speed=5))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([{"image_id": 1, "bbox": [0, 0, 1, 1]}], "names no image files"),
        (create_coco(annotations=[{"image_id": 7, "bbox": [1, 2, 3]}]), "annotations.0.bbox"),
        (create_coco(annotations=[{"image_id": 9, "bbox": [1, 2, 3, 4]}]), "image 9"),
        (
            create_coco(categories=[{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}]),
            "named person",
        ),
    ],
)
def test_invalid_file_raises_with_cause(load_boxes, content, message):
    with pytest.raises(CapsightError, match=message):
        load_boxes(content)
