"""The lifter's training loop."""

import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file

from capsight.kinematics.features import JOINT_CHANNELS
from capsight.train.lifter.errors_2d import ErrorModel
from capsight.train.lifter.exercises import generate_exercise
from capsight.train.lifter.motions import Motions, is_validation_clip
from capsight.train.lifter.network import Lifter, compute_loss
from capsight.train.lifter.sampler import Batch, WindowSampler

_CHECKPOINT_INTERVAL = 500  # steps
_VALIDATION_WINDOW_COUNT = 512
_CREDIT = "CMU motion capture (mocap.cs.cmu.edu, funded by NSF EIA-0196217)"


@dataclass(frozen=True)
class TrainingOptions:
    steps: int = 5000
    batch_size: int = 48
    learning_rate: float = 4e-3
    width: int = 192
    depth: int = 5
    exercise_count: int = 900  # generated clips of 5 s
    temporal: bool = True  # False trains a single-frame control
    muon: bool = True  # False uses AdamW for the hidden matrices too
    initial_weights: Path | None = None
    seed: int = 0


def create_samplers(
    motions: Motions, error_model: ErrorModel, exercise_count: int
) -> tuple[WindowSampler, WindowSampler]:
    """Return samplers for training and validation, which share no subject."""
    clips = motions.get_clips()
    validation = {name: clips.pop(name) for name in [*clips] if is_validation_clip(name)}
    rng, recorded = np.random.default_rng(0), [*clips.values()]
    for index in range(exercise_count):
        clips[f"0_{index}"] = generate_exercise(recorded[rng.integers(len(recorded))], rng)
    return (
        WindowSampler(Motions.from_clips(clips), error_model),
        WindowSampler(Motions.from_clips(validation), error_model),
    )


def train_lifter(
    samplers: tuple[WindowSampler, WindowSampler], output_directory: Path, options: TrainingOptions
) -> None:
    """Write lifter.safetensors to `output_directory`, and resume from its checkpoint.pt."""
    training_sampler, validation_sampler = samplers
    validation_batch = validation_sampler.sample_batch(
        _VALIDATION_WINDOW_COUNT, np.random.default_rng(0)
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(options.seed)
        network = Lifter(options.width, options.depth, options.temporal)
    if options.initial_weights:
        network.load_state_dict(load_file(options.initial_weights))
    optimizers = _create_optimizers(network, options)
    stateful: list[Lifter | torch.optim.Optimizer] = [network, *optimizers]
    output_directory.mkdir(parents=True, exist_ok=True)
    checkpoint_path, completed_steps = output_directory / "checkpoint.pt", 0
    if checkpoint_path.exists():
        completed_steps, states = torch.load(checkpoint_path)
        for component, state in zip(stateful, states, strict=True):
            component.load_state_dict(state)

    start_time = time.process_time()
    for step in range(completed_steps + 1, options.steps + 1):
        batch = training_sampler.sample_batch(
            options.batch_size, np.random.default_rng((options.seed, step))
        )
        features, targets, is_valid = map(torch.from_numpy, batch)
        with torch.autocast("cpu", torch.bfloat16):
            outputs = network(features)
        compute_loss(outputs, targets, is_valid).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        schedule = min(step / 50, 1, 0.01 + (1 - step / options.steps) / 0.7)
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = options.learning_rate * schedule
            optimizer.step()
            optimizer.zero_grad()
        if step % _CHECKPOINT_INTERVAL == 0 or step == options.steps:
            partial_path = checkpoint_path.with_suffix(".partial")
            torch.save((step, [component.state_dict() for component in stateful]), partial_path)
            partial_path.replace(checkpoint_path)
            weights = {name: tensor.half() for name, tensor in network.state_dict().items()}
            save_file(weights, output_directory / "lifter.safetensors", {"data": _CREDIT})
            print(
                f"step {step}: validation MPJPE {compute_mpjpe(network, validation_batch):.1f} mm,"
                f" {time.process_time() - start_time:.0f} s of CPU time",
                flush=True,
            )


@torch.inference_mode()
def compute_mpjpe(network: Lifter, batch: Batch) -> float:
    """Return the mean distance from the true joints in millimeters, with the pelvis aligned."""
    errors = network(torch.from_numpy(batch.features)).numpy() - batch.targets
    joint_errors = errors[batch.is_valid, JOINT_CHANNELS].reshape(-1, 3)
    return 1000 * float(np.linalg.norm(joint_errors, axis=1).mean())


def _create_optimizers(network: Lifter, options: TrainingOptions) -> list[torch.optim.Optimizer]:
    parameters = dict(network.named_parameters())
    matrices = [
        parameters.pop(name)
        for name in [*parameters]
        if options.muon and name.endswith(("expand.weight", "project.weight"))
    ]
    adamw = torch.optim.AdamW(parameters.values(), betas=(0.9, 0.98), weight_decay=0.01, fused=True)
    if not matrices:
        return [adamw]
    return [adamw, torch.optim.Muon(matrices, weight_decay=0.02, adjust_lr_fn="match_rms_adamw")]
