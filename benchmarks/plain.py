"""The baseline: the same networks with every vote stored and with PyTorch's own layers."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from torch.nn import functional

from capsight.convolution import Convolution


@contextmanager
def use_plain_pytorch() -> Iterator[None]:
    replacements = {
        "capsight.runtime.optimize.has_onednn": lambda *_: False,
        "capsight.capsules.backends.select_backend": lambda _: "reference",
        "capsight.models.capsulepose.encoders._instance_norm": functional.instance_norm,
        "capsight.models.capsulepose.encoders._apply_dropout": functional.dropout,
    }
    with ExitStack() as stack:
        stack.enter_context(patch.object(Convolution, "_select_onednn_dtype", lambda *_: None))
        for name, replacement in replacements.items():
            stack.enter_context(patch(name, replacement))
        yield
