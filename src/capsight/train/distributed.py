"""Collectives for a run that torchrun or SLURM launched. They also work in a single process."""

import os
from typing import Any

from torch import Tensor, distributed, nn


def get_topology() -> tuple[int, int]:
    """Return the number of nodes and of processes per node."""
    if "LOCAL_WORLD_SIZE" in os.environ:
        local_world_size = int(os.environ["LOCAL_WORLD_SIZE"])
        return int(os.environ["WORLD_SIZE"]) // local_world_size, local_world_size
    node_count = int(os.environ.get("SLURM_STEP_NUM_NODES", 1))
    return node_count, int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) // node_count


def get_launcher_rank() -> int:
    """Return the global rank from the environment, which is known before the process group is."""
    if get_topology() == (1, 1):
        return 0
    return int(os.environ.get("RANK", os.environ.get("SLURM_PROCID", 0)))


def get_rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def get_world_size() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def all_gather[T](value: T) -> list[T]:
    """Return the `value` of every process, in rank order."""
    if get_world_size() == 1:
        return [value]
    values: list[Any] = [None] * get_world_size()
    distributed.all_gather_object(values, value)
    return values


def broadcast_buffers(network: nn.Module) -> None:
    """Copy the batch-norm statistics of rank 0, which are the saved ones, to every rank."""
    buffer: Tensor
    for buffer in network.buffers() if get_world_size() > 1 else ():
        distributed.broadcast(buffer, 0)
