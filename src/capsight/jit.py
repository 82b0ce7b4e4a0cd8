"""Numba compilation with a disk cache."""

from collections.abc import Callable
from typing import Any

import numba


def jit(
    *, parallel: bool = False, inline: bool = False, fastmath: bool = False
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Numba caches beside the source, or in the user's cache directory if that is read-only.

    `inline` copies the function into its callers, which specializes it for constant arguments.
    """
    options = {"nogil": True, "parallel": parallel, "forceinline": inline, "fastmath": fastmath}

    def decorate_function(function: Callable[..., Any]) -> Callable[..., Any]:
        try:
            return numba.njit(function, cache=True, **options)
        except RuntimeError:  # no cache directory is writable, so each process compiles
            return numba.njit(function, **options)

    return decorate_function
