"""Primary, convolutional and class capsules."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, get_args

import torch
from torch import Tensor, nn

from capsight.capsules.backends import Backend, create_votes
from capsight.capsules.coordinates import Coordinates, make_coordinate_columns
from capsight.capsules.initialization import Initialization, create_vote_weights, equalize_biases
from capsight.capsules.normalization import CapsuleBatchNorm
from capsight.capsules.routing import EMRouting, Routed, Routing, VBRouting, get_routing_dtype
from capsight.capsules.votes import Votes
from capsight.capsules.windows import Windows, average_windows
from capsight.convolution.layer import Convolution, Sizes, expand_per_axis

Algorithm = Literal["em", "vb"]
Padding = Sizes | Literal["same"]


class Capsules(NamedTuple):
    """A grid of capsules with zero or more space axes."""

    pose: Tensor  # [B, *space, T, 4, 4]
    activation: Tensor  # [B, *space, T], from 0 to 1


class PrimaryCapsules(nn.Module):
    """Converts features [B, channels, *space] to capsules by a convolution.

    `padding="same"` gives ceil(length / stride) positions along each axis.
    `normalise` adds batch normalization of each type, with a learned scale and shift.
    `relu` rectifies the poses.
    """

    def __init__(
        self,
        channels: int,
        types: int,
        kernel: Sequence[int],
        stride: Sizes = 1,
        padding: Padding = 0,
        *,
        normalise: bool = False,
        relu: bool = False,
    ) -> None:
        super().__init__()
        self.types, self.relu = types, relu
        start, end = _resolve_padding(padding, kernel)
        # A convolution pads both sides equally; an even kernel needs one more position at the end.
        self.extra_padding = [
            n for a, b in zip(start[::-1], end[::-1], strict=True) for n in (0, b - a)
        ]
        self.conv = Convolution(channels, types * 17, kernel, stride, start, bias=not normalise)
        self.norm = CapsuleBatchNorm(types, affine=True) if normalise else None

    def forward(self, features: Tensor) -> Capsules:
        if any(self.extra_padding):
            features = nn.functional.pad(features, self.extra_padding)
        pose, logit = self.conv(features).movedim(1, -1).split([self.types * 16, self.types], -1)
        pose = pose.unflatten(-1, (self.types, 4, 4))
        if self.norm is not None:
            pose, logit = self.norm(pose, logit)
        return Capsules(pose.relu() if self.relu else pose, logit.sigmoid())

    def extra_repr(self) -> str:
        return f"types={self.types}" + ", relu=True" * self.relu


class _RoutingProblems(NamedTuple):
    """A layer's input as the N routing problems of `Routing`."""

    votes: Votes
    activations: Tensor  # [N, I]
    windows: Windows | None
    batch_shape: tuple[int, ...]  # N, unflattened: (B, *output space)


class _RoutedCapsules(nn.Module):
    """Weights [*kernel, T, J, 4, 4], a routing algorithm and the normalization after it."""

    def __init__(
        self,
        shape: tuple[int, ...],
        routing: Algorithm,
        iterations: int,
        variance_floor: float,
        normalise: bool | None,
        initialization: Initialization,
    ) -> None:
        super().__init__()
        if routing not in ("em", "vb"):
            raise ValueError(f"expected routing 'em' or 'vb', got {routing!r}")
        self.backend: Backend = "auto"
        self.in_types, self.out_types = shape[-2:]
        self.weight = nn.Parameter(create_vote_weights(shape, routing, initialization))
        self.routing: Routing = (
            EMRouting(self.out_types, iterations, variance_floor)
            if routing == "em"
            else VBRouting(self.out_types, iterations)
        )
        if initialization == "identity" and isinstance(self.routing, EMRouting):
            equalize_biases(self.routing)
        normalise = routing == "vb" if normalise is None else normalise
        self.norm = CapsuleBatchNorm(self.out_types, affine=False) if normalise else None

    def forward(self, children: Capsules) -> Capsules:
        pose, logit = (part.to(self.weight.dtype) for part in self.route(children))
        if self.norm is not None:
            pose, logit = self.norm(pose, logit)
        return Capsules(pose, logit.sigmoid())

    def route(self, children: Capsules) -> Routed:
        """The parents' poses and activation logits, before normalization."""
        votes, activations, windows, batch_shape = self._prepare_problems(children)
        parents = self.routing(votes, activations, windows)
        return Routed(*(part.unflatten(0, batch_shape) for part in parents))

    def compute_coefficients(self, children: Capsules) -> Tensor:
        """The fraction of each child that the last iteration assigns to each parent.

        Returns:
            [B, *output space, *kernel, in_types, out_types] for `ConvCapsules`, without the kernel
            axes if it pools; [B, *input space, in_types, classes] for `ClassCapsules`.
        """
        votes, activations, windows, batch_shape = self._prepare_problems(children)
        coefficients = self.routing.compute_coefficients(votes, activations, windows)
        return self._unflatten_children(coefficients, children).unflatten(0, batch_shape)

    def _prepare_problems(self, children: Capsules) -> _RoutingProblems:
        pose, activation = children
        if pose.shape != (*activation.shape, 4, 4) or activation.shape[1:][-1:] != (self.in_types,):
            raise ValueError(
                f"expected poses [batch, *space, {self.in_types}, 4, 4] and activations "
                f"[batch, *space, {self.in_types}], got {[*pose.shape]} and {[*activation.shape]}"
            )
        if activation.device != pose.device:
            raise ValueError(f"expected activations on {pose.device}, got {activation.device}")
        dtype = get_routing_dtype(self.weight)
        with torch.autocast(pose.device.type, enabled=False):
            return self._create_problems(
                pose.to(dtype), activation.to(dtype), self.weight.to(dtype)
            )

    def _create_problems(
        self, pose: Tensor, activation: Tensor, weight: Tensor
    ) -> _RoutingProblems:
        raise NotImplementedError

    def _unflatten_children(self, values: Tensor, children: Capsules) -> Tensor:
        """[N, I, J] to [N, *positions, in_types, J]."""
        raise NotImplementedError


class ConvCapsules(_RoutedCapsules):
    """Routes each window of [B, *space, in_types] to one position of [B, *space', out_types].

    `kernel` has one size for each space axis. `padding` adds inactive capsules on both sides;
    "same" gives ceil(length / stride) positions along each axis.
    `pool` first averages each type over the window, so that only the means vote.
    `shared` lets every child vote, but with one weight for all offsets in the window.
    `variance_floor` is added to the variances of "em" routing; "vb" routing has a prior instead.
    `normalise` batch-normalizes the result; by default only after "vb" routing. "em" routing
    learns much earlier with `normalise=True, variance_floor=0.1`.
    `initialization` of "em" routing is "paper", or "identity", which suits `normalise=False`.
    """

    def __init__(
        self,
        in_types: int,
        out_types: int,
        kernel: Sequence[int],
        stride: Sizes = 1,
        padding: Padding = 0,
        *,
        routing: Algorithm = "em",
        pool: bool = False,
        shared: bool = False,
        iterations: int = 3,
        variance_floor: float = 0.0,
        normalise: bool | None = None,
        initialization: Initialization = "paper",
    ) -> None:
        stride = expand_per_axis(stride, kernel)
        weight_shape = *(() if pool or shared else kernel), in_types, out_types
        super().__init__(
            weight_shape, routing, iterations, variance_floor, normalise, initialization
        )
        self.kernel, self.stride, self.pool, self.shared = tuple(kernel), stride, pool, shared
        self.start_padding, self.padding = _resolve_padding(padding, kernel)

    def extra_repr(self) -> str:
        padding = self.padding if self.padding == self.start_padding else "same"
        text = f"{self.in_types}, {self.out_types}, kernel={self.kernel}, stride={self.stride}"
        text += f", padding={padding!r}" * any(self.padding)
        return text + ", pool=True" * self.pool + ", shared=True" * self.shared

    def _create_problems(
        self, pose: Tensor, activation: Tensor, weight: Tensor
    ) -> _RoutingProblems:
        pose, activation = self._pad_grid(pose, activation)
        if self.pool:
            pose = average_windows(pose, self.kernel, self.stride)
            activation = average_windows(activation, self.kernel, self.stride)
            votes = create_votes(pose.flatten(0, -4), weight, backend=self.backend)
            batch_shape = -1, *activation.shape[1:-1]
            return _RoutingProblems(votes, activation.flatten(0, -2), None, batch_shape)
        windows = Windows.from_grid(activation, self.kernel, self.stride, type_major=self.shared)
        poses = windows.gather(pose.flatten(1, -3))
        if self.shared:
            poses = poses.unflatten(1, (self.in_types, -1))
        votes = create_votes(poses, weight.flatten(0, -4), backend=self.backend)
        activations = windows.gather(activation.flatten(1))
        return _RoutingProblems(votes, activations, windows, (-1, *windows.space))

    def _unflatten_children(self, values: Tensor, children: Capsules) -> Tensor:
        if self.pool:
            return values
        if self.shared:
            return values.unflatten(1, (self.in_types, *self.kernel)).movedim(1, -2)
        return values.unflatten(1, (*self.kernel, self.in_types))

    def _pad_grid(self, pose: Tensor, activation: Tensor) -> Capsules:
        space, pairs = activation.shape[1:-1], [*zip(self.start_padding, self.padding, strict=True)]
        if len(space) != len(self.kernel) or any(
            length + start + end < size
            for length, (start, end), size in zip(space, pairs, self.kernel, strict=True)
        ):
            raise ValueError(f"a kernel of {[*self.kernel]} does not fit a grid of {[*space]}")
        if any(self.padding):
            widths = [width for pair in reversed(pairs) for width in pair]
            pose = nn.functional.pad(pose, [0] * 6 + widths)
            activation = nn.functional.pad(activation, [0] * 2 + widths)
        return Capsules(pose, activation)


class ClassCapsules(_RoutedCapsules):
    """Routes all of [B, *space, in_types] to [B, classes]. All positions share the weights.

    `coordinates` adds each child's position to its votes: "index", "scaled", False, or True for
    the form in the routing algorithm's paper. The other options are as in `ConvCapsules`.
    """

    def __init__(
        self,
        in_types: int,
        classes: int,
        *,
        routing: Algorithm = "em",
        coordinates: Coordinates | bool = True,
        iterations: int = 3,
        variance_floor: float = 0.0,
        normalise: bool | None = None,
        initialization: Initialization = "paper",
    ) -> None:
        super().__init__(
            (in_types, classes), routing, iterations, variance_floor, normalise, initialization
        )
        if coordinates not in ("index", "scaled", True, False):
            raise ValueError(
                f"expected coordinates 'index', 'scaled' or a bool, got {coordinates!r}"
            )
        default: Coordinates = "index" if routing == "em" else "scaled"
        self.coordinates = default if coordinates is True else coordinates or None

    def extra_repr(self) -> str:
        return f"{self.in_types}, {self.out_types}, coordinates={self.coordinates or False!r}"

    def _create_problems(
        self, pose: Tensor, activation: Tensor, weight: Tensor
    ) -> _RoutingProblems:
        coordinates = make_coordinate_columns(pose, self.coordinates) if self.coordinates else None
        poses = pose.reshape(pose.size(0), -1, *pose.shape[-3:]).transpose(1, 2)
        votes = create_votes(poses, weight, coordinates, self.backend)
        return _RoutingProblems(votes, activation.movedim(-1, 1).flatten(1), None, (-1,))

    def _unflatten_children(self, values: Tensor, children: Capsules) -> Tensor:
        space = children.activation.shape[1:-1]
        return values.unflatten(1, (self.in_types, *space)).movedim(1, -2)


def set_routing_backend(network: nn.Module, backend: Backend) -> None:
    """Make every routing layer of `network` use `backend`; "auto" selects the fastest."""
    if backend not in get_args(Backend):
        raise ValueError(f"expected a backend in {get_args(Backend)}, got {backend!r}")
    for layer in network.modules():
        if isinstance(layer, _RoutedCapsules):
            layer.backend = backend


def compile_routing(network: nn.Module, backend: str = "inductor") -> None:
    """Apply `torch.compile` to the routing layers of `network`, and to nothing else."""
    for layer in network.modules():
        if isinstance(layer, _RoutedCapsules):
            layer.compile(backend=backend)


def _resolve_padding(
    padding: Padding, kernel: Sequence[int]
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The padding at the start and at the end of each axis."""
    if not isinstance(padding, str):
        return expand_per_axis(padding, kernel), expand_per_axis(padding, kernel)
    if padding != "same":
        raise ValueError(f"expected padding 'same' or integers, got {padding!r}")
    sizes = expand_per_axis(kernel, kernel)
    return tuple((size - 1) // 2 for size in sizes), tuple(size // 2 for size in sizes)
