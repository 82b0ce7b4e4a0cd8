"""The training loop that pretraining and fine-tuning share."""

from collections.abc import Callable, Iterable

from torch import Tensor, nn
from torch.nn import functional

from capsight.train.activity.clips import IGNORED
from capsight.train.muon import MuonAdamW


def minimize_loss(
    module: nn.Module,
    compute_loss: Callable[[], Tensor],
    step_count: int,
    learning_rate: float,
    track_steps: Callable[[range], Iterable[int]] = iter,
) -> None:
    """Train `module` with Muon and a trapezoidal learning rate. Each loss is of a new batch."""
    groups = [
        {
            "params": [each for each in module.parameters() if (each.ndim == 2) == is_matrix],
            "muon": is_matrix,
        }
        for is_matrix in (True, False)
    ]
    optimizer = MuonAdamW(groups, weight_decay=0.05)
    for step in track_steps(range(step_count)):
        progress = (step + 0.5) / step_count
        for group in optimizer.param_groups:
            group["lr"] = learning_rate * min(progress / 0.05, (1 - progress) / 0.7, 1)
        optimizer.zero_grad()
        compute_loss().backward()
        nn.utils.clip_grad_norm_(module.parameters(), 1.0)
        optimizer.step()


def compute_cross_entropy(
    logits: Tensor, labels: Tensor, class_weights: Tensor | None = None, smoothing: float = 0.02
) -> Tensor:
    """Return the mean over the `labels` [...] that are not IGNORED; 0 if there are none."""
    is_labeled = labels != IGNORED
    if not is_labeled.any():
        return 0 * logits.sum()
    return functional.cross_entropy(
        logits[is_labeled].float(), labels[is_labeled], class_weights, label_smoothing=smoothing
    )
