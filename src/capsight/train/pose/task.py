"""The pose task."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from PIL.Image import Image

from capsight.data.pose.actors import extract_actors
from capsight.data.samples import PoseData, PoseSample
from capsight.draw.poses import draw_poses
from capsight.errors import CapsightError
from capsight.models.capsulepose.network import CapsulePose
from capsight.models.presets import build
from capsight.predict import PosePredictor, create_predictor
from capsight.structures.full_skeleton import FULL
from capsight.structures.skeleton import BODY
from capsight.train.image_cache import CacheLoader
from capsight.train.pose.batch_sampler import PoseBatchSampler
from capsight.train.pose.objective import PoseObjective
from capsight.train.pose.sampler import PoseSampler
from capsight.train.pose.teacher import Teacher
from capsight.train.recipe import PoseRecipe
from capsight.train.task import Datasets, Task, get_common_card_fields, select_datasets
from capsight.weights.card import PoseCard
from capsight.weights.header import read_card


class PoseTask(Task):
    """With a teacher, the actors of action data sets are used as unlabeled samples."""

    network: CapsulePose
    card: PoseCard
    objective: PoseObjective

    def __init__(
        self,
        recipe: PoseRecipe,
        datasets: Datasets,
        background_paths: list[Path],
        cache_directory: Path,
    ) -> None:
        labeled = [dataset for dataset in datasets if isinstance(dataset, PoseData)]
        if not (recipe.teacher and labeled):
            labeled = select_datasets(datasets, PoseData)
        self.labeled_datasets = labeled
        pose_datasets = [
            dataset
            if isinstance(dataset, PoseData)
            else extract_actors(dataset, labeled[0].skeleton)
            for dataset in datasets
        ]
        _check_labels(recipe, pose_datasets)
        self.card = _create_card(recipe, pose_datasets, datasets)
        self.teacher = Teacher(recipe.teacher, self.card) if recipe.teacher else None
        self.network = build(self.card.config)
        self.objective = PoseObjective(recipe, self.network, self.teacher)
        if recipe.image_cache:
            loader = CacheLoader(
                recipe.image_cache, pose_datasets, background_paths, self.card.skeleton
            )
            self.sampler = PoseBatchSampler(recipe, loader)
        else:
            self.sampler = PoseSampler(recipe, pose_datasets, background_paths, cache_directory)

    def compile_modules(self) -> None:
        networks = [self.network, *([self.teacher.network] if self.teacher else [])]
        for network in networks:
            network.encoder.compile(dynamic=False)
            network.heads.compile(dynamic=False)
        vars(self.objective)["compute_losses"] = torch.compile(self.objective.compute_losses)

    def draw_predictions(self, samples: Sequence[PoseSample]) -> Iterator[Image]:
        predictor = create_predictor(self.network.eval(), self.card, "float32")
        assert isinstance(predictor, PosePredictor)
        for sample in samples:
            frame = next(predictor.predict(sample.image, [sample.box] if sample.box else "whole"))
            yield draw_poses(sample.image, frame.people, self.card.skeleton, self.card.predicts_3d)


def _check_labels(recipe: PoseRecipe, datasets: Sequence[PoseData]) -> None:
    first = datasets[0]
    for dataset in datasets:
        if recipe.skeleton == "data" and dataset.skeleton != first.skeleton:
            raise CapsightError(f"{first.name} and {dataset.name} have different skeletons")
    if recipe.model.predicts_depth and all(
        dataset.splits["train"][0].inverse_depth is None for dataset in datasets
    ):
        raise CapsightError(f"{first.name} has no depth maps, which model.heads.maps=depth needs")


def _create_card(
    recipe: PoseRecipe, pose_datasets: Sequence[PoseData], credited_datasets: Datasets
) -> PoseCard:
    skeleton = FULL if recipe.skeleton == "full" else pose_datasets[0].skeleton
    source_cards = [read_card(name) for name in (recipe.initial_model, recipe.teacher) if name]
    has_3d_supervision = any(
        dataset.splits["train"][0].joints_3d is not None for dataset in pose_datasets
    ) or any(
        isinstance(card, PoseCard)
        and card.predicts_3d
        and skeleton.joints in (card.skeleton.joints, _get_lifted_joints(card))
        for card in source_cards
    )
    config = recipe.model.model_copy(update={"joints": len(skeleton.joints)})
    if config.heads.kind == "query":
        # Only the body joints of the full skeleton have 3D labels. The face follows the head.
        neck, head = BODY.get_indices("neck", "head")
        lifting = {"lifted_joint_count": len(BODY.joints), "anchor_joints": (neck, head + 1)}
        lifting = lifting if skeleton == FULL else {"lifted_joint_count": None}
        config = config.model_copy(update={"heads": config.heads.model_copy(update=lifting)})
    return PoseCard(
        config=config,
        skeleton=skeleton,
        predicts_3d=has_3d_supervision,
        **get_common_card_fields(recipe, credited_datasets),
    )


def _get_lifted_joints(card: PoseCard) -> tuple[str, ...]:
    return BODY.joints if card.skeleton == FULL else card.skeleton.joints
