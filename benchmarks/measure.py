"""One case's time and memory, measured in a separate process."""

import multiprocessing
import resource
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from typing import NamedTuple

import torch
from torch import Tensor

from benchmarks.cases import CASES, Settings, Workload
from benchmarks.plain import use_plain_pytorch
from capsight.allocator import keep_freed_memory

_MIN_SECONDS = 2.0  # total duration of the timed runs, of which there are at least two


class Measurement(NamedTuple):
    seconds: float  # the median
    peak_bytes: int  # above that of the idle process
    saved_bytes: int  # kept by the forward pass for the backward one


def measure_case(case_index: int, settings: Settings) -> Measurement:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    with ProcessPoolExecutor(1, context) as executor:
        return executor.submit(_measure_in_process, case_index, settings).result()


def _measure_in_process(case_index: int, settings: Settings) -> Measurement:
    torch.manual_seed(0)
    keep_freed_memory()  # as the command does, and for the baseline too
    idle_bytes = _get_peak_bytes(settings.device)
    with use_plain_pytorch() if settings.is_baseline else nullcontext():
        workload = CASES[case_index].create_workload(settings)
        saved_bytes = count_saved_bytes(workload)  # this run also compiles and fills the caches
        durations: list[float] = []
        while len(durations) < 2 or sum(durations) < _MIN_SECONDS:
            start = _read_synchronized_clock(settings.device)
            workload()
            durations.append(_read_synchronized_clock(settings.device) - start)
    return Measurement(
        statistics.median_low(durations), _get_peak_bytes(settings.device) - idle_bytes, saved_bytes
    )


def count_saved_bytes(workload: Workload) -> int:
    storages = {}

    def record_storage(tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        storages[storage.data_ptr()] = storage.nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(record_storage, lambda tensor: tensor):
        workload()
    return sum(storages.values())


def _read_synchronized_clock(device: torch.device) -> float:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
    return time.perf_counter()


def _get_peak_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit
