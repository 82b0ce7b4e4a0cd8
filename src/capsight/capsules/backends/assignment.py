"""The E-step's operators. In each backend, one kernel computes both of them."""

from collections.abc import Callable

import torch
from torch import Tensor

# Takes (scores, activations, occurrences, responsibilities, grad_scores, grad_activations),
# min_log_evidence and window_count. In the backward pass, `responsibilities` is their gradient.
Launch = Callable[[tuple, float, int], None]


def assign_children(
    launch: Launch,
    scores: Tensor,
    activations: Tensor,
    occurrences: Tensor | None,
    min_log_evidence: float,
    window_count: int,
) -> list[Tensor]:
    responsibilities = torch.empty_like(scores)
    tensors = scores, activations, occurrences, responsibilities, None, None
    launch(tensors, min_log_evidence, window_count)
    return [responsibilities]


def backpropagate_assignment(
    launch: Launch,
    grad_responsibilities: Tensor,
    scores: Tensor,
    activations: Tensor,
    occurrences: Tensor | None,
    min_log_evidence: float,
    window_count: int,
) -> list[Tensor]:
    gradients = [torch.empty_like(scores), torch.empty_like(activations)]
    tensors = scores, activations, occurrences, grad_responsibilities, *gradients
    launch(tensors, min_log_evidence, window_count)
    return gradients
