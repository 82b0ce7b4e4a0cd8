"""The implementations of routing, and the one function that chooses among them.

reference  plain PyTorch on stored votes: any device, dtype and transform
matmul     plain PyTorch without stored votes, where positions share a weight
numba      fused float32 kernels for CPUs, which recompute each vote in registers
triton     the same for CUDA devices
"""

import importlib.util
import os
import shutil
from typing import Literal

import torch
from torch import Tensor

from capsight.capsules.backends.fused import FusedVotes
from capsight.capsules.backends.matmul import MatmulVotes
from capsight.capsules.backends.reference import StoredVotes
from capsight.capsules.votes import Votes

Backend = Literal["auto", "reference", "matmul", "numba", "triton"]

# PyTorch includes Triton only on Linux, and Triton builds its launcher with a C compiler.
_HAS_TRITON = importlib.util.find_spec("triton") is not None and bool(
    os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
)


def create_votes(
    poses: Tensor, weights: Tensor, coordinates: Tensor | None = None, backend: Backend = "auto"
) -> Votes:
    """The votes of the children, ordered (T, P), in the given or the fastest backend.

    Args:
        poses: [N, T, P, 4, 4], or [N, T, 4, 4] where each child has its own weight.
        weights: [T, J, 4, 4].
        coordinates: [P, 4, C], added to the votes.
        backend: The implementation.
    """
    if backend == "auto":
        backend = select_backend(poses)
    if backend == "reference":
        return StoredVotes.from_poses(poses, weights, coordinates)
    if backend == "matmul":
        return MatmulVotes(poses if poses.dim() == 5 else poses.unsqueeze(2), weights, coordinates)
    return FusedVotes(backend, poses, weights, coordinates)


def select_backend(poses: Tensor) -> Backend:
    """The fastest backend that supports the poses and the current tracing mode."""
    is_exporting = torch.compiler.is_exporting() or torch.jit.is_tracing()
    # Exporters and `torch.func` need to see standard operators.
    needs_standard_operators = is_exporting or torch._C._are_functorch_transforms_active()
    if poses.dtype == torch.float32 and not needs_standard_operators:
        if poses.is_cuda and _HAS_TRITON:
            return "triton"
        if poses.device.type == "cpu":
            return "numba"
    # In float32, its gradients lose all precision where EM assigns one child to a parent.
    matmul_is_accurate = is_exporting or poses.dtype == torch.float64 or not torch.is_grad_enabled()
    return "matmul" if poses.dim() == 5 and matmul_is_accurate else "reference"
