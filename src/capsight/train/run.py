"""A training run. The same call resumes a stopped run, and a finished run is never overwritten."""

import dataclasses
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

import torch

from capsight.data.recognise import list_backgrounds, open_data
from capsight.extras import require_extra
from capsight.files.outputs import write_output
from capsight.files.staging import open_staging_directory, remove_partial_files
from capsight.runtime.device import resolve_device
from capsight.train import distributed
from capsight.train.checkpoint import verify_checkpoint
from capsight.train.fingerprint import compute_fingerprint
from capsight.train.module import TrainingModule
from capsight.train.recipe import Recipe
from capsight.train.run_directory import CHECKPOINT_NAME, WEIGHTS_NAME, RunDirectory
from capsight.train.setup import load_initial_weights, prepare_task
from capsight.train.shared_sampler import SharedSampler
from capsight.train.task import BatchSampler, Datasets
from capsight.train.trainer import fit_module
from capsight.weights.file import round_to_storage, save_weights

_MAX_WORKERS = 12


def train(
    recipe: Recipe,
    sources: Sequence[str | Path],
    output_directory: Path,
    backgrounds: Path | None = None,
    device: str = "auto",
    workers: int | None = None,
    shared: SharedSampler | None = None,
) -> Path:
    """Train a model, and return the path of its weights file.

    Args:
        recipe: The training settings.
        sources: Data directories, label files or `synthetic:` names.
        output_directory: The directory of a new run, or of a stopped one with the same inputs.
        backgrounds: A directory of images without people.
        device: A PyTorch device name, or "auto".
        workers: The number of data loader processes; by default chosen for the device.
        shared: A sample cache for consecutive runs, used only without workers.
    """
    directory = RunDirectory(output_directory)
    directory.check_unfinished()
    if recipe.tensorboard:
        require_extra("tensorboard", "tensorboard=true")
    torch_device = resolve_device(device)
    datasets = [
        open_data(source, recipe.validation, recipe.fold, backgrounds) for source in sources
    ]
    if workers is None:
        is_generated = not shared and all(dataset.generated for dataset in datasets)
        workers = _get_default_worker_count(torch_device, is_generated)
    shared = None if workers else shared  # workers do not share memory
    is_rank_zero = distributed.get_launcher_rank() == 0

    with ExitStack() as stack:
        stack.enter_context(_fork_random_state(torch_device))
        fingerprint = compute_fingerprint(recipe, sources, datasets, backgrounds)
        names = [dataset.name for dataset in datasets]
        if is_resuming := directory.exists(CHECKPOINT_NAME):
            # A renamed data directory keeps its original name in the columns of the log.
            names = directory.check_same_run(recipe, names, fingerprint)
        training_datasets = []
        for source, name, dataset in zip(sources, names, datasets, strict=True):
            cached = shared.cache_dataset(dataset, (source, backgrounds)) if shared else dataset
            training_datasets.append(recipe.subset.apply(dataclasses.replace(cached, name=name)))
        cache_directory = stack.enter_context(_open_cache_directory())
        task = prepare_task(
            recipe, training_datasets, list_backgrounds(backgrounds), cache_directory
        )
        if shared and not isinstance(task.sampler, BatchSampler):
            shared.set_sampler(task.sampler, recipe, [*sources, backgrounds])
            task.sampler = shared
        module = TrainingModule(recipe, task, workers)

        if not is_resuming:
            load_initial_weights(task, recipe)
        if is_rank_zero:  # only now, so that invalid inputs create no directory
            stack.enter_context(directory.lock_run(is_resuming))
        if is_resuming:
            history = verify_checkpoint(directory.checkpoint_path, module)
            if is_rank_zero:
                directory.resume_run(fingerprint, history)
        elif is_rank_zero:
            directory.start_run(recipe, names, fingerprint)
        torch_device = fit_module(module, torch_device, directory, is_resuming)
        _save_best_weights(module, torch_device, directory)
    return output_directory / WEIGHTS_NAME


def check_same_run(
    directory: Path,
    recipe: Recipe,
    datasets: Datasets,
    sources: Sequence[str | Path],
    backgrounds: Path | None = None,
) -> None:
    """Raise CapsightError unless the run in `directory` had this recipe and this data.

    `datasets` are the unmodified results of `open_data` for `sources`.
    """
    fingerprint = compute_fingerprint(recipe, sources, datasets, backgrounds)
    names = [dataset.name for dataset in datasets]
    RunDirectory(directory).check_same_run(recipe, names, fingerprint)


def _save_best_weights(
    module: TrainingModule, device: torch.device, directory: RunDirectory
) -> None:
    network, storage = module.task.network, module.recipe.storage
    network.load_state_dict(module.best["weights"])
    round_to_storage(network, storage)  # so that the card's metrics are those of the file
    network.to(device)
    card = module.task.create_final_card(
        module.best.get("figures") if storage == "float32" else None
    )
    if distributed.get_rank() == 0:
        with write_output(directory.path / WEIGHTS_NAME) as path:
            save_weights(path, network, card, storage)
        directory.remove_output(CHECKPOINT_NAME)


@contextmanager
def _open_cache_directory() -> Iterator[Path]:
    """Yield a private temporary directory, after deleting those that killed runs left."""
    parent = Path(tempfile.gettempdir())
    remove_partial_files(parent)
    with open_staging_directory(parent) as directory:
        directory.chmod(0o700)
        yield directory


def _fork_random_state(device: torch.device) -> AbstractContextManager[None]:
    """Restore the caller's random generators on exit, since training seeds them."""
    # Each rank of a distributed run would otherwise open a context on device 0.
    is_local_gpu = device.type == "cuda" and distributed.get_topology() == (1, 1)
    return torch.random.fork_rng([device] if is_local_gpu else [], device_type="cuda")


def _get_default_worker_count(device: torch.device, is_generated: bool) -> int:
    spare_cores = max(0, (os.cpu_count() or 1) // distributed.get_topology()[1] - 1)
    if device.type == "cpu":  # workers take cores from the network, which only rendering justifies
        return min(spare_cores, int(is_generated))
    return min(spare_cores, _MAX_WORKERS)
