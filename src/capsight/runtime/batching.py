"""Merging of the calls that several threads make to one backend into common batches."""

import threading
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple, override

import numpy as np

from capsight.runtime.backend import Arrays, Backend

_MAX_CALLERS = 4  # each holds decoded frames, and they share the interpreter lock


class _Request(NamedTuple):
    images: np.ndarray
    output_names: Collection[str] | None
    result: Future[Arrays]


class BatchingBackend(Backend):
    """Runs the `images` of all waiting callers together, in batches of exactly `batch_size`.

    A GPU selects its kernels, and thus its rounding, by the size of a batch. With one size, an
    image's outputs do not depend on which other images are waiting. No caller waits for a batch to
    fill: it is padded.
    """

    max_callers = _MAX_CALLERS

    def __init__(self, backend: Backend, batch_size: int) -> None:
        self.card, self.precision = backend.card, backend.precision
        self._backend, self._batch_size = backend, batch_size
        self._pending = deque[_Request]()
        self._lock = threading.Lock()

    @override
    def get_network(self) -> Any:
        return self._backend.get_network()

    @override
    def _compute_outputs(
        self, inputs: Mapping[str, np.ndarray], outputs: Collection[str] | None
    ) -> Arrays:
        request = _Request(inputs["images"], outputs, Future())
        self._pending.append(request)
        with self._lock:  # its holder runs the requests that have arrived meanwhile, too
            while not request.result.done():
                self._run_requests(self._take_requests())
        return request.result.result()

    def _take_requests(self) -> list[_Request]:
        """Remove the oldest request, and the following ones with its image size."""
        requests = [self._pending.popleft()]
        while self._pending and self._pending[0].images.shape[1:] == requests[0].images.shape[1:]:
            requests.append(self._pending.popleft())
        return requests

    def _run_requests(self, requests: Sequence[_Request]) -> None:
        name_lists = [each.output_names for each in requests if each.output_names is not None]
        names = set[str]().union(*name_lists) if len(name_lists) == len(requests) else None
        try:
            arrays = self._run_batches(np.concatenate([each.images for each in requests]), names)
        except BaseException as error:
            for request in requests:
                request.result.set_exception(error)
            raise
        start = 0
        for request in requests:
            rows = slice(start, start := start + len(request.images))
            request.result.set_result({name: array[rows] for name, array in arrays.items()})

    def _run_batches(self, images: np.ndarray, names: Collection[str] | None) -> Arrays:
        results = []
        for start in range(0, len(images), self._batch_size):
            rows = images[start : start + self._batch_size]
            batch = np.zeros((self._batch_size, *images.shape[1:]), images.dtype)
            batch[: len(rows)] = rows
            arrays = self._backend._compute_outputs({"images": batch}, names)
            results.append({name: array[: len(rows)] for name, array in arrays.items()})
        return {name: np.concatenate([each[name] for each in results]) for name in results[0]}
