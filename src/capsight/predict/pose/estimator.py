"""Top-down pose estimation: the pose network on batches of person crops."""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from PIL.Image import Image

from capsight.media.warp import warp_image
from capsight.predict.pose.flip_test import merge_flipped_outputs
from capsight.predict.pose.rotation_test import apply_rotation_test
from capsight.runtime.backend import Arrays, Backend
from capsight.structures.boxes import expand_box, points_in_box
from capsight.structures.crop import Box, Crop, Size, compute_joint_box
from capsight.structures.poses import MIN_BOX_JOINT_SCORE, Heatmaps, Person, compute_pose_scores
from capsight.tracking.appearance import compute_appearances
from capsight.weights.card import PoseCard

_DETECTION_MASK_MARGIN = 0.04
_BATCH_SIZE = 16
_MIN_BOX_JOINT_COUNT = 4


class Region(NamedTuple):
    """The part of an image that contains one person.

    Attributes:
        image: The whole image.
        box: Tight around the person, or None if `image` is a loose crop of one person.
        mask_margin: If set, pixels farther outside `box` than this fraction of its longer side
            are set to black, so that the network does not select an adjacent person.
    """

    image: Image
    box: Box | None
    mask_margin: float | None = None

    def get_aspect_ratio(self) -> float:
        """Return the width of `box` over its height, or 1 for a loose crop."""
        x1, y1, x2, y2 = self.box or (0, 0, 1, 1)
        return (x2 - x1) / max(y2 - y1, 1)


class Observation(NamedTuple):
    person: Person
    appearance: np.ndarray  # [limbs, 4], from `compute_appearances`


def create_regions(image: Image, boxes: Collection[Any]) -> list[Region]:
    """Return a region for each person of `image`. A single person is unmasked: context helps."""
    mask_margin = _DETECTION_MASK_MARGIN if len(boxes) > 1 else None
    return [Region(image, tuple(box), mask_margin) for box in boxes]


@dataclass(frozen=True)
class PoseEstimator:
    """A pose network with its preprocessing and postprocessing.

    Attributes:
        backend: Runs the network.
        card: The card of the network.
        return_heatmaps: Fill `Person.heatmaps`.
    """

    backend: Backend
    card: PoseCard
    return_heatmaps: bool = False

    def estimate_poses(self, regions: Sequence[Region], flip_test: bool = False) -> list[Person]:
        """Return the person in each region, with id 0 and the box of their joints.

        `flip_test` applies only to a model that was trained for refinement and has mirror pairs.
        """
        flip_test &= self.card.preprocessing.refine and bool(self.card.skeleton.mirror_pairs)
        batches = itertools.batched(regions, _BATCH_SIZE, strict=False)
        return [person for batch in batches for person in self._estimate_batch(batch, flip_test)[0]]

    def observe_people(self, regions: Sequence[Region]) -> list[Observation]:
        """As `estimate_poses`, with each person's appearance descriptor."""
        observations: list[Observation] = []
        for batch in itertools.batched(regions, _BATCH_SIZE, strict=False):
            people, images, outputs = self._estimate_batch(batch, flip_test=False)
            joint_scores = np.array([person.joint_scores for person in people])
            appearances = compute_appearances(
                images, outputs["joints_2d"], joint_scores, self.card.skeleton
            )
            observations += map(Observation, people, appearances, strict=True)
        return observations

    def estimate_refined_poses(self, regions: Sequence[Region], flip_test: bool) -> list[Person]:
        """As `estimate_poses`, with a second pass on the joints' box if the model supports it."""
        people = self.estimate_poses(regions)
        if not self.card.preprocessing.refine:
            return people
        pairs = zip(regions, people, strict=True)
        refined_regions = [Region(region.image, person.box) for region, person in pairs]
        return self.estimate_poses(refined_regions, flip_test)

    def _estimate_batch(
        self, regions: Sequence[Region], flip_test: bool
    ) -> tuple[list[Person], np.ndarray, Arrays]:
        """Return the people, and the network's input images and outputs."""
        crops = [
            self.card.preprocessing.get_crop(region.image.size, region.box) for region in regions
        ]
        images = np.stack([*map(self._extract_crop, regions, crops, strict=True)])
        run = partial(self._run_network, flip_test=flip_test)
        outputs = run(images)
        if self.card.preprocessing.rotation_test:
            aspects = np.array([region.get_aspect_ratio() for region in regions])
            outputs = apply_rotation_test(run, images, outputs, aspects)
        people = [
            self._decode_person(outputs, index, crop, region.image.size)
            for index, (region, crop) in enumerate(zip(regions, crops, strict=True))
        ]
        return people, images, outputs

    def _run_network(self, images: np.ndarray, flip_test: bool) -> Arrays:
        output_names = ["joints_2d", "joints_3d", "joint_scores"]
        if flip_test or self.return_heatmaps:
            output_names += ["heatmaps", "visibility"]
        if flip_test:
            images = np.concatenate([images, images[:, :, ::-1]])
        outputs = self.backend.run({"images": images}, output_names)
        if flip_test:
            return merge_flipped_outputs(outputs, self.card.skeleton.get_flip_indices())
        return outputs

    def _extract_crop(self, region: Region, crop: Crop) -> np.ndarray:
        pixels = np.asarray(warp_image(region.image, crop))
        # Only a model that refines was trained on masked crops.
        if region.box is None or region.mask_margin is None or not self.card.preprocessing.refine:
            return pixels
        corners = crop.to_crop(expand_box(region.box, region.mask_margin).reshape(2, 2))
        (x1, y1), (x2, y2) = np.rint(corners * crop.size).clip(0).astype(int)
        masked = np.zeros_like(pixels)
        masked[y1:y2, x1:x2] = pixels[y1:y2, x1:x2]
        return masked

    def _decode_person(self, outputs: Arrays, index: int, crop: Crop, image_size: Size) -> Person:
        joints_2d = crop.to_source(outputs["joints_2d"][index])
        in_image = points_in_box(joints_2d, (0, 0, *image_size))
        joint_scores = outputs["joint_scores"][index] * in_image
        score = round(float(compute_pose_scores(joint_scores)), 4)

        # A joint outside the image extends the box to the image's edge.
        in_box = (joint_scores >= MIN_BOX_JOINT_SCORE) | ~in_image
        has_enough_joints = (in_box & in_image).sum() >= _MIN_BOX_JOINT_COUNT
        box = compute_joint_box(joints_2d[in_box] if has_enough_joints else joints_2d, image_size)

        joints_3d = None
        if self.card.predicts_3d:
            normalized = outputs["joints_3d"][index]
            joints_3d = (normalized - normalized[0]) * self.card.preprocessing.reach
        heatmaps = None
        if self.return_heatmaps:
            maps = outputs["heatmaps"][index]
            crop_box = tuple(crop.to_source(np.array([[0, 0], [1, 1]])).ravel().tolist())
            is_log_scale = self.card.config.heads.kind == "query"
            heatmaps = Heatmaps(np.exp(maps) if is_log_scale else maps, crop_box)
        return Person(0, score, box, joints_2d, joint_scores, joints_3d, heatmaps)
