"""The parts of evaluation that differ between the pose and the action task."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from capsight.data.samples import ActionData, PoseData
from capsight.errors import CapsightError
from capsight.evaluate.action_metrics import compute_action_details, compute_action_summary
from capsight.evaluate.action_records import ActionRecord, create_action_record
from capsight.evaluate.pose_metrics import compute_pose_details, compute_pose_summary
from capsight.evaluate.pose_records import PoseRecord, create_image_record, create_pose_record
from capsight.evaluate.splits import SplitChoice, concatenate_splits
from capsight.metrics.oks import COCO_JOINTS, FACE_JOINTS, LIMB_JOINTS, compute_oks_metrics
from capsight.predict import ActionPredictor, PosePredictor, Predictor

type Progress = Callable[[range], Iterable[int]]


@dataclass(frozen=True)
class PoseEvaluation:
    data: PoseData
    task = "pose"

    def create_recorder(
        self, predictor: PosePredictor, all_classes: bool, include_true_class: bool
    ) -> Callable[[int, Any], PoseRecord]:
        predictor = predictor.select_all_joints()
        missing = set(self.data.skeleton.joints) - set(predictor.card.skeleton.joints)
        if self._has_coco_limbs():  # a model without a face is evaluated on the other joints
            missing -= set(FACE_JOINTS)
        if missing:
            cause = f"different skeletons: the model lacks the joint {min(missing)!r}"
            raise CapsightError(f"{self.data.name} and the model have {cause}")
        return partial(create_pose_record, predictor, self.data.skeleton)

    def compute_summary(self, records: Sequence[PoseRecord]) -> dict[str, float]:
        return compute_pose_summary(records, self.data.skeleton)

    def compute_details(
        self,
        predictor: PosePredictor,
        records: Sequence[PoseRecord],
        split: SplitChoice,
        progress: Progress,
    ) -> dict[str, Any]:
        details = compute_pose_details(records, self.data.skeleton)
        if self.data.images is None or not self._has_coco_limbs():
            return details
        predictor = predictor.select_all_joints()
        skeleton, images = self.data.skeleton, concatenate_splits(self.data.images, split)
        shared_joints = set(skeleton.joints) & set(predictor.card.skeleton.joints)
        joints = [name for name in COCO_JOINTS if name in shared_joints]
        image_records = [
            create_image_record(predictor, skeleton, joints, images[index])
            for index in progress(range(len(images)))
        ]
        counts = {"images": len(images), "oks_joints": len(joints)}
        return counts | compute_oks_metrics(image_records, joints) | details

    def get_notes(self, predictor: PosePredictor, all_classes: bool) -> list[str]:
        joints, model_skeleton = (
            self.data.skeleton.joints,
            predictor.select_all_joints().card.skeleton,
        )
        missing = [name for name in joints if name not in model_skeleton.joints]
        if not missing:
            return []
        return [
            f"The model lacks {', '.join(missing)}, so the metrics cover the other "
            f"{len(joints) - len(missing)} joints and are not comparable with published ones."
        ]

    def _has_coco_limbs(self) -> bool:
        return set(LIMB_JOINTS) <= set(self.data.skeleton.joints)


@dataclass(frozen=True)
class ActionEvaluation:
    data: ActionData
    task = "action"

    def create_recorder(
        self, predictor: ActionPredictor, all_classes: bool, include_true_class: bool
    ) -> Callable[[int, Any], ActionRecord]:
        if missing := set(self.data.classes) - set(predictor.card.classes):
            raise CapsightError(f"the model lacks {self.data.name}'s class {min(missing)!r}")
        classes = None if all_classes else self.data.classes or None
        return partial(create_action_record, predictor, classes, include_true_class)

    def compute_summary(self, records: Sequence[ActionRecord]) -> dict[str, float]:
        return compute_action_summary(records, self.data.classes)

    def compute_details(
        self,
        predictor: ActionPredictor,
        records: Sequence[ActionRecord],
        split: SplitChoice,
        progress: Progress,
    ) -> dict[str, Any]:
        return compute_action_details(records, self.data.classes)

    def get_notes(self, predictor: ActionPredictor, all_classes: bool) -> list[str]:
        model_count, data_count = len(predictor.card.classes), len(self.data.classes)
        if not 0 < data_count < model_count:
            return []
        if all_classes:
            return [
                f"The model chose among all its {model_count} classes; the data has {data_count}."
            ]
        return [f"The model chose among the data's {data_count} classes, of its {model_count}."]


_EVALUATION_TYPES = {PoseData: PoseEvaluation, ActionData: ActionEvaluation}


def get_data_task(data: PoseData | ActionData) -> str:
    return resolve_evaluation(data).task


def resolve_evaluation(data: PoseData | ActionData, predictor: Predictor | None = None) -> Any:
    """Return the evaluation for the task of `data`, which must be that of the predictor's card."""
    evaluation = _EVALUATION_TYPES[type(data)](data)
    if predictor is not None and predictor.card.task != evaluation.task:
        raise CapsightError(f"{data.name} cannot score a model for {predictor.card.task}")
    return evaluation
