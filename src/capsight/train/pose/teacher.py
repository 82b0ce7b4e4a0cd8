"""The teacher of knowledge distillation."""

import torch
from torch import Tensor
from torch.nn import functional

from capsight.errors import CapsightError
from capsight.models.capsulepose.network import CapsulePose, PoseOutput
from capsight.models.resizing import resize_features
from capsight.weights.card import PoseCard
from capsight.weights.file import load_weights


class Teacher:
    """Not a module, which keeps its weights out of the student's checkpoint."""

    def __init__(self, name: str, student_card: PoseCard) -> None:
        network, card = load_weights(name)
        student = student_card.preprocessing
        if not (
            isinstance(network, CapsulePose)
            and isinstance(card, PoseCard)
            and set(student_card.skeleton.joints) <= set(card.skeleton.joints)
            and card.skeleton.joints[0] == student_card.skeleton.joints[0]
            and card.preprocessing.reach == student.reach
            and card.config.heads.kind == student_card.config.heads.kind == "query"
        ):
            raise CapsightError(
                f"{name}: a teacher needs the student's joints, root joint and "
                "preprocessing.reach, and both need query heads"
            )
        self.network, self.side = network, card.preprocessing.side
        self.joint_indices = torch.tensor(card.skeleton.get_indices(*student_card.skeleton.joints))

    @torch.no_grad()
    def __call__(self, images: Tensor) -> PoseOutput:
        """Label the student's crops [B, 3, H, W]; the heatmaps have the student's joints."""
        if self.joint_indices.device != images.device:
            self.network.to(images.device)
            self.joint_indices = self.joint_indices.to(images.device)
        *arrays, capsules = self.network(
            resize_features(images, (self.side, self.side)), heatmaps=True
        )
        selected = (None if array is None else array[:, self.joint_indices] for array in arrays)
        return PoseOutput._make([*selected, capsules])


def resize_heatmaps(heatmaps: Tensor, size: torch.Size) -> Tensor:
    """Resample log-probabilities [B, J, H, W] to `size`, keeping each map normalized."""
    if heatmaps.shape[2:] == size:
        return heatmaps
    probabilities = functional.interpolate(heatmaps.exp(), size, mode="bilinear") + 1e-12
    return (probabilities / probabilities.sum((2, 3), keepdim=True)).log()
