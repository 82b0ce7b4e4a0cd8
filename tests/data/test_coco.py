import pickle
import unicodedata

import numpy as np
import pytest
from PIL import Image, ImageOps

from capsight.data.recognise import open_data
from capsight.errors import CapsightError
from capsight.structures.skeleton import Skeleton
from tests.data.write_custom import PAW_JOINTS, make_coco_keypoints, write_coco
from tests.data.write_published import count_samples


def test_custom_skeleton_is_scaled_to_image_size(tmp_path):
    data = pickle.loads(pickle.dumps(open_data(write_coco(tmp_path))))
    assert data.skeleton == Skeleton(tuple(PAW_JOINTS), ((0, 1), (0, 2), (0, 3)), ((1, 2),))
    assert count_samples(data) == [8, 2, 0]
    sample = data.splits["train"][0]
    assert sample.joints_2d[:3].tolist() == [[30, 12], [38, 28], [22, 28]]
    assert np.isnan(sample.joints_2d[3]).all()
    assert (sample.box, sample.hidden.tolist()) == ((20, 10, 40, 30), [False, False, True, False])


def test_zero_based_edges_empty_bbox_and_crowds(tmp_path):
    content = make_coco_keypoints(["a.jpg"])
    content["categories"][0]["skeleton"] = [[0, 1]]
    (person,) = content["annotations"]
    content["annotations"] = [
        person | {"bbox": []},
        person | {"keypoints": [0] * 12},
        person | {"iscrowd": 1},
    ]
    data = open_data(write_coco(tmp_path, ["a.jpg"], content=content))
    assert (data.skeleton.edges, count_samples(data)) == (((0, 1),), [1, 0, 0])
    assert data.splits["train"][0].box == pytest.approx((22, 12, 38, 28), abs=2)


@pytest.mark.parametrize("pattern", ["clip{}_{:04}.jpg", "clip{}/{:04}.jpg"])
def test_validation_holds_out_whole_videos(tmp_path, pattern):
    names = [pattern.format(clip, frame) for clip in range(4) for frame in range(3)]
    write_coco(tmp_path, names)
    for name in names:
        Image.new("L", (64, 48), 60 * int(name[4])).save(tmp_path / "images/default" / name)
    validation = open_data(tmp_path).splits["validation"]
    assert (len(validation), len({sample.image.getpixel((0, 0)) for sample in validation})) == (
        3,
        1,
    )


def test_equal_file_names_resolve_within_their_subset(tmp_path):
    for subset in "Train", "val2017", "test":
        write_coco(tmp_path, ["frame_000000.png"], subset)
    Image.new("RGB", (64, 48), "white").save(tmp_path / "images/test/frame_000000.png")
    data = open_data(tmp_path)
    assert [np.asarray(split[0].image).min() for split in data.splits.values()] == [0, 0, 255]


def test_frame_of_another_video_is_not_matched(tmp_path):
    write_coco(tmp_path, ["a/1.jpg"], content=make_coco_keypoints(["a/1.jpg", "b/1.jpg"]))
    with pytest.warns(UserWarning, match="missing b/1.jpg"):
        assert count_samples(open_data(tmp_path)) == [1, 0, 0]


def test_windows_paths_nfd_names_and_bom_are_read(tmp_path):
    content = make_coco_keypoints(["C:\\Photos\\Été.JPG"])
    write_coco(tmp_path, [unicodedata.normalize("NFD", "été.png")], content=content)
    (file,) = (tmp_path / "annotations").iterdir()
    file.write_text(file.read_text("utf-8"), "utf-8-sig", newline="\r\n")
    assert count_samples(open_data(tmp_path)) == count_samples(open_data(file)) == [1, 0, 0]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"keypoints": [1, 2, 2]}, r"annotations\[0\], on a.jpg: 3 numbers, but 4 joints need 12"),
        ({"keypoints": [1, 2, 0.7] * 4}, "must be 0, 1 or 2"),
        ({"keypoints": [None, 2, 2] * 4}, "has no coordinates"),
        ({"image_id": 9}, "image 9, which is unlisted"),
        ({"category_id": 1}, "its category, 1, is unlisted"),
        ({"bbox": [200, 0, 9, 9]}, "outside the image"),
        ({"bbox": [1, 2, 3]}, r"annotations\[0\]: bbox"),
    ],
)
def test_invalid_labels_raise(tmp_path, change, cause):
    content = make_coco_keypoints(["a.jpg"])
    content["annotations"][0] |= change
    with pytest.raises(CapsightError, match=cause):
        open_data(write_coco(tmp_path, ["a.jpg"], content=content))


def test_height_without_width_raises(tmp_path):
    content = make_coco_keypoints(["a.jpg"])
    content["images"][0]["width"] = None
    with pytest.raises(CapsightError, match="only one of a width and a height"):
        open_data(write_coco(tmp_path, ["a.jpg"], content=content))


def test_rotated_image_raises(tmp_path):
    Image.new("RGB", (48, 64)).save(write_coco(tmp_path, ["a.jpg"]) / "images/default/a.jpg")
    with pytest.raises(CapsightError, match="128x96, but this one is 48x64"):
        open_data(tmp_path).splits["train"][0]


def test_image_samples_include_all_people_and_empty_images(tmp_path):
    content = make_coco_keypoints(["a.jpg", "b.jpg"])
    person = content["annotations"][0]
    content["annotations"] = [
        person | {"area": 800},
        person | {"keypoints": [0] * 12, "bbox": [0, 0, 20, 10]},
        person | {"iscrowd": 1, "area": 40},
    ]
    data = open_data(write_coco(tmp_path, ["a.jpg", "b.jpg"], content=content), validation=0)
    sample, empty = pickle.loads(pickle.dumps(data)).images["train"]
    assert sample.boxes.tolist() == [[20, 10, 40, 30], [0, 0, 10, 5], [20, 10, 40, 30]]
    assert sample.areas == pytest.approx([200, 0.53 * 50, 10])
    assert sample.is_crowd.tolist() == [False, False, True]
    assert np.isfinite(sample.joints_2d[..., 0]).sum(1).tolist() == [3, 0, 0]
    assert sample.hidden.sum(1).tolist() == [1, 0, 0]
    assert (empty.boxes.shape, empty.joints_2d.shape) == ((0, 4), (0, 4, 2))
    assert count_samples(data) == [1, 0, 0]


def write_resized_coco(directory, labelled_sizes, resize):
    """Write images with a white square in the labelled bbox, transformed by `resize`."""
    names = [f"{index}.png" for index in range(len(labelled_sizes))]
    content = make_coco_keypoints(names)
    for entry, (width, height) in zip(content["images"], labelled_sizes, strict=True):
        entry |= {"width": width, "height": height}
    write_coco(directory, names, content=content)
    for name, size in zip(names, labelled_sizes, strict=True):
        image = Image.fromarray(np.random.default_rng(0).integers(0, 99, size[::-1], np.uint8))
        image.paste(255, (40, 20, 80, 60))
        resize(image).save(directory / "images/default" / name)
    return open_data(directory, validation=0)


def test_images_stretched_to_one_size_regain_their_aspect_ratio(tmp_path):
    sizes = [(128, 96), (96, 192), (100, 100)]
    data = write_resized_coco(tmp_path, sizes, lambda image: image.resize((48, 48)))
    samples = list(data.splits["train"])
    assert [sample.image.size for sample in samples] == [(64, 48), (48, 96), (48, 48)]
    for sample in samples:
        assert sample.image.point(lambda v: v > 180).getbbox() == pytest.approx(sample.box, abs=1)


@pytest.mark.parametrize(
    ("sizes", "resize"),
    [
        ([(128, 96), (96, 192)], lambda image: ImageOps.pad(image, (64, 64))),
        ([(128, 96), (96, 192)], lambda image: image.resize((image.width, image.width))),
        ([(128, 96), (96, 128)], lambda image: image.resize((64, 48))),
    ],
    ids=["letterboxed", "different sizes", "rotated"],
)
def test_ambiguous_resizing_raises(tmp_path, sizes, resize):
    with pytest.raises(CapsightError, match="but this one is"):
        write_resized_coco(tmp_path, sizes, resize).splits["train"][1]


def test_label_file_name_overrides_image_directory_split(tmp_path):
    write_coco(tmp_path, subset="train2017")
    write_coco(tmp_path, ["a.jpg"], "val2017")
    labels = tmp_path / "annotations"
    assert count_samples(open_data(tmp_path)) == [10, 1, 0]
    assert count_samples(open_data(labels / "person_keypoints_train2017.json")) == [8, 2, 0]
    (labels / "person_keypoints_val2017.json").rename(labels / "person_keypoints_test2017.json")
    assert count_samples(open_data(tmp_path)) == [8, 2, 1]
