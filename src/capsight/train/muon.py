"""Muon (Jordan et al. 2024) for convolution and linear weights, beside AdamW for the others.

`torch.optim.Muon` takes only matrices, and Lightning's automatic optimization only one optimizer.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from capsight.runtime.device import has_native_bfloat16

_MOMENTUM = 0.95
_NEWTON_SCHULZ_COEFFICIENTS = 3.4445, -4.7750, 2.0315
_NEWTON_SCHULZ_STEPS = 5
# The RMS of an AdamW update, so that both share a learning rate (Liu et al. 2025).
_UPDATE_RMS = 0.2


class MuonAdamW(torch.optim.AdamW):
    """Applies Muon to the parameter groups whose "muon" entry is true, and AdamW to the rest."""

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        for group in self.param_groups:
            if group.get("muon"):  # a checkpoint may predate the key
                self._update_group(group)
        super().step()
        return loss

    @torch.no_grad()
    def _update_group(self, group: dict[str, Any]) -> None:
        by_shape: dict[torch.Size, list[Tensor]] = {}
        for weight in group["params"]:
            if weight.grad is not None:
                by_shape.setdefault(weight.shape, []).append(weight)
        for weights in by_shape.values():
            directions = torch.stack([self._apply_momentum(weight) for weight in weights])
            matrices = orthogonalize_matrices(directions.flatten(2))
            step_size = group["lr"] * _UPDATE_RMS * max(matrices.shape[1:]) ** 0.5
            for weight, update in zip(weights, matrices.view_as(directions), strict=True):
                weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update, alpha=step_size)

    def _apply_momentum(self, weight: Tensor) -> Tensor:
        """The Nesterov direction. Consumes the gradient, so that AdamW skips `weight`."""
        gradient, weight.grad = weight.grad, None
        assert gradient is not None
        if not (state := self.state[weight]):
            # AdamW's loader requires "step" in every parameter's state.
            state |= {"step": torch.zeros(()), "momentum": torch.zeros_like(weight)}
        return gradient.lerp(state["momentum"].lerp_(gradient, 1 - _MOMENTUM), _MOMENTUM)


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Move all singular values of `matrices` [N, rows, columns] to about 1."""
    if matrices.size(1) > matrices.size(2):
        return orthogonalize_matrices(matrices.mT).mT.contiguous()
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    result = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp_min(1e-12)
    result = result.bfloat16() if has_native_bfloat16(result.device) else result
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = result @ result.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        result = torch.baddbmm(result, polynomial, result, beta=linear)
    return result.to(matrices.dtype)
