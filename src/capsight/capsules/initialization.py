"""The initial parameters of routing layers.

With the paper's independent random weights, EM's parents differ by more than the inputs do. Each
child is assigned to one parent from the first step, and the most active parent is the same for
all inputs. Weights near the identity make the parents equal instead: the assignments start
almost uniform, where they have useful gradients. Variational Bayes needs no such change, since its
prior keeps the assignments soft, and it learns more slowly with it.
"""

import math
from typing import Literal, get_args

import torch
from torch import Tensor, nn

from capsight.capsules.routing import EMRouting

Initialization = Literal["identity", "paper"]

# EM does not depend on the scale of the votes, which only slows the optimizer's saturation of the
# assignments.
_IDENTITY_SCALE = 2.0
_RELATIVE_NOISE = 0.02
# A negative cost bias makes a parent's activation increase with the mass assigned to it.
_EM_COST_BIAS = -3.0


def create_vote_weights(
    shape: tuple[int, ...], routing: str, initialization: Initialization
) -> Tensor:
    """Weights [*shape, 4, 4], where `shape` is (*kernel, in_types, out_types)."""
    if initialization not in get_args(Initialization):
        raise ValueError(f"expected initialization 'identity' or 'paper', got {initialization!r}")
    weights = torch.empty(*shape, 4, 4)
    if routing == "vb":
        bound = math.sqrt(6 / (16 * math.prod(shape[:-2]) * sum(shape[-2:])))
        return weights.uniform_(-bound, bound)
    if initialization == "paper":
        return weights.normal_(std=0.1)
    return weights.normal_(std=_RELATIVE_NOISE).add_(torch.eye(4)).mul_(_IDENTITY_SCALE)


def equalize_biases(routing: EMRouting) -> None:
    """Replace the paper's random biases, which favor the same parents for every input."""
    nn.init.constant_(routing.beta_v, _EM_COST_BIAS)
    nn.init.zeros_(routing.beta_a)
