"""Variational-Bayes capsule layers rewritten for a static graph with few, contiguous operators.

The training form guards against cancellation and overflow with many small operators, which take
as long as the whole int8 encoder. Inference in float32 needs neither guard:

- The prior adds 1 to every scatter, so raw moments are accurate enough.
- A log density is below 8 log(children), and evidence under 1e-11 is clamped, so `exp` needs no
  shift by the maximum.

Shape letters are those of `capsight.capsules`.
"""

import copy
import functools
import math

import torch
from torch import Tensor, nn

from capsight.capsules import Capsules, ClassCapsules, ConvCapsules, Routed, VBRouting
from capsight.capsules.coordinates import append_coordinates, make_coordinate_columns

_POSE_SIZE = 16
_MIN_EVIDENCE = 1e-11
_MIN_PARENTS = 8  # digamma(x) is log(x - 0.5) to 1e-3 for a sum x of at least this


def use_compact_routing[Module: nn.Module](network: Module) -> Module:
    """Return a copy of `network` for a batch size of 1, in which supported layers are replaced."""
    network = copy.deepcopy(network)
    for layer in network.modules():
        routing = getattr(layer, "routing", None)
        if not isinstance(routing, VBRouting) or routing.parents < _MIN_PARENTS:
            continue
        if isinstance(layer, ClassCapsules):
            vars(layer)["route"] = functools.partial(_route_classes, layer)
        elif (
            isinstance(layer, ConvCapsules)
            and len(layer.kernel) == 2
            and not (layer.pool or layer.shared or any(layer.padding))
        ):
            vars(layer)["route"] = functools.partial(_route_windows, layer)
    return network


def _route_classes(layer: ClassCapsules, children: Capsules) -> Routed:
    pose, activation = children
    poses = pose.reshape(1, -1, layer.in_types, 4, 4).transpose(1, 2)  # [1, T, P, 4, 4]
    weight: Tensor = layer.weight
    if (
        layer.coordinates
        and (columns := make_coordinate_columns(pose, layer.coordinates)) is not None
    ):
        poses, weight = append_coordinates(poses, weight, columns)
    votes = _compute_votes(
        poses.transpose(1, 2).flatten(1, 2), weight.repeat(poses.size(2), 1, 1, 1)
    )
    return _route(layer.routing, votes, activation.reshape(1, 1, 1, -1), None)


def _route_windows(layer: ConvCapsules, children: Capsules) -> Routed:
    pose, activation = children
    _, height, width, type_count = activation.shape
    (kernel_y, kernel_x), (stride_y, stride_x) = layer.kernel, layer.stride
    rows, columns = (
        range(0, height - kernel_y + 1, stride_y),
        range(0, width - kernel_x + 1, stride_x),
    )
    positions = torch.tensor(
        [
            (row + y) * width + column + x
            for row in rows
            for column in columns
            for y in range(kernel_y)
            for x in range(kernel_x)
        ]
    )
    window_count = len(rows) * len(columns)
    poses = pose.reshape(-1, type_count, 4, 4).index_select(0, positions)
    activations = activation.reshape(-1, type_count).index_select(0, positions)
    votes = _compute_votes(poses.view(window_count, -1, 4, 4), layer.weight.flatten(0, -4))
    same_position = (positions[:, None] == positions).float()
    routed = _route(layer.routing, votes, activations.view(window_count, 1, 1, -1), same_position)
    return Routed(*(part.unflatten(0, (1, len(rows), len(columns))) for part in routed))


def _compute_votes(poses: Tensor, weights: Tensor) -> Tensor:
    """Multiply poses [N, I, 4, K] by weights [I, J, K, 4], into [N, J, 16, I]."""
    columns = poses.permute(3, 0, 2, 1)[:, :, None, :, None].unbind()  # K of [N, 1, 4, 1, I]
    rows = weights.permute(2, 1, 3, 0)[:, None, :, None].unbind()  # K of [1, J, 1, 4, I]
    votes = columns[0] * rows[0]
    for column, row in zip(columns[1:], rows[1:], strict=True):
        votes = votes + column * row
    return votes.flatten(2, 3)


def _route(
    routing: nn.Module, votes: Tensor, activations: Tensor, same_position: Tensor | None
) -> Routed:
    """Route votes [N, J, 16, I] of children with activations [N, 1, 1, I].

    `same_position` [N * offsets, N * offsets] marks the window entries that hold the same children.
    """
    assert isinstance(routing, VBRouting)
    problem_count, parent_count, _, child_count = votes.shape
    squares = votes * votes
    responsibilities = activations / parent_count
    # Scalars of a parent are [N, J, 1, 1], and vectors over its pose entries [N, J, 1, 16]. By the
    # recurrence, digamma(kappa) = log(kappa + 15.5) - sum(1 / (kappa + k) for k < 16) to 2e-4, so
    # every digamma term is a weighted sum over 16 entries too.
    offsets = torch.arange(_POSE_SIZE)
    height_weights = (_POSE_SIZE - offsets) // 2 - 8.0
    peak_weights = height_weights - 1 - 8 * (offsets == 0)
    log_normalizer = 8 * math.log(math.tau)
    for iteration in range(routing.iterations):
        kappa = 1 + responsibilities.sum(-1, keepdim=True).expand(-1, parent_count, -1, -1)
        column = responsibilities.view(problem_count, -1, child_count, 1)
        first = (votes @ column).view(problem_count, parent_count, 1, _POSE_SIZE)
        mean = first / kappa
        inverse_scale = 1 + ((squares @ column).view_as(first) - first * mean).relu()
        shifted, log_kappa = kappa + offsets, (kappa + 15.5).log()
        digamma_total = (kappa.sum(1, keepdim=True) - 0.5).log()
        if iteration == routing.iterations - 1:
            break
        # The E-step, with the log density expanded into a polynomial of the vote.
        precision = (kappa + _POSE_SIZE) / inverse_scale
        slope = precision * mean
        entries = torch.div(peak_weights, shifted) - (inverse_scale.log() + slope * mean) * 0.5
        constant = entries.sum(-1, keepdim=True) + (9 * log_kappa - log_normalizer) - digamma_total
        density = (slope @ votes + (-0.5 * precision) @ squares + constant).exp()
        evidence = density.sum(1, keepdim=True)
        if same_position is not None:  # overlapping windows compete for a child
            evidence = (same_position @ evidence.view(len(same_position), -1)).view_as(evidence)
        responsibilities = density * (activations / evidence.clamp_min(_MIN_EVIDENCE))
    log_mixing = log_kappa - shifted.reciprocal().sum(-1, keepdim=True) - digamma_total
    entries = inverse_scale.log() * 0.5 - torch.div(height_weights, shifted)
    entropy = entries.sum(-1, keepdim=True) + (8 + log_normalizer - 8 * log_kappa)
    cost = (log_mixing.exp() * entropy).view(problem_count, parent_count)
    return Routed(
        mean.view(problem_count, parent_count, 4, 4), routing.beta_a - routing.beta_u - cost
    )
