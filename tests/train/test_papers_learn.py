"""Each paper preset, at full size and from random weights, overfits a few samples."""

import pytest
import torch
from torch.utils.data import default_collate

from capsight.data.recognise import open_data
from capsight.runtime.device import has_native_bfloat16, to_network_input
from capsight.train.losses import joint_loss
from capsight.train.recipe import read_recipe
from capsight.train.setup import prepare_task

pytestmark = pytest.mark.slow
CPU = torch.device("cpu")


def overfit_batch(tmp_path, text, data, indices, steps, **adam):
    (tmp_path / "recipe.toml").write_text(f"steps = {steps}\nbatch = {len(indices)}\n{text}")
    task = prepare_task(read_recipe(str(tmp_path / "recipe.toml")), [open_data(data)], [], tmp_path)
    batch = default_collate([task.sampler[index] for index in indices])
    optimizer = torch.optim.Adam(task.objective.parameters(), fused=True, **adam)
    # Decay the learning rate over the last fifth, so that one noisy step cannot fail the test.
    scheduler = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min(1, 5 - 5 * step / steps)
    )
    for step in range(steps):
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=has_native_bfloat16(CPU)):
            terms = task.objective(batch, step / steps)
        terms["loss"].backward()
        optimizer.step()
        scheduler.step()
        print(step, {name: round(value.item(), 4) for name, value in terms.items()})
    return task.objective.network.eval().requires_grad_(False), batch


def test_videocapsulenet_overfits(tmp_path):
    text = """
        preset = "videocapsulenet-paper"
        view = [64, 64]  # a third of the paper's pixels, and of the time
        preprocessing = {short_side = 64, interval = 0.125}
    """
    adam = {"lr": 1e-4, "betas": (0.5, 0.999), "eps": 1e-6}
    network, batch = overfit_batch(tmp_path, text, "synthetic:motion", [0, 1], 170, **adam)
    output = network(to_network_input(batch["pixels"], CPU))
    predicted, expected = output.mask_logits > 0, batch["masks"] > 127
    print("mask IoU", (predicted & expected).sum() / (predicted | expected).sum())
    assert len(batch["classes"].unique()) == 2
    assert output.activations.argmax(-1).tolist() == batch["classes"].tolist()
    assert (predicted & expected).sum() / (predicted | expected).sum() > 0.5


def test_capsulepose_overfits(tmp_path):
    text = 'preset = "capsulepose-paper"'
    network, batch = overfit_batch(tmp_path, text, "synthetic:figure", range(4), 200, lr=3e-4)
    output = network(to_network_input(batch["pixels"], CPU), heatmaps=True)
    for name in "joints_2d", "joints_3d":
        expected = batch[name]
        error = joint_loss(getattr(output, name), expected, squared=False)
        assert (
            error < joint_loss(expected.nanmean(0).expand_as(expected), expected, squared=False) / 3
        )
    peaks = output.heatmaps.flatten(2).argmax(-1)
    peaks = torch.stack([peaks % 256, peaks // 256], -1) / 256
    assert (peaks - batch["joints_2d"]).norm(dim=-1).nanmedian() < 0.04
