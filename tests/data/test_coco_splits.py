import numpy as np
import pytest
from PIL import Image

from capsight.data.recognise import open_data
from tests.data.write_custom import make_coco_keypoints, write_coco


def split_images(directory, names, kind, extra_fields=lambda name: {}):
    """Return the names in the training and validation splits. A name's prefix is its series."""
    content = make_coco_keypoints(names)
    for index, name in enumerate(names):
        content["annotations"][index]["area"] = 4 * (index + 1)  # identifies the sample
        content["images"][index] |= extra_fields(name)
    write_coco(directory, names, content=content)
    rng, scenes = np.random.default_rng(0), {}
    for name in names if kind != "identical" else ():
        scene = rng.integers(0, 200, (6, 8))
        if kind == "frames":
            scene = scenes.setdefault(name[:-8], scene) + rng.integers(0, 20, (6, 8))
        image = Image.fromarray(scene.astype(np.uint8)).resize((64, 48))
        image.save(directory / "images/default" / name)
    images = open_data(directory).images
    return (
        [names[round(sample.areas[0]) - 1] for sample in images[split]]
        for split in ("train", "validation")
    )


def make_names(counts, separator="_"):
    return [f"{key}{separator}{i:04}.jpg" for key, count in counts.items() for i in range(count)]


def get_prefixes(names):
    return {name[:-9] for name in names}


@pytest.mark.parametrize("separator", ["_", "/"])
@pytest.mark.parametrize(
    ("counts", "kind"),
    [
        ({"cat": 26, "dog": 24}, "photos"),
        ({"cat": 26, "dog": 24}, "identical"),
        (dict.fromkeys(["cat", "dog", "cow", "fox", "hen"], 10), "photos"),
    ],
)
def test_photo_series_are_split_by_image(tmp_path, counts, kind, separator):
    training, validation = split_images(tmp_path, make_names(counts, separator), kind)
    assert (get_prefixes(training), len(validation)) == (set(counts), 10)
    assert len(get_prefixes(validation)) > 1


@pytest.mark.parametrize(
    ("counts", "kind", "expected_count"),
    [
        ({"cat": 12, "dog": 10}, "frames", 10),
        ({"a": 30, "b": 20, "c": 6, "d": 6}, "frames", 12),
        (dict.fromkeys("abcdefghij", 3), "photos", 6),
        ({"cat_frame": 12, "dog_frame": 10}, "photos", 10),
    ],
)
def test_videos_stay_in_one_split(tmp_path, counts, kind, expected_count):
    training, validation = split_images(tmp_path, make_names(counts), kind)
    assert get_prefixes(training).isdisjoint(get_prefixes(validation))
    assert len(validation) == expected_count


def test_video_id_overrides_file_names(tmp_path):
    names = make_names({"image": 20})
    _, validation = split_images(
        tmp_path, names, "photos", lambda n: {"video_id": int(n[6:10]) % 5}
    )
    assert (len(validation), len({int(name[6:10]) % 5 for name in validation})) == (4, 1)


def test_single_video_holds_out_its_last_frames(tmp_path):
    names = make_names({"cat": 20})
    assert list(split_images(tmp_path, names, "frames")) == [names[:16], names[16:]]
