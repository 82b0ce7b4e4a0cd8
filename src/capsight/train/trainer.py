"""The Lightning trainer and its callbacks."""

import logging
import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import lightning
import torch
from rich.progress import Progress

from capsight.errors import CapsightError
from capsight.runtime.device import uses_bfloat16
from capsight.terminal import create_progress_bar
from capsight.train import distributed
from capsight.train.checkpoint import CheckpointWriter
from capsight.train.module import TrainingModule
from capsight.train.reports import write_reports
from capsight.train.run_directory import RunDirectory


def fit_module(
    module: TrainingModule, device: torch.device, directory: RunDirectory, is_resuming: bool
) -> torch.device:
    """Run the remaining rounds, and return this process's device."""
    node_count, local_world_size = distributed.get_topology()
    is_distributed = node_count * local_world_size > 1
    with create_progress_bar() as progress, _isolate_lightning():
        trainer = lightning.Trainer(
            accelerator=device.type,
            devices=local_world_size if device.index is None else [device.index],
            num_nodes=node_count,
            strategy="ddp_find_unused_parameters_true" if is_distributed else "auto",
            use_distributed_sampler=False,
            precision="bf16-mixed" if uses_bfloat16(module.recipe.precision, device) else "32-true",
            accumulate_grad_batches=module.recipe.accumulation_steps,
            max_epochs=module.round_count,
            reload_dataloaders_every_n_epochs=1,
            callbacks=[_ProgressCallback(progress), _RoundEndCallback(directory)],
            plugins=[CheckpointWriter()],
            logger=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        checkpoint_path = directory.checkpoint_path if is_resuming else None
        try:
            trainer.fit(module, ckpt_path=checkpoint_path, weights_only=True)
        except SystemExit as error:  # Lightning exits on SIGTERM and Ctrl-C, maybe with status 0
            raise CapsightError(f"{directory.path}: stopped; the same command resumes") from error
        except (RuntimeError, ValueError, IndexError) as error:
            if module.global_step:
                raise
            # Layer shapes are only checked against the input size by running the network.
            reason = str(error).partition("\n")[0]
            raise CapsightError(
                f"the first training step failed ({reason}); check the recipe's batch, "
                "input size and [model]"
            ) from error
    return trainer.strategy.root_device


@contextmanager
def _isolate_lightning() -> Iterator[None]:
    """Silence Lightning's developer advice, and restore the process's settings afterwards."""
    with warnings.catch_warnings(), ExitStack() as stack:
        warnings.filterwarnings("ignore", module="lightning")
        for name in "lightning", "lightning.pytorch", "lightning.fabric":
            logger = logging.getLogger(name)
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        # After a Ctrl-C, Lightning leaves SIGINT ignored.
        handler = signal.getsignal(signal.SIGINT)
        if handler is not None and threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGINT, handler)
        yield


class _RoundEndCallback(lightning.pytorch.callbacks.Checkpoint):
    """Writes the reports before the checkpoint, since a checkpointed round is never repeated."""

    def __init__(self, directory: RunDirectory) -> None:
        self.directory = directory

    def on_train_epoch_end(self, trainer: lightning.Trainer, module: Any) -> None:
        if trainer.is_global_zero:
            write_reports(module.task, module.history, self.directory, module.recipe.tensorboard)
        trainer.save_checkpoint(self.directory.checkpoint_path, weights_only=False)  # a barrier


class _ProgressCallback(lightning.Callback):
    def __init__(self, progress: Progress) -> None:
        self.progress = progress

    def on_train_start(self, trainer: lightning.Trainer, module: Any) -> None:
        self.task_id = self.progress.add_task("training", visible=trainer.is_global_zero)

    def on_train_batch_end(self, trainer: lightning.Trainer, module: Any, *_: Any) -> None:
        completed = round(module.get_progress() * module.step_count)
        self.progress.update(self.task_id, completed=completed, total=module.step_count)
