"""One Lightning module for every task. A Lightning epoch is one round of the recipe."""

import math
import time
from collections import defaultdict
from importlib.util import find_spec
from typing import Any

import lightning
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, default_collate

from capsight.errors import CapsightError, format_error
from capsight.train import distributed
from capsight.train.optimizer import compute_learning_rate_factor, create_optimizer
from capsight.train.recipe import Recipe
from capsight.train.task import BatchSampler, Sampler, Task, TrainingSample
from capsight.train.validation import Metrics, compute_monitored_metric

# Elapsed time advances the schedule only after this fraction of the time limit, so a run that is
# fast enough stays deterministic.
_GRACE_FRACTION = 0.25
# Reading a loss waits for the accelerator, so the losses of this many batches are read together.
_ACCELERATOR_READ_INTERVAL = 32


class _SamplerDataset(Dataset):
    """Returns errors as values, because a DataLoader worker adds a traceback to the message."""

    def __init__(self, sampler: Sampler) -> None:
        self.sampler = sampler

    def __getitem__(self, index: int) -> TrainingSample | CapsightError:
        try:
            return self.sampler[index]
        except (CapsightError, OSError) as error:
            return CapsightError(format_error(error))


class _BatchDataset(Dataset):
    def __init__(self, sampler: BatchSampler, batch_size: int) -> None:
        self.sampler, self.batch_size = sampler, batch_size

    def __getitem__(self, first_index: int) -> dict[str, Tensor]:
        return self.sampler.sample_batch(first_index, self.batch_size)


def _collate_or_get_error(samples: list[Any]) -> Any:
    errors = (sample for sample in samples if isinstance(sample, CapsightError))
    return next(errors, None) or default_collate(samples)


def _check_finite(name: str, value: float, step: int) -> None:
    if not math.isfinite(value):
        raise CapsightError(f"step {step}: {name} is not finite; lower optimiser.rate")


class TrainingModule(lightning.LightningModule):
    """Trains a task, and keeps the weights of the round with the best monitored metric."""

    def __init__(self, recipe: Recipe, task: Task, worker_count: int) -> None:
        super().__init__()
        self.recipe, self.task, self.worker_count = recipe, task, worker_count
        self.objective = task.objective
        self.step_count = recipe.get_step_count(
            sum(len(dataset.splits["train"]) for dataset in task.labeled_datasets)
        )
        self.round_count = min(recipe.round_count, self.step_count)
        self.history: list[dict[str, float]] = []  # one row per round
        # Stored checkpoint keys: "merit" is the monitored metric, and "figures" all metrics.
        self.best: dict[str, Any] = {"merit": -math.inf}
        # The sum of each loss term in this round, and the count "batches".
        self.loss_sums: dict[str, float] = defaultdict(float)
        self.unread_losses: list[tuple[int, list[str], Tensor]] = []  # step, names, values
        self.elapsed_seconds, self.last_clock_time = 0.0, 0.0
        self.loading_seconds = 0.0  # in this round
        if recipe.freeze_encoder:
            self.task.network.encoder.requires_grad_(False)

    def get_progress(self) -> float:
        """Return the larger of the progress by steps and by time limit, in [0, 1]."""
        limit = self.recipe.time_limit_minutes
        time_fraction = self.elapsed_seconds / (60 * limit) if limit else 0.0
        time_progress = (time_fraction - _GRACE_FRACTION) / (1 - _GRACE_FRACTION)
        return min(1.0, max(self.global_step / self.step_count, time_progress))

    def on_fit_start(self) -> None:
        if isinstance(self.task.sampler, BatchSampler):
            self.task.sampler.prepare_device(self.device, self.worker_count)
        if self.recipe.compile and self.device.type == "cuda" and find_spec("triton"):
            self.task.compile_modules()

    def train_dataloader(self) -> DataLoader:
        """Each step gets the same samples, whatever the world size and accumulation steps."""
        batch_size, world_size = self.recipe.batch_size, distributed.get_world_size()
        shard_count = self.recipe.accumulation_steps * world_size
        if batch_size % shard_count:
            raise CapsightError(
                f"batch is {batch_size}, expected a multiple of {shard_count} (accumulate x ranks)"
            )
        start_step, end_step = (
            self.step_count * (self.current_epoch + end) // self.round_count for end in (0, 1)
        )
        sampler, shard_size = self.task.sampler, batch_size // shard_count
        if isinstance(sampler, BatchSampler):
            first_indices = range(start_step * batch_size, end_step * batch_size, shard_size)
            return DataLoader(
                _BatchDataset(sampler, shard_size),
                batch_size=None,
                sampler=first_indices[distributed.get_rank() :: world_size],
            )
        return DataLoader(
            _SamplerDataset(sampler),
            shard_size,
            sampler=range(
                start_step * batch_size + distributed.get_rank(), end_step * batch_size, world_size
            ),
            collate_fn=_collate_or_get_error,
            num_workers=self.worker_count,
            pin_memory=self.device.type == "cuda",
        )

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return create_optimizer(self.objective, self.task.network, self.recipe.optimizer)

    def on_train_epoch_start(self) -> None:
        self.objective.train()
        if self.recipe.freeze_encoder:
            self.task.network.encoder.eval()
        self._advance_clock()

    def on_train_batch_start(self, batch: Any, index: int) -> None:
        if isinstance(batch, CapsightError):
            raise batch
        self.loading_seconds += self._advance_clock()

    def training_step(self, batch: dict[str, Tensor], index: int) -> Tensor:
        if index == 0:  # reseed per round, so that a resumed run has the same dropout masks
            torch.manual_seed(
                self.recipe.seed + self.global_step + 1 + distributed.get_rank() * self.step_count
            )
        loss_terms = self.objective(batch, self.get_progress())
        values = torch.stack([term.detach().float() for term in loss_terms.values()])
        self.unread_losses.append((self.global_step + 1, list(loss_terms), values))
        if values.is_cpu or len(self.unread_losses) >= _ACCELERATOR_READ_INTERVAL:
            self._read_losses()
        return loss_terms["loss"]

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        settings = self.recipe.optimizer
        factor = compute_learning_rate_factor(settings, self.get_progress(), self.step_count)
        for group in optimizer.param_groups:
            group["lr"] = factor * group["initial_lr"]
        # Lightning's gradient clipping does not support fused optimizers.
        if settings.max_gradient_norm:
            torch.nn.utils.clip_grad_norm_(self.parameters(), settings.max_gradient_norm)

    def on_train_batch_end(self, outputs: Any, batch: Any, index: int) -> None:
        self._advance_clock()
        if self.recipe.time_limit_minutes:
            self.elapsed_seconds = distributed.all_gather(self.elapsed_seconds)[0]
            self.trainer.should_stop = self.get_progress() >= 1

    def on_train_epoch_end(self) -> None:
        self._read_losses()
        network = self.task.network
        max_weight = torch.nn.utils.get_total_norm(network.parameters(), math.inf)
        _check_finite("a weight", max_weight.item(), self.global_step + 1)
        distributed.broadcast_buffers(network)
        metrics = self.task.compute_metrics()
        self.history.append(self._create_log_row(metrics))
        self.loss_sums.clear()
        self.loading_seconds = 0.0

        if (monitored_metric := compute_monitored_metric(metrics)) >= self.best["merit"]:
            weights = {key: value.cpu().clone() for key, value in network.state_dict().items()}
            self.best = {"merit": monitored_metric, "weights": weights, "figures": metrics}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint |= {"history": self.history, "best": self.best, "seconds": self.elapsed_seconds}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.history, self.best = checkpoint["history"], checkpoint["best"]
        self.elapsed_seconds = checkpoint.get("seconds", 0.0)
        limit = self.recipe.time_limit_minutes
        if limit and self.elapsed_seconds >= 60 * limit:
            self.trainer.fit_loop.max_epochs = len(self.history)

    def on_train_start(self) -> None:
        self.last_clock_time = time.monotonic()

    def _advance_clock(self) -> float:
        now, previous = time.monotonic(), self.last_clock_time
        self.elapsed_seconds, self.last_clock_time = self.elapsed_seconds + now - previous, now
        return now - previous

    def _read_losses(self) -> None:
        for step, names, tensor in self.unread_losses:
            values = dict(zip(names, tensor.tolist(), strict=True))
            for name, value in reversed(values.items()):
                _check_finite(f"the loss {name!r}" if name != "loss" else "the loss", value, step)
            for name, value in (values | {"batches": 1}).items():
                self.loss_sums[name] += value
        self.unread_losses.clear()

    def _create_log_row(self, metrics: Metrics) -> dict[str, float]:
        sums_by_rank = distributed.all_gather(dict(self.loss_sums))
        loss_sums = {
            name: sum(rank_sums[name] for rank_sums in sums_by_rank) for name in self.loss_sums
        }
        batch_count = loss_sums.pop("batches")
        row = {
            "step": self.global_step,
            "seconds": self.elapsed_seconds,
            "loading": self.loading_seconds,
        }
        row |= {name: value / batch_count for name, value in loss_sums.items()}
        for dataset_name, scores in metrics.items():
            row |= {
                f"{dataset_name}: {key}": value for key, value in scores.items() if key != "samples"
            }
        return row
