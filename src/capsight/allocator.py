"""Reuse of freed memory, where the C library is glibc."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from malloc.h
_DEFAULT_MMAP_MAX = 65536
_MAX_RETAINED_BYTES = 2**31 - 1

_tuned_libc: ctypes.CDLL | None = None


def keep_freed_memory() -> None:
    """Make glibc retain up to 2 GB of freed memory, unless the user has tuned it already.

    By default it unmaps each large tensor and maps the next one anew, and the page faults can cost
    as much as the arithmetic. The setting applies to the whole process, so library code must not
    call this function.
    """
    global _tuned_libc
    is_tuned = any(name.startswith(("MALLOC_MMAP_", "MALLOC_TRIM_")) for name in os.environ)
    is_tuned |= "glibc.malloc" in os.environ.get("GLIBC_TUNABLES", "")
    if not is_tuned and platform.libc_ver()[0] == "glibc":
        _tuned_libc = ctypes.CDLL(None)
        _tuned_libc.mallopt(_M_MMAP_MAX, 0)
        _tuned_libc.mallopt(_M_TRIM_THRESHOLD, _MAX_RETAINED_BYTES)


@contextmanager
def suspend_memory_reuse() -> Iterator[None]:
    """Suspend `keep_freed_memory` for long-lived tensors, which would fragment the heap.

    It does nothing in a process that has not called that function.
    """
    if (libc := _tuned_libc) is None:
        yield
        return
    libc.mallopt(_M_MMAP_MAX, _DEFAULT_MMAP_MAX)
    try:
        yield
    finally:
        libc.mallopt(_M_MMAP_MAX, 0)
