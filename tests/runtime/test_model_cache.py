import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from capsight.runtime import load_backend, model_cache, openvino_backend
from capsight.runtime.loading import supports_int8
from capsight.runtime.model_cache import CompiledBlob, read_cached_model, write_cached_model

BLOB = CompiledBlob(["scores", "boxes"], b"first line\nsecond line")


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda *_, **__: tmp_path)
    return tmp_path / "openvino"


def test_every_truncation_and_changed_byte_is_a_cache_miss(cache_directory):
    write_cached_model("key", lambda: BLOB)
    assert read_cached_model("key") == BLOB
    data = (path := cache_directory / "key").read_bytes()
    for index, value in enumerate(data):
        for damaged in data[:index], data[:index] + bytes([value ^ 1]) + data[index + 1 :]:
            path.write_bytes(damaged)
            assert read_cached_model("key") is None


def test_unwritable_cache_exports_nothing(cache_directory):
    cache_directory.touch()
    write_cached_model("key", pytest.fail)
    assert read_cached_model("key") is None


def test_concurrent_writers_leave_one_valid_entry(cache_directory):
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: write_cached_model("key", lambda: BLOB), range(40)))
    assert [path.name for path in cache_directory.iterdir()] == ["key"]
    assert read_cached_model("key") == BLOB


def test_oldest_entries_are_deleted(cache_directory, monkeypatch):
    monkeypatch.setattr(model_cache, "_MAX_FILE_COUNT", 2)
    for seconds, key in enumerate("cba"):
        write_cached_model(key, lambda: BLOB)
        os.utime(cache_directory / key, (seconds, seconds))
    assert sorted(path.name for path in cache_directory.iterdir()) == ["a", "b"]


@pytest.mark.skipif(not supports_int8(), reason="int8 needs an x86-64 CPU")
def test_cached_model_equals_the_compiled_one_and_replaces_an_invalid_entry(
    cache_directory, monkeypatch
):
    backend = load_backend("pose", "cpu")
    side = backend.card.preprocessing.side
    inputs = {"images": np.random.default_rng(0).integers(0, 256, (3, side, side, 3), np.uint8)}
    expected = backend.run(inputs)
    (path,) = cache_directory.iterdir()
    write_cached_model(path.name, lambda: BLOB)  # its checksum is valid, but it is no model
    np.testing.assert_equal(load_backend("pose", "cpu").run(inputs), expected)

    monkeypatch.setattr(openvino_backend, "build_openvino_model", pytest.fail)
    for thread_count in 1, 2:
        monkeypatch.setattr(openvino_backend, "_get_thread_count", lambda n=thread_count: n)
        backend = load_backend("pose", "cpu")
        np.testing.assert_equal(backend.run(inputs), expected)
        compiled = backend._requests[0].get_compiled_model()
        assert compiled.get_property("NUM_STREAMS") == min(thread_count, os.process_cpu_count())
