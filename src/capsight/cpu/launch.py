"""The one function through which Numba kernels are launched.

A kernel is `kernel(part, part_count, sizes, arrays, ...)` and processes one of `part_count` equal
parts of the batch. Each has a parallel wrapper of its own, since Numba cannot cache a function
that takes or closes over another.
"""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Arrays = tuple[NDArray[np.float32], ...]
Sizes = tuple[int, ...]

# Waking a thread takes about as long as processing this many capsule votes.
_VOTES_PER_THREAD = 8192
# Numba's fallback thread pool aborts the process if two threads launch work at once.
_launch_lock = threading.Lock()
_EMPTY_ARRAY = np.empty(0, np.float32)


def count_threads(item_count: int, vote_count: int) -> int:
    """The threads to use for `item_count` independent items that cost `vote_count` votes in all."""
    return max(1, min(torch.get_num_threads(), item_count, vote_count // _VOTES_PER_THREAD))


def launch_kernel(
    kernel: Callable[..., None],
    parallel_kernel: Callable[..., None],
    thread_count: int,
    sizes: Sizes,
    tensors: Sequence[Tensor | None],
    *arguments: Any,
) -> None:
    """Run a kernel on contiguous `tensors` as flat arrays; None becomes an empty array."""
    arrays = tuple(_EMPTY_ARRAY if x is None else x.detach().numpy().ravel() for x in tensors)
    if thread_count == 1:
        # Also the path in data-loader workers, where a forked OpenMP pool would abort.
        kernel(0, 1, sizes, arrays, *arguments)
        return
    with _launch_lock:
        torch_threads = torch.get_num_threads()
        numba.set_num_threads(min(torch_threads, numba.config.NUMBA_NUM_THREADS))
        parallel_kernel(thread_count, sizes, arrays, *arguments)
        if torch.get_num_threads() != torch_threads:  # Numba's start-up resets OpenMP's count
            torch.set_num_threads(torch_threads)
