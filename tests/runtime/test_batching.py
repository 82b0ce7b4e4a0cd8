"""Batches of crops from several threads and files, as on a GPU."""

import shutil
import threading
import time
import warnings
from concurrent.futures import CancelledError, ThreadPoolExecutor
from itertools import count

import numpy as np
import pytest
import torch

from capsight import AnalysisOptions, CapsightError, PoseOptions, run_batch
from capsight.batch.pools import open_thread_pool
from capsight.runtime import Backend, load_backend
from capsight.runtime.batching import BatchingBackend
from capsight.runtime.torch_backend import TorchBackend
from tests.batch.test_workers import read_tree
from tests.fixtures import MEDIA

requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


class RecordingBackend(Backend):
    """Records its batches, and delays the first one until `is_ready()`."""

    precision = "float32"

    def __init__(self, compute, card=None):
        self.compute, self.card, self.batches, self.is_ready = compute, card, [], lambda: True

    def get_network(self):
        raise NotImplementedError

    def _compute_outputs(self, inputs, outputs):
        self.batches.append(inputs["images"])
        deadline = time.monotonic() + 60
        while len(self.batches) == 1 and not self.is_ready():
            assert time.monotonic() < deadline
            time.sleep(0.001)
        return self.compute(inputs, outputs)


def compute_statistics(inputs, outputs):
    pixels = inputs["images"].reshape(len(inputs["images"]), -1).astype(np.float32)
    if (pixels == 255).any():
        raise CapsightError("out of memory")
    arrays = {"max": pixels.max(1), "sum": pixels.sum(1)}
    return {name: arrays[name] for name in outputs or arrays}


def create_images(values, side=1):
    return np.array([np.full((side, side, 3), value, np.uint8) for value in values])


def run_while_busy(calls):
    """Queue `calls` in order while the backend runs another batch."""
    recorder = RecordingBackend(compute_statistics)
    backend, is_queued = BatchingBackend(recorder, 4), threading.Event()
    recorder.is_ready = is_queued.is_set
    with ThreadPoolExecutor(len(calls) + 1) as threads:
        futures = []
        for index, (images, names) in enumerate([(create_images([99]), None), *calls]):
            futures.append(threads.submit(backend.run, {"images": images}, names))
            while not recorder.batches or len(backend._pending) < index:
                time.sleep(0.001)
        is_queued.set()
    return backend, [batch[:, 0, 0, 0].tolist() for batch in recorder.batches[1:]], futures[1:]


def test_waiting_calls_share_batches_of_one_size():
    _, batches, futures = run_while_busy([
        (create_images([1, 2, 3]), ["max"]),
        (create_images([4, 5]), ["sum"]),
        (create_images([6], side=2), None),
    ])  # fmt: skip
    assert batches == [[1, 2, 3, 4], [5, 0, 0, 0], [6, 0, 0, 0]]
    results = [{name: array.tolist() for name, array in f.result().items()} for f in futures]
    assert results == [{"max": [1, 2, 3]}, {"sum": [12, 15]}, {"max": [6], "sum": [72]}]


def test_an_error_reaches_every_caller_of_its_batch_and_no_other():
    backend, _, futures = run_while_busy([(create_images([v]), None) for v in (1, 255)])
    assert [str(future.exception()) for future in futures] == ["out of memory"] * 2
    assert backend.run({"images": create_images([7])})["max"].tolist() == [7]


def copy_inputs(directory):
    directory.mkdir()
    for name in "clean.mp4", "truncated.avi", "clean.png":
        shutil.copy(MEDIA / name, directory)
    (directory / "corrupt.mp4").write_bytes(b"corrupt")
    return directory


def assert_equals_serial_run(tmp_path, monkeypatch, options):
    inputs, trees = copy_inputs(tmp_path / "inputs"), []
    for name in "concurrent", "serial":
        with warnings.catch_warnings(record=True, action="always") as caught:
            summary = run_batch(inputs, tmp_path / name, options)
        assert [each.source for each in summary.failures] == [str(inputs / "corrupt.mp4")]
        assert ["truncated.avi" in str(each.message) for each in caught] == [True]
        trees.append(read_tree(tmp_path / name))
        monkeypatch.setattr(BatchingBackend, "max_callers", 1)
    assert trees[0] == trees[1]


@pytest.mark.parametrize("options_type", [PoseOptions, AnalysisOptions])
def test_files_share_batches_and_equal_a_serial_run(tmp_path, monkeypatch, options_type):
    network = load_backend("pose", "cpu")
    recorder = RecordingBackend(network._compute_outputs, network.card)
    backend, merged_counts = BatchingBackend(recorder, 4), []
    recorder.is_ready = lambda: merged_counts[0] + len(backend._pending) >= 3
    run_requests = backend._run_requests

    def count_requests(requests):
        merged_counts.append(len(requests))
        run_requests(requests)

    monkeypatch.setattr(backend, "_run_requests", count_requests)
    monkeypatch.setattr("capsight.predict.load_backend", lambda *_: backend)
    assert_equals_serial_run(tmp_path, monkeypatch, options_type(boxes="whole"))
    assert max(merged_counts) >= 2


def test_closing_a_thread_pool_cancels_its_jobs():
    has_started = threading.Event()

    def run_forever(_, on_frame):
        for _ in count():
            has_started.set()
            on_frame()

    with open_thread_pool(run_forever, 1) as submit:
        running, queued = submit(None), submit(None)
        has_started.wait()
    assert isinstance(running.exception(), CancelledError)
    assert queued.cancelled() or isinstance(queued.exception(), CancelledError)


@requires_cuda
def test_cuda_outputs_do_not_depend_on_the_batch():
    backend = load_backend("pose", "cuda", "float32")
    side = backend.card.preprocessing.side
    images = np.random.default_rng(0).integers(0, 256, (35, side, side, 3), np.uint8)
    together = backend.run({"images": images})
    for index in 0, 17, 34:
        for name, array in backend.run({"images": images[index, None]}).items():
            np.testing.assert_array_equal(array[0], together[name][index])
    unpadded = TorchBackend(backend.get_network(), backend.card, "float32")
    expected = unpadded.run({"images": images[:32]})["heatmaps"]
    np.testing.assert_allclose(together["heatmaps"][:32], expected, atol=1e-3)


@requires_cuda
def test_cuda_files_equal_a_serial_run(tmp_path, monkeypatch):
    assert_equals_serial_run(tmp_path, monkeypatch, PoseOptions(boxes="whole", device="cuda"))
