"""Reading and writing a run's Lightning checkpoint."""

import io
import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins import TorchCheckpointIO
from torch import nn

from capsight.errors import CapsightError
from capsight.files.outputs import write_output

_REQUIRED_KEYS = {"state_dict", "optimizer_states", "history", "best"}


class CheckpointWriter(TorchCheckpointIO):
    """Writes atomically, and only over an unchanged checkpoint. Lightning calls it on rank 0."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        torch.save(checkpoint, buffer := io.BytesIO())  # to a file, it would hide a full disk
        with write_output(Path(path)) as temporary_path:
            temporary_path.write_bytes(buffer.getvalue())


def verify_checkpoint(path: Path, module: nn.Module) -> list[dict[str, float]]:
    """Return the checkpoint's history, or raise if it is damaged or does not fit `module`."""
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is not None:
                raise zipfile.BadZipFile
        checkpoint = torch.load(path, "cpu", weights_only=True, mmap=True)
    except (
        zipfile.BadZipFile,
        pickle.UnpicklingError,
        RuntimeError,
        ValueError,
        EOFError,
    ) as error:
        raise CapsightError(f"{path}: the checkpoint is damaged; delete it to restart") from error
    if not (isinstance(checkpoint, dict) and checkpoint.keys() >= _REQUIRED_KEYS):
        raise CapsightError(f"{path}: not a Capsight checkpoint; give another directory")
    actual, expected = (
        {name: tuple(tensor.shape) for name, tensor in state.items()}
        for state in (checkpoint["state_dict"], module.state_dict())
    )
    for name in expected | actual:
        if actual.get(name) != expected.get(name):
            raise CapsightError(
                f"{path}: trained on other data or settings: {name} has shape "
                f"{actual.get(name)}, expected {expected.get(name)}; give another directory"
            )
    return checkpoint["history"]
