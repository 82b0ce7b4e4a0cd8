"""CapsulePose's loss."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from capsight.models import CapsulePose
from capsight.models.capsulepose.heads import BORDER_MARGIN, QueryHeads
from capsight.models.capsulepose.network import PoseOutput
from capsight.runtime.device import to_network_input
from capsight.train import losses
from capsight.train.pose.lifting import project_to_random_views
from capsight.train.pose.teacher import resize_heatmaps
from capsight.train.recipe import PoseRecipe

_LIFTER_VIEW_COUNT = 8


class PoseObjective(nn.Module):
    """The four self-balancing terms of Equation 7, plus the query heads' two auxiliary losses.

    A `teacher` supplies half of the heatmap loss, and pseudo-labels where labels are missing.
    """

    def __init__(
        self,
        recipe: PoseRecipe,
        network: CapsulePose,
        teacher: Callable[[Tensor], PoseOutput] | None = None,
    ) -> None:
        super().__init__()
        self.recipe, self.network, self.teacher = recipe, network, teacher
        self.balance = nn.Parameter(torch.ones(4))

    def forward(self, batch: dict[str, Tensor], progress: float) -> dict[str, Tensor]:
        images = to_network_input(batch["pixels"], self.balance.device)
        teacher_output = self.teacher(images) if self.teacher else None
        return self.compute_losses(self.network(images), batch, teacher_output)

    def compute_losses(
        self, output: PoseOutput, batch: dict[str, Tensor], teacher_output: PoseOutput | None
    ) -> dict[str, Tensor]:
        with torch.autocast(self.balance.device.type, enabled=False):
            balanced = self._compute_balanced_losses(output, batch, teacher_output)
            # A term of zero is left out of the balance.
            values = [value * (name in self.recipe.loss_terms) for name, value in balanced.items()]
            total = losses.self_balancing_loss(torch.stack(values), self.balance)
            auxiliary = self._compute_auxiliary_losses(output, batch, teacher_output)
        return {"loss": total + sum(auxiliary.values()), **balanced, **auxiliary}

    def _compute_balanced_losses(
        self, output: PoseOutput, batch: dict[str, Tensor], teacher_output: PoseOutput | None
    ) -> dict[str, Tensor]:
        assert output.heatmaps is not None
        recipe, joints_2d, joints_3d = self.recipe, batch["joints_2d"], batch["joints_3d"]
        if output.visibility is None:
            joints_2d = joints_2d.where(
                ((joints_2d >= 0) & (joints_2d <= 1)).all(-1, keepdim=True), torch.nan
            )
        else:  # with a visibility output, joints outside the crop are clamped to its border
            joints_2d = joints_2d.clamp(BORDER_MARGIN, 1 - BORDER_MARGIN)
        has_query_heads = isinstance(self.network.heads, QueryHeads)
        compute_heatmap_loss = (
            losses.heatmap_divergence_loss if has_query_heads else losses.heatmap_squared_loss
        )
        if recipe.model.predicts_depth:
            heatmaps = losses.depth_loss(output.heatmaps, batch["inverse_depth"])
        else:
            heatmaps = compute_heatmap_loss(output.heatmaps, joints_2d, recipe.heatmap_sigma)
        if teacher_output is not None:
            assert teacher_output.heatmaps is not None
            has_person = batch["has_person"]
            distillation = losses.distillation_loss(
                output.heatmaps,
                resize_heatmaps(teacher_output.heatmaps, output.heatmaps.shape[2:]),
                has_person,
            )
            heatmaps = (heatmaps + distillation) / 2
            joints_3d = joints_3d.where(
                joints_3d.isfinite() | ~has_person[:, None, None], teacher_output.joints_3d
            )
        squared = recipe.joint_loss == "squared"
        return {
            "3d": losses.joint_loss(output.joints_3d, joints_3d, squared),
            "2d": losses.joint_loss(output.joints_2d, joints_2d, squared),
            "maps": heatmaps,
            "inverse_graphics": losses.inverse_graphics_loss(self.network.class_capsules.weight),
        }

    def _compute_auxiliary_losses(
        self, output: PoseOutput, batch: dict[str, Tensor], teacher_output: PoseOutput | None
    ) -> dict[str, Tensor]:
        terms, heads = {}, self.network.heads
        if output.visibility is not None:
            visible = batch["visible"]
            if teacher_output is not None and teacher_output.visibility is not None:
                visible = visible.where(visible.isfinite(), teacher_output.visibility.sigmoid())
            terms["visibility"] = losses.visibility_loss(output.visibility, visible)
        if isinstance(heads, QueryHeads) and heads.lifter is not None:
            joints_2d, joints_3d = project_to_random_views(
                batch["joints_3d"][:, : heads.lifted_count], _LIFTER_VIEW_COUNT
            )
            terms["lifting"] = losses.joint_loss(
                heads.lift_joints(joints_2d), joints_3d, squared=False
            )
        return terms
