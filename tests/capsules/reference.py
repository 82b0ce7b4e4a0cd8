"""The routing equations with every vote stored. Shares no code with the package."""

import itertools
import math

import torch

EPSILON = 1e-7


def route_em(votes, activations, beta_v, beta_a, iterations, floor):
    """Votes [..., I, J, 16] and activations [..., I], to means and logits."""
    r = torch.full_like(votes[..., :1], 1 / votes.shape[-2])
    for t in range(iterations):
        e = EPSILON if t == 0 else 0
        w = r * activations[..., None, None]
        total = w.sum(-3, keepdim=True)
        mean = (w * votes).sum(-3, keepdim=True) / (total + EPSILON + e)
        variance = (w * (votes - mean) ** 2).sum(-3, keepdim=True) / (total + EPSILON + e) + floor
        per_entry = beta_v.flatten(1) + torch.log(torch.sqrt(variance + e) + EPSILON)
        cost = (total + e) * per_entry.sum(-1, keepdim=True)
        mean_cost = cost.mean(-2, keepdim=True)
        cost_std = torch.sqrt(((cost - mean_cost) ** 2).mean(-2, keepdim=True) + e)
        logit = (0.5 + 0.1 * t) * (beta_a[:, None] + (mean_cost - cost) / (cost_std + EPSILON))
        negative_log_density = torch.log(2 * math.pi * variance + EPSILON) / 2
        negative_log_density = negative_log_density + (votes - mean) ** 2 / (2 * variance + EPSILON)
        r = (
            torch.log(logit.sigmoid() + EPSILON) - negative_log_density.sum(-1, keepdim=True)
        ).softmax(-2)
    return mean.squeeze(-3), logit.squeeze(-3).squeeze(-1)


def route_vb(votes, activations, beta_u, beta_a, iterations, child_ids):
    """Votes [B, windows, I, J, 16]; `child_ids` [windows, I] identifies each child."""
    r = torch.full_like(votes[..., :1], 1 / votes.shape[-2])
    for _ in range(iterations):
        w = r * activations[..., None, None]
        n = w.sum(-3, keepdim=True)
        kappa, nu = 1 + n, 17 + n
        average = (w * votes).sum(-3, keepdim=True) / n
        mean = n * average / kappa
        b = 1 + (w * (votes - average) ** 2).sum(-3, keepdim=True) + n / kappa * average**2
        p = torch.digamma(kappa) - torch.digamma(kappa.sum(-2, keepdim=True))
        log_det = sum(torch.digamma((nu - d) / 2) for d in range(16))
        log_det = log_det + 16 * math.log(2) - b.log().sum(-1, keepdim=True)
        q = 16 / kappa + nu * ((votes - mean) ** 2 / b).sum(-1, keepdim=True)
        density = torch.exp(p + log_det / 2 - 8 * math.log(2 * math.pi) - q / 2)
        z = votes.new_zeros(len(votes), int(child_ids.max()) + 1)
        z = z.index_add(1, child_ids.flatten(), density.sum((-2, -1)).flatten(1))
        r = density / z[:, child_ids, None, None].clamp_min(1e-11)
    entropy = 8 * math.log(2 * math.pi * math.e) - log_det / 2
    logit = beta_a[:, None] - (p.exp() * entropy + beta_u[:, None])
    return mean.squeeze(-3), logit.squeeze(-3).squeeze(-1)


def route_layer(layer, pose, activation):
    """The expected result of `layer.route`."""
    if hasattr(layer, "kernel"):
        space, votes, activations, child_ids = _compute_window_votes(layer, pose, activation)
    else:
        space, votes, activations, child_ids = _compute_class_votes(layer, pose, activation)
    routing, votes = layer.routing, votes.flatten(-2)
    if hasattr(routing, "beta_v"):
        mean, logit = route_em(
            votes,
            activations,
            routing.beta_v,
            routing.beta_a,
            routing.iterations,
            routing.variance_floor,
        )
    else:
        betas = routing.beta_u, routing.beta_a
        mean, logit = route_vb(votes, activations, *betas, routing.iterations, child_ids)
    return mean.reshape(len(pose), *space, -1, 4, 4), logit.reshape(len(pose), *space, -1)


def _compute_window_votes(layer, pose, activation):
    for axis, padding in enumerate(layer.padding, start=1):
        pose, activation = (_pad_axis(values, axis, padding) for values in (pose, activation))
    sizes = zip(activation.shape[1:-1], layer.kernel, layer.stride, strict=True)
    starts = [range(0, length - size + 1, step) for length, size, step in sizes]
    child_indices = torch.arange(activation[0].numel()).view(activation.shape[1:])
    votes, activations, child_ids = [], [], []
    for corner in itertools.product(*starts):
        window = tuple(slice(a, a + size) for a, size in zip(corner, layer.kernel, strict=True))
        poses, weights = pose[:, *window], activation[:, *window]
        children = child_indices[window].flatten()
        if layer.pool:
            poses, weights = poses.flatten(1, -4).mean(1), weights.flatten(1, -2).mean(1)
            children = torch.arange(layer.in_types) + len(child_ids) * layer.in_types
        votes.append((poses.unsqueeze(-3) @ layer.weight).flatten(1, -4))
        activations.append(weights.flatten(1))
        child_ids.append(children)
    space = [len(axis) for axis in starts]
    return space, torch.stack(votes, 1), torch.stack(activations, 1), torch.stack(child_ids)


def _compute_class_votes(layer, pose, activation):
    space = activation.shape[1:-1]
    offsets = pose.new_zeros(*space, 1, 1, 4, 4)
    for position in itertools.product(*map(range, space)):
        for axis, index in enumerate(position):
            if layer.coordinates == "index":
                offsets[position][..., 4 - len(space) + axis, 3] = index
            elif layer.coordinates == "scaled":
                offsets[position][..., axis, 3] = (index + 1) / (10 * space[axis])
    votes = (pose.unsqueeze(-3) @ layer.weight + offsets).flatten(1, -4)
    return (), votes[:, None], activation.flatten(1)[:, None], torch.arange(votes.shape[1])[None]


def _pad_axis(values, axis, padding):
    zeros = values.new_zeros(*values.shape[:axis], padding, *values.shape[axis + 1 :])
    return torch.cat([zeros, values, zeros], axis)
