"""The kernels of the Numba and Triton backends as `torch.library` operators.

Each takes the backend's name first, and calls the function of the same name in that package.
`torch.compile` treats an operator as opaque, so it needs no graph break. Eager calls bypass the
dispatcher, which would add to each call and import the compiler at the first.
"""

import importlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Shapes = list[tuple[int, ...]]
Operator = Callable[..., list[Tensor]]


def _define_operator(name: str, parameters: str, infer_shapes: Callable[..., Shapes]) -> Operator:
    def run_kernel(backend: str, *arguments: Any) -> list[Tensor]:
        kernel = getattr(importlib.import_module(f"{__package__}.{backend}"), name)
        return kernel(*(x.contiguous() if isinstance(x, Tensor) else x for x in arguments))

    def allocate_outputs(backend: str, *arguments: Any) -> list[Tensor]:
        return [arguments[0].new_empty(shape) for shape in infer_shapes(*arguments)]

    schema = f"(str backend, {parameters}) -> Tensor[]"
    operator = torch.library.custom_op(
        f"capsight::{name}", run_kernel, mutates_args=(), schema=schema
    )
    operator.register_fake(allocate_outputs)
    overload = getattr(torch.ops.capsight, name).default

    def call_operator(*arguments: Any) -> list[Tensor]:
        return overload(*arguments) if torch.compiler.is_compiling() else run_kernel(*arguments)

    return call_operator


_VOTES = "Tensor poses, Tensor weights, Tensor? offsets"
_GAUSSIANS = "Tensor mean, Tensor curvature, Tensor log_peak"
_E_STEP = (
    "Tensor scores, Tensor activations, Tensor? occurrences, "
    "float min_log_evidence, SymInt window_count"
)
_M_STEP = (
    "Tensor mass, Tensor center, Tensor first, Tensor second, Tensor biases, "
    "str algorithm, float inverse_temperature, float extra_epsilon, float variance_floor"
)

compute_moments = _define_operator(
    "compute_moments",
    f"{_VOTES}, Tensor responsibilities",
    lambda poses, weights, *_: [(poses.shape[0], weights.shape[1], n) for n in (1, 16, 16, 16)],
)
backpropagate_moments = _define_operator(
    "backpropagate_moments",
    f"{_VOTES}, Tensor responsibilities, Tensor center, "
    "Tensor grad_mass, Tensor grad_first, Tensor grad_second",
    lambda poses, weights, *_: [poses.shape, weights.shape, (*poses.shape[:2], weights.shape[1])],
)
compute_scores = _define_operator(
    "compute_scores",
    f"{_VOTES}, {_GAUSSIANS}",
    lambda poses, weights, *_: [(*poses.shape[:2], weights.shape[1])],
)
backpropagate_scores = _define_operator(
    "backpropagate_scores",
    f"{_VOTES}, {_GAUSSIANS}, Tensor grad_scores",
    lambda poses, weights, _, *others: [x.shape for x in (poses, weights, *others[:3])],
)
fit_parents = _define_operator(
    "fit_parents",
    _M_STEP,
    lambda mass, center, *_: [center.shape, center.shape, mass.shape, mass.shape],
)
backpropagate_fit = _define_operator(
    "backpropagate_fit",
    "Tensor grad_mean, Tensor grad_curvature, Tensor grad_log_peak, Tensor grad_logit, " + _M_STEP,
    lambda mean, _, peak, *others: [peak.shape, mean.shape, mean.shape, (2, mean.shape[1])],
)
assign_children = _define_operator("assign_children", _E_STEP, lambda scores, *_: [scores.shape])
backpropagate_assignment = _define_operator(
    "backpropagate_assignment",
    f"Tensor grad_responsibilities, {_E_STEP}",
    lambda _, scores, activations, *others: [scores.shape, activations.shape],
)
