import os

import pytest
import torch

# Triton reads this when it is first imported, which `torch.compile` may do in any test.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture
def triton_device():
    """The GPU if there is one; otherwise the CPU, where Triton's interpreter runs the kernels."""
    pytest.importorskip("triton")
    return "cuda" if torch.cuda.is_available() else "cpu"
