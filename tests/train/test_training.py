import csv
import os
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
import torch

from capsight.data.recognise import open_data
from capsight.errors import CapsightError
from capsight.evaluate import evaluate
from capsight.formats.settings import list_settings_names
from capsight.predict import create_predictor
from capsight.train.module import TrainingModule
from capsight.train.recipe import RECIPES, read_recipe
from capsight.train.run import train
from capsight.train.setup import prepare_task
from capsight.weights.file import load_weights
from tests.data.write_published import write_jhmdb, write_lsp

QUICK = ["steps=4", "batch=2", "rounds=2", "precision=float32", "pretrained=none"]
RECIPES_NEEDING_A_RUN = "paper-jhmdb", "paper-ucf-sports"


def read_log(directory):
    with (directory / "log.csv").open() as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(
    "name", [n for n in list_settings_names(RECIPES) if n not in RECIPES_NEEDING_A_RUN]
)
def test_override_changes_only_its_key(name):
    table, key = ("encoder", "frozen") if name.endswith("detector") else ("primary", "types")
    original, overridden = read_recipe(name), read_recipe(name, [f"model.{table}.{key}=5"])
    config = getattr(original.model, table)
    expected = type(config).model_validate(config.model_dump() | {key: 5})
    assert overridden == original.model_copy(
        update={"model": original.model.model_copy(update={table: expected})}
    )


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("optimiser.rat=1", "optimiser.rat: unknown key; did you mean 'optimiser.rate'"),
        ("stepz=1", "did you mean 'steps'"),
        ("mirror=true", "did you mean 'augment.mirror'"),
        ("model.encoder.chanels=[1]", "did you mean 'model.encoder.channels'"),
        ("steps=none", "give steps or epochs"),
        ("steps=0", "steps: "),
        ("steps", "key=value"),
    ],
)
def test_invalid_setting_is_named_in_the_error(override, message):
    with pytest.raises(CapsightError, match=message):
        read_recipe("shipped-motion", [override])


def test_train_command_writes_a_usable_pose_model(capsight, tmp_path):
    lsp, out = write_lsp(tmp_path / "lsp", range(1, 11)), tmp_path / "run"
    overrides = "preprocessing.side=96", "teacher=none", "rounds=1", "tensorboard=true"
    command = "train", "shipped-pose", "--data", lsp, "--out", out, *QUICK, *overrides
    assert capsight(*command)[:2] == (0, "")
    assert sorted(path.name for path in out.iterdir()) == [
        *(".capsight", "curves.png", "log.csv", "model.safetensors"),
        *("recipe.json", "samples.jpg", "tensorboard"),
    ]
    _, card = load_weights(out / "model.safetensors")
    assert card.metrics["LSP, validation"]["samples"] == 2
    assert str(tmp_path) not in card.model_dump_json()
    model = "--model", out / "model.safetensors", "--boxes", "whole"
    assert capsight("pose", lsp / "images", *model, "--out", tmp_path)[0] == 0
    assert capsight(*command) == (
        1,
        "",
        [f"error: {out}: holds a finished run; give another directory"],
    )


def test_interrupted_run_resumes_to_identical_weights(jhmdb, tmp_path, monkeypatch):
    recipe = read_recipe("shipped-motion", [*QUICK, "model.dropout=0.2", "validation=0"])
    uninterrupted, card = load_weights(train(recipe, [jhmdb], tmp_path / "unbroken"))
    assert card.classes == ("kick_ball", "wave")

    step, steps = TrainingModule.training_step, []

    def raise_once_in_last_step(self, batch, index):
        steps.append(self.global_step)
        if steps == [0, 1, 2, 3]:
            raise TimeoutError
        return step(self, batch, index)

    monkeypatch.setattr(TrainingModule, "training_step", raise_once_in_last_step)
    with pytest.raises(TimeoutError):
        train(recipe, [jhmdb], tmp_path / "broken")
    with pytest.raises(CapsightError, match="other settings"):
        train(recipe.model_copy(update={"seed": 1}), [jhmdb], tmp_path / "broken")
    resumed, _ = load_weights(train(recipe, [jhmdb], tmp_path / "broken"))
    assert steps == [0, 1, 2, 3, 2, 3]
    torch.testing.assert_close(resumed.state_dict(), uninterrupted.state_dict(), rtol=0, atol=0)


def test_killed_run_resumes_to_identical_weights_and_is_cleaned_up(
    tiny_recipe, jhmdb, tmp_path, monkeypatch
):
    settings = ["steps=12", "rounds=4", "model.dropout=0.2", "optimiser.schedule=cosine"]
    out, recipe = tmp_path / "killed", read_recipe(tiny_recipe, settings)
    command = ["-m", "capsight", "train", tiny_recipe, "--data", jhmdb, "--out", out, *settings]
    threads = {"OMP_NUM_THREADS": str(torch.get_num_threads()), "TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, *command], env=os.environ | threads) as process:
        while not (out / "last.ckpt").exists() and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert list(tmp_path.glob(".capsight-*.partial"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    resumed, _ = load_weights(train(recipe, [jhmdb], out))
    uninterrupted, _ = load_weights(train(recipe, [jhmdb], tmp_path / "unbroken"))
    torch.testing.assert_close(resumed.state_dict(), uninterrupted.state_dict(), rtol=0, atol=0)
    assert [row["step"] for row in read_log(out)] == ["3", "6", "9", "12"]
    assert not list(tmp_path.rglob(".capsight-*"))


def test_a_run_stopped_after_its_last_round_still_writes_its_model(
    tiny_recipe, jhmdb, tmp_path, monkeypatch
):
    recipe = read_recipe(tiny_recipe, ["rounds=1"])
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):  # noqa: PT012
        patch.setattr("capsight.train.task.Task.create_final_card", lambda *_: 1 / 0)
        train(recipe, [jhmdb], tmp_path)
    assert train(recipe, [jhmdb], tmp_path).exists()
    assert len(read_log(tmp_path)) == 1


def test_two_processes_train_as_one_and_count_each_sample_once(tiny_recipe, tmp_path):
    data = write_jhmdb(tmp_path / "jhmdb", sources=4)
    # An odd number of videos to validate on, which a padding sampler would round up.
    validation_samples = open_data(data, 0.5).splits["validation"]
    next(data.rglob(f"{validation_samples[0].name}.*")).unlink()
    settings = [
        "validation=0.5",
        "rounds=1",
        "model.encoder.batch_norm=false",
        "model.primary_norm=false",
        "optimiser.epsilon=1e-3",
    ]
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={get_free_port()}",
    ]
    command = ["-m", "capsight", "train", tiny_recipe, "--data", data, "--out", tmp_path / "two"]
    subprocess.run([*launch, *command, *settings, "--device", "cpu"], check=True, timeout=300)
    distributed, card = load_weights(tmp_path / "two/model.safetensors")
    with pytest.warns(UserWarning, match="missing"):
        videos = open_data(data, 0.5)
    (metrics,) = card.metrics.values()
    assert metrics["samples"] == len(validation_samples) - 1 == 7
    assert metrics == pytest.approx(
        evaluate(create_predictor(distributed, card, "float32"), videos, "validation"), abs=1e-3
    )

    # Without batch statistics, two ranks, two accumulation steps and neither are equivalent.
    for name, accumulation_steps in ("one", 1), ("passes", 2):
        recipe = read_recipe(tiny_recipe, [*settings, f"accumulate={accumulation_steps}"])
        with pytest.warns(UserWarning, match="missing"):
            single_process, _ = load_weights(train(recipe, [data], tmp_path / name))
        torch.testing.assert_close(
            single_process.state_dict(), distributed.state_dict(), atol=2e-4, rtol=0
        )


def get_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT])
def test_signal_raises_and_handler_is_restored(
    tiny_recipe, jhmdb, tmp_path, monkeypatch, signal_number
):
    monkeypatch.setattr(
        TrainingModule, "on_train_batch_start", lambda *_: signal.raise_signal(signal_number)
    )
    original_handler = signal.getsignal(signal_number)
    with pytest.raises(CapsightError, match="stopped; the same command resumes"):
        train(read_recipe(tiny_recipe), [jhmdb], tmp_path)
    assert signal.getsignal(signal_number) == original_handler


def test_time_limit_ends_the_run(tiny_recipe, jhmdb, tmp_path):
    recipe = read_recipe(tiny_recipe, ["steps=100000", "minutes=0.005"])
    assert train(recipe, [jhmdb], tmp_path).exists()
    (row,) = read_log(tmp_path)
    assert int(row["step"]) < 1000
    assert float(row["seconds"]) >= 0.3


def test_training_stops_at_a_loss_that_is_not_finite(jhmdb, tmp_path):
    recipe = read_recipe("shipped-motion", [*QUICK, "rounds=1", "optimiser.rate=1e30"])
    with pytest.raises(CapsightError, match="is not finite"):
        train(recipe, [jhmdb], tmp_path)
    assert not (tmp_path / "model.safetensors").exists()


def test_data_of_another_task_raises(jhmdb, tmp_path):
    with pytest.raises(CapsightError, match="other task"):
        train(read_recipe("pose"), [jhmdb], tmp_path)


def test_augmented_2d_and_3d_labels_agree_and_keep_their_handedness(tmp_path):
    sampler = prepare_task(
        read_recipe("shipped-pose", ["teacher=none"]), [open_data("synthetic:figure")], [], tmp_path
    ).sampler
    for index in range(20):
        sample = sampler[index]
        is_labeled = np.isfinite(sample["joints_2d"][:, 0])
        joints_2d, joints_3d = (
            (sample["joints_2d"] - sample["joints_2d"][0])[is_labeled],
            sample["joints_3d"],
        )
        assert np.corrcoef(joints_2d.ravel(), joints_3d[is_labeled, :2].ravel())[0, 1] > 0.97
        # Knees bend backward: thigh x shin points along the hip axis, to the left.
        left, thigh, shin = (
            joints_3d[4] - joints_3d[1],
            joints_3d[5] - joints_3d[4],
            joints_3d[6] - joints_3d[5],
        )
        assert np.cross(thigh, shin) @ left >= -1e-6


@pytest.mark.parametrize("box_head", [True, False])
def test_augmented_masks_and_boxes_stay_aligned_with_pixels(jhmdb, tmp_path, box_head):
    original = ["augment.colour=0", "augment.hide=0", "augment.blur=0", "model.encoder.depth=1"]
    recipe = read_recipe("shipped-action", [*original, *["model.boxes=none"] * (not box_head)])
    sampler = prepare_task(recipe, [open_data(jhmdb)], [], tmp_path).sampler
    for index in range(12):
        sample = sampler[index]
        actor = sample["pixels"][..., :2].max(-1) > 128
        mask = sample["masks"] >= (64 if box_head else 128)
        assert sample["masks"].max() == (128 if box_head else 255)
        assert (actor & mask).sum() > 0.9 * (actor | mask).sum()
        x1, y1, x2, y2 = (sample["boxes"][0, 3] * (recipe.crop_size * 2)).astype(int)
        assert (sample["pixels"][3, y1:y2, x1:x2, sample["classes"]] > 128).mean() > 0.85
