"""Threads, worker processes on this machine, or a Ray cluster. A killed worker's job is rerun.

A new worker imports this module before it limits its threads, so NumPy is not imported here.
"""

import logging
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from capsight.errors import CapsightError
from capsight.extras import require_extra

MAX_ATTEMPTS = 3

# Starts a job with the given argument. Its future raises an error if every attempt is killed.
type Submit[T, R] = Callable[[T], Future[R]]


@contextmanager
def open_thread_pool[T, R](
    function: Callable[[T, Callable[[], None]], R], thread_count: int
) -> Iterator[Submit[T, R]]:
    """Run `function` in threads. It must often call its second argument, which cancels it."""
    is_closed = False

    def raise_if_closed() -> None:
        if is_closed:
            raise CancelledError

    threads = ThreadPoolExecutor(thread_count)
    try:
        yield lambda argument: threads.submit(function, argument, raise_if_closed)
    finally:
        is_closed = True
        threads.shutdown(cancel_futures=True)


@contextmanager
def open_local_pool[T, R](function: Callable[[T], R], worker_count: int) -> Iterator[Submit[T, R]]:
    """Run `function` in `worker_count` processes, which share the cores equally.

    One process that dies breaks its whole ProcessPoolExecutor, so each has its own.
    """
    import multiprocessing
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

    requested = os.environ.get("OMP_NUM_THREADS", "")
    core_count = int(requested) if requested.isdecimal() else os.process_cpu_count() or 1
    thread_count = max(1, core_count // worker_count)
    context = multiprocessing.get_context("spawn")
    executors: dict[int, ProcessPoolExecutor] = {}  # by the thread that waits for it
    lock, is_closed = threading.Lock(), False

    def run_with_retries(argument: T) -> R:
        thread_id = threading.get_ident()
        for _ in range(MAX_ATTEMPTS):
            with suppress(BrokenProcessPool):
                with lock:
                    if is_closed:
                        break
                    if thread_id not in executors:
                        executors[thread_id] = ProcessPoolExecutor(
                            1, context, _initialize_worker, (thread_count,)
                        )
                    future = executors[thread_id].submit(function, argument)
                return future.result()
            with lock:
                executors.pop(thread_id).shutdown(wait=False)
        raise CapsightError(f"its worker was killed or crashed {MAX_ATTEMPTS} times")

    with ThreadPoolExecutor(worker_count) as threads:
        try:
            yield lambda argument: threads.submit(run_with_retries, argument)
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
            with lock:
                is_closed = True
                for executor in executors.values():
                    executor.kill_workers()


def _initialize_worker(thread_count: int) -> None:
    os.environ["OMP_NUM_THREADS"] = str(thread_count)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles it
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    import multiprocessing

    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


@contextmanager
def open_ray_pool[T, R](
    function: Callable[[T], R], address: str, uses_gpu: bool
) -> Iterator[Submit[T, R]]:
    """Run `function` as Ray tasks of one core each. An open connection is used and left open."""
    require_extra("ray", "a Ray cluster")
    import ray

    remote_function: Any = ray.remote(function)
    remote_function = remote_function.options(
        num_cpus=1, num_gpus=int(uses_gpu), max_retries=MAX_ATTEMPTS - 1
    )
    pending: dict[Future[R], Any] = {}

    def submit_task(argument: T) -> Future[R]:
        reference = remote_function.remote(argument)
        pending[future := reference.future()] = reference
        future.add_done_callback(pending.pop)
        return future

    with ExitStack() as stack:
        if not ray.is_initialized():
            stack.callback(ray.shutdown)
            _connect_to_ray(address)
        if uses_gpu and not ray.cluster_resources().get("GPU"):
            raise CapsightError(f"{address}: the device is a GPU, and the Ray cluster has none")
        try:
            yield submit_task
        finally:
            for reference in list(pending.values()):
                ray.cancel(reference, force=True)


def _connect_to_ray(address: str) -> None:
    """Only a head node reports usage statistics, and none is started here."""
    import ray

    if address in ("", "local"):
        raise CapsightError(
            f"ray is {address!r}, expected HOST:PORT or auto; use workers for one machine"
        )
    previous_handler = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        cause = str(error).strip().partition("\n")[0] or "no response"
        raise CapsightError(f"{address}: cannot connect to Ray: {cause}") from error
    finally:
        if signal.getsignal(signal.SIGTERM) is not previous_handler:
            signal.signal(signal.SIGTERM, previous_handler)
