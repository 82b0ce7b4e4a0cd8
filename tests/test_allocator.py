import ctypes
import os
import platform
import subprocess
import sys
from unittest.mock import patch

import pytest
import torch

from capsight import allocator
from capsight.capsules import ClassCapsules, PrimaryCapsules

COUNT_PAGE_FAULTS = """
import resource
from capsight.allocator import keep_freed_memory
keep_freed_memory()
for _ in range(2):
    initial_count = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    block = b"x" * 2**27
    del block
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - initial_count)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is tuned")
def test_freed_memory_is_reused_unless_the_user_has_tuned_malloc():
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith("MALLOC_")
    }
    tuned_faults, user_faults = (
        int(
            subprocess.check_output(
                [sys.executable, "-c", COUNT_PAGE_FAULTS], env=environment | tuning
            )
        )
        for tuning in ({}, {"MALLOC_TRIM_THRESHOLD_": "131072"})
    )
    assert tuned_faults < 10 < user_faults


@torch.no_grad()
def test_layers_do_not_tune_the_allocator(monkeypatch):
    monkeypatch.setattr(allocator, "_tuned_libc", None)
    with patch.object(allocator, "ctypes", spec=ctypes) as mock_ctypes:
        ClassCapsules(2, 3)(PrimaryCapsules(4, 2, (3, 3))(torch.randn(1, 4, 5, 5)))
    mock_ctypes.CDLL.assert_not_called()
