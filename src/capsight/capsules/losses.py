"""The loss for class capsules."""

from typing import Literal

from torch import Tensor


def spread_loss(
    activation: Tensor,
    target: Tensor,
    margin: float | Tensor = 0.2,
    reduction: Literal["mean", "sum", "none"] = "mean",
) -> Tensor:
    """The spread loss of Hinton et al. (2018), Equation 3.

    For each sample, it is the sum over the other classes i of max(0, margin - (a_target - a_i))^2.

    Args:
        activation: Class activations [..., classes].
        target: Class indices [...], int64.
        margin: The paper raises it from 0.2 to 0.9 during training.
        reduction: How the samples' losses are combined, as in `torch.nn.functional`.
    """
    if activation.dim() == 0 or target.shape != activation.shape[:-1]:
        raise ValueError(
            "expected activation [..., classes] and target [...], "
            f"got {[*activation.shape]} and {[*target.shape]}"
        )
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"expected reduction 'mean', 'sum' or 'none', got {reduction!r}")
    index = target.unsqueeze(-1)
    violations = (margin - (activation.gather(-1, index) - activation)).relu()
    losses = violations.square().scatter(-1, index, 0.0).sum(-1)
    if reduction == "none":
        return losses
    return losses.mean() if reduction == "mean" else losses.sum()
