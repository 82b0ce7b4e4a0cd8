"""The on-device samplers must move labels exactly as they move pixels."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

from capsight.data.samples import ImageSample, PoseData, PoseSample, Samples
from capsight.errors import CapsightError
from capsight.structures.full_skeleton import COCO, FULL
from capsight.train.recipe import read_recipe
from capsight.train.setup import prepare_task

BOX = 60, 20, 140, 100
WRISTS = {"left_wrist": (80, 50), "right_wrist": (120, 70)}
WRIST_CHANNELS = {"left_wrist": 0, "right_wrist": 2}


def create_dataset():
    """One person on black: a green box, with a red left wrist and a blue right wrist."""
    image = Image.new("RGB", (200, 120))
    ImageDraw.Draw(image).rectangle((BOX[0], BOX[1], BOX[2] - 1, BOX[3] - 1), "lime")
    joints = np.full((17, 2), np.nan)
    for (name, (x, y)), color in zip(WRISTS.items(), ("red", "blue"), strict=True):
        ImageDraw.Draw(image).rectangle((x - 5, y - 5, x + 4, y + 4), color)
        joints[COCO.joints.index(name)] = x, y
    person = PoseSample(image, joints, box=BOX)
    scene = ImageSample(
        image=image,
        boxes=np.array([BOX], float),
        joints_2d=joints[None],
        hidden=np.zeros((1, 17), bool),
        areas=np.ones(1),
        is_crowd=np.zeros(1, bool),
    )
    splits, images = (
        {"train": Samples(1, lambda _, sample=sample: sample), "validation": Samples(0, str)}
        for sample in (person, scene)
    )
    return PoseData("boxes", "generated", COCO, splits, images=images)


def create_sampler(recipe_name, *overrides):
    recipe = read_recipe(recipe_name, ["augment.colour=0", *overrides])
    sampler = prepare_task(recipe, [create_dataset()], [], Path()).sampler
    sampler.prepare_device(torch.device("cpu"), 0)
    return sampler


@pytest.mark.parametrize("flip", ["true", "false"])
def test_visible_joints_lie_on_their_pixels(flip):
    sampler = create_sampler(
        "coco-pose", "teacher=none", "augment.full_rotation=0.5", f"augment.mirror={flip}"
    )
    batch = sampler.sample_batch(0, 48)
    matches = []
    for name, channel in WRIST_CHANNELS.items():
        joint = FULL.joints.index(name)
        (rows,) = (batch["visible"][:, joint] == 1).nonzero(as_tuple=True)
        x, y = (batch["joints_2d"][rows, joint] * 160).long().T
        colors = batch["pixels"][rows, y, x]
        assert len(rows) > 24
        assert (colors[:, [0, 2]].amax(1) > 200).all()
        matches.append(colors.argmax(1) == channel)
    unswapped_fraction = torch.cat(matches).float().mean()
    assert 0.2 < unswapped_fraction < 0.8 if flip == "true" else unswapped_fraction == 1


def test_missing_labels_stay_missing():
    batch = create_sampler("coco-pose", "teacher=none").sample_batch(0, 4)
    nose, head = FULL.get_indices("nose", "head")
    assert batch["joints_2d"][:, [nose, head]].isnan().all()
    assert (batch["visible"][:, nose] == 0).all()  # COCO labels every visible nose
    assert batch["visible"][:, head].isnan().all()  # and has no top of the head
    assert batch["joints_3d"].isnan().all()


def test_batch_depends_only_on_its_first_index():
    sampler = create_sampler("coco-detector", "crop_side=64")
    first, other, again = (sampler.sample_batch(index, 2)["pixels"] for index in (0, 2, 0))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


def test_mosaic_boxes_cover_the_people():
    overrides = "augment.turn=0", "augment.full_rotation=0.5", "crop_side=160"
    batch = create_sampler("coco-detector", *overrides, "preprocessing.side=128").sample_batch(
        0, 16
    )
    for pixels, boxes in zip(batch["pixels"], batch["boxes"], strict=True):
        expected, actual = pixels.amax(-1) > 100, torch.zeros(160, 160, dtype=torch.bool)
        for x1, y1, x2, y2 in boxes.round().int().tolist():
            actual[y1:y2, x1:x2] = True
        assert (actual & expected).sum() / (actual | expected).sum() > 0.85


def test_detector_rejects_data_with_unlabelled_people():
    dataset = create_dataset()
    dataset = PoseData("LSP", "", dataset.skeleton, dataset.splits)
    with pytest.raises(CapsightError, match="LSP cannot train a detector"):
        prepare_task(read_recipe("coco-detector"), [dataset], [], Path())
