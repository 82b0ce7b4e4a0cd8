"""Compiled models in the user's cache directory. An unusable cache only costs compilation time.

OpenVINO's own cache needs the graph to be built first, and has no checksum.
"""

import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import platformdirs

from capsight.files.atomic import atomic_write

_MAX_FILE_COUNT = 8
_CHECKSUM_BYTES = 4


class CompiledBlob(NamedTuple):
    output_names: list[str]
    content: bytes | memoryview


def read_cached_model(key: str) -> CompiledBlob | None:
    """Return the entry `key`, unless it is missing or damaged."""
    try:
        data = (_get_cache_directory() / key).read_bytes()
    except OSError, RuntimeError:  # the latter without a home directory
        return None
    if data[:_CHECKSUM_BYTES] != _compute_checksum(key, memoryview(data)[_CHECKSUM_BYTES:]):
        return None
    names_end = data.index(b"\n", _CHECKSUM_BYTES)
    names = data[_CHECKSUM_BYTES:names_end].decode().split("\t")
    return CompiledBlob(names, memoryview(data)[names_end + 1 :])


def write_cached_model(key: str, export_model: Callable[[], CompiledBlob]) -> None:
    """Replace the entry `key` atomically, and delete the oldest entries."""
    with suppress(OSError, RuntimeError):
        directory = _get_cache_directory()
        directory.mkdir(exist_ok=True)
        with atomic_write(directory / key) as path, path.open("wb") as file:
            names, content = export_model()
            data = "\t".join(names).encode() + b"\n" + content
            file.writelines([_compute_checksum(key, data), data])
        paths = sorted(directory.iterdir(), key=lambda path: path.stat().st_mtime)
        for path in paths[:-_MAX_FILE_COUNT]:
            path.unlink()


def _get_cache_directory() -> Path:
    return platformdirs.user_cache_path("capsight", False, ensure_exists=True) / "openvino"


def _compute_checksum(key: str, data: bytes | memoryview) -> bytes:
    return zlib.crc32(data, zlib.crc32(key.encode())).to_bytes(_CHECKSUM_BYTES)
