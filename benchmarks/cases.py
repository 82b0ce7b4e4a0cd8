"""The benchmark cases. Each creates a workload: a function that runs the timed code once."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import nn

from benchmarks.layers import build_pose_layers, build_video_layers
from capsight.capsules import Capsules, ClassCapsules, ConvCapsules, compile_routing
from capsight.media.sources import read_frames
from capsight.models import CapsulePose, VideoCapsuleNet, build
from capsight.predict import PosePredictor, create_predictor, load
from capsight.runtime.backend import FloatPrecision
from capsight.synthetic.figure import generate_background
from capsight.train.action.objective import ActionObjective
from capsight.train.pose.objective import PoseObjective
from capsight.train.recipe import ActionRecipe, PoseRecipe
from capsight.weights.card import ActionCard, ActionPreprocessing
from capsight.weights.file import load_weights

Workload = Callable[[], object]


@dataclass(frozen=True)
class Settings:
    device: torch.device
    bfloat16: bool
    is_compiled: bool = False
    is_baseline: bool = False

    def create_autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, self.bfloat16)

    def prepare_module(self, module: nn.Module) -> None:
        module.to(self.device)
        if self.is_compiled:
            compile_routing(module)


@dataclass(frozen=True)
class Case:
    name: str
    create_workload: Callable[[Settings], Workload]
    allows_bfloat16: bool = False  # in bfloat16, where the device has it natively
    has_baseline: bool = True  # false where stored votes would not fit in memory
    is_training: bool = False


def _create_routing_workload(
    build_layers: Callable[[], nn.Module],
    shape: tuple[int, ...],
    backward: bool,
    settings: Settings,
) -> Workload:
    settings.prepare_module(network := build_layers().train(backward))
    pose = torch.randn(*shape, 4, 4, device=settings.device, requires_grad=True)
    activation = torch.rand(shape, device=settings.device, requires_grad=True)

    @torch.set_grad_enabled(backward)
    def run_step() -> None:
        outputs = network(Capsules(pose, activation))
        if backward:
            loss = outputs.pose.sin().sum() + outputs.activation.sin().sum()
            torch.autograd.grad(loss, [pose, activation, *network.parameters()])

    return run_step


def _create_network(name: str) -> CapsulePose | VideoCapsuleNet:
    network = build(name) if name.endswith("paper") else load_weights(name)[0]
    assert isinstance(network, CapsulePose | VideoCapsuleNet)
    return network


def _create_forward_workload(name: str, shape: tuple[int, ...], settings: Settings) -> Workload:
    settings.prepare_module(network := _create_network(name).eval())
    inputs = torch.rand(shape[0], 3, *shape[1:], device=settings.device)
    return torch.inference_mode()(settings.create_autocast()(lambda: network(inputs)))


def _create_training_workload(name: str, shape: tuple[int, ...], settings: Settings) -> Workload:
    network, batch = _create_network(name).train(), shape[0]
    labels = {"pixels": torch.randint(256, (*shape, 3), dtype=torch.uint8)}
    objective: nn.Module
    if isinstance(network, CapsulePose):
        pose_recipe = PoseRecipe(preset=name, model=network.config, steps=1, batch=batch)
        objective = PoseObjective(pose_recipe, network)
        labels |= {"joints_2d": torch.rand(batch, 17, 2), "joints_3d": torch.rand(batch, 17, 3)}
    else:
        recipe = ActionRecipe(preset=name, model=network.config, steps=1, batch=batch)
        objective = ActionObjective(recipe, network)
        labels |= {"classes": torch.arange(batch) % 4, "masks": 255 * torch.randint(2, shape)}
        labels["labelled"] = torch.ones(shape[:2], dtype=torch.bool)
    settings.prepare_module(objective)
    labels = {key: value.to(settings.device) for key, value in labels.items()}
    optimizer = torch.optim.AdamW(objective.parameters(), 1e-5, fused=True)

    def run_step() -> None:
        with settings.create_autocast():
            loss = objective(labels, 0.0)["loss"]
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return run_step


def _create_predict_workload(
    name: str, frame_count: int, size: tuple[int, int], settings: Settings
) -> Workload:
    """The whole Python API on frames in memory: cropping, the network and the result."""
    precision: FloatPrecision = "bfloat16" if settings.bfloat16 else "float32"
    if name.endswith("paper"):
        settings.prepare_module(network := _create_network(name).eval())
        assert isinstance(network, VideoCapsuleNet)
        classes = tuple(map(str, range(network.config.classes)))
        preprocessing = ActionPreprocessing(short_side=size[1])
        card = ActionCard(config=network.config, preprocessing=preprocessing, classes=classes)
        predictor = create_predictor(network, card, precision)
    elif settings.is_baseline:  # `load` may select a runtime other than PyTorch
        shipped, shipped_card = load_weights(name)
        predictor = create_predictor(shipped.to(settings.device).eval(), shipped_card, precision)
    else:
        predictor = load(name, str(settings.device), precision)
    video = list(read_frames([generate_background(np.random.default_rng(0), size)] * frame_count))
    if isinstance(predictor, PosePredictor):
        return lambda: list(predictor.predict(video, [(0, 0, size[1] / 2, size[1])]))
    return lambda: list(predictor.predict(video))


def _make_routing_case(
    name: str, build_layers: Callable[[], nn.Module], shape: tuple[int, ...], backward: bool = True
) -> Case:
    title = f"{name}, {_format_shape(shape[:-1])}, {'with backward' if backward else 'forward'}"
    fits_in_memory = (
        math.prod(shape) < 1_000_000
        if build_layers is build_video_layers
        else math.prod(shape) < 100_000
    )
    return Case(
        title,
        partial(_create_routing_workload, build_layers, shape, backward),
        has_baseline=fits_in_memory,
        is_training=backward,
    )


def _make_network_case(
    name: str, shape: tuple[int, ...], step: bool, allows_bfloat16: bool
) -> Case:
    title = f"{name}, {_format_shape(shape)}, {'training step' if step else 'forward'}"
    return Case(
        title,
        partial(_create_training_workload if step else _create_forward_workload, name, shape),
        allows_bfloat16,
        is_training=step,
    )


def _make_predict_case(
    name: str, frame_count: int, size: tuple[int, int], allows_bfloat16: bool
) -> Case:
    title = f"{name}, predict on {frame_count} frames of {size[0]}x{size[1]}"
    return Case(title, partial(_create_predict_workload, name, frame_count, size), allows_bfloat16)


def _format_shape(shape: tuple[int, ...]) -> str:
    return f"{shape[0]} of {'x'.join(map(str, shape[1:]))}"


CASES = [
    _make_routing_case("CapsulePose routing", build_pose_layers, (1, 13, 13, 8), backward=False),
    _make_routing_case("CapsulePose routing", build_pose_layers, (32, 13, 13, 8), backward=False),
    _make_routing_case("CapsulePose routing", build_pose_layers, (32, 13, 13, 8)),
    # Ten times the votes, by batch and by grid.
    _make_routing_case("CapsulePose routing", build_pose_layers, (320, 13, 13, 8)),
    _make_routing_case("CapsulePose routing", build_pose_layers, (32, 35, 35, 8)),
    _make_routing_case(
        "VideoCapsuleNet routing", build_video_layers, (1, 6, 20, 20, 32), backward=False
    ),
    _make_routing_case(
        "VideoCapsuleNet routing", build_video_layers, (8, 6, 20, 20, 32), backward=False
    ),
    _make_routing_case("VideoCapsuleNet routing", build_video_layers, (8, 6, 20, 20, 32)),
    _make_routing_case("VideoCapsuleNet routing", build_video_layers, (80, 6, 20, 20, 32)),
    _make_routing_case("VideoCapsuleNet routing", build_video_layers, (8, 12, 36, 36, 32)),
    _make_routing_case(
        "EM convolution, 5 to 7", partial(ConvCapsules, 5, 7, (9,), 2), (16, 500, 5)
    ),
    _make_routing_case(
        "VB convolution, 12 to 10",
        partial(ConvCapsules, 12, 10, (2, 3, 3), routing="vb"),
        (4, 5, 9, 11, 12),
    ),
    _make_routing_case("EM classes, 10 to 100", partial(ClassCapsules, 10, 100), (4, 23, 31, 10)),
    _make_network_case("capsulepose-paper", (1, 256, 256), step=False, allows_bfloat16=False),
    _make_network_case("capsulepose-paper", (32, 256, 256), step=False, allows_bfloat16=False),
    _make_network_case("capsulepose-paper", (4, 384, 288), step=False, allows_bfloat16=False),
    _make_network_case("capsulepose-paper", (1, 256, 256), step=True, allows_bfloat16=True),
    _make_network_case("capsulepose-paper", (32, 256, 256), step=True, allows_bfloat16=True),
    _make_network_case(
        "videocapsulenet-paper", (1, 8, 112, 112), step=False, allows_bfloat16=False
    ),
    _make_network_case("videocapsulenet-paper", (8, 8, 112, 112), step=False, allows_bfloat16=True),
    _make_network_case(
        "videocapsulenet-paper", (1, 8, 120, 160), step=False, allows_bfloat16=False
    ),
    _make_network_case("videocapsulenet-paper", (1, 8, 112, 112), step=True, allows_bfloat16=True),
    _make_network_case("videocapsulenet-paper", (4, 8, 112, 112), step=True, allows_bfloat16=True),
    _make_predict_case("videocapsulenet-paper", 32, (112, 112), allows_bfloat16=True),
    _make_predict_case("pose", 1, (1280, 720), allows_bfloat16=True),
    _make_predict_case("pose", 50, (1280, 720), allows_bfloat16=True),
    _make_predict_case("action", 180, (320, 240), allows_bfloat16=False),
    _make_predict_case("action", 180, (320, 240), allows_bfloat16=True),
    _make_network_case("motion", (1, 8, 64, 64), step=False, allows_bfloat16=False),
    _make_network_case("motion", (32, 8, 64, 64), step=False, allows_bfloat16=False),
]
