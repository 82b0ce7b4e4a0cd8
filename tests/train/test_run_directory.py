"""A run loses no file, resumes only on its own data, and leaves the host process unchanged."""

import logging
import os
import shutil
import warnings

import pytest
import torch

from capsight.data.recognise import open_data
from capsight.errors import CapsightError
from capsight.train.fingerprint import compute_fingerprint
from capsight.train.module import TrainingModule
from capsight.train.recipe import read_recipe
from capsight.train.run import train
from capsight.train.run_directory import RunDirectory
from tests.data.write_custom import write_coco, write_cvat

OVERRIDES = "steps=2", "batch=2", "subset.validation=1"


@pytest.fixture(scope="module")
def recipe(tiny_recipe):
    return read_recipe(tiny_recipe, OVERRIDES)


@pytest.fixture(scope="module")
def stopped_run(recipe, tmp_path_factory):
    """A directory with `clips`, and a `run` on them that stopped after one of two rounds."""
    root, training_step = tmp_path_factory.mktemp("stopped"), TrainingModule.training_step

    def raise_in_second_step(self, *arguments):
        if self.global_step:
            raise TimeoutError
        return training_step(self, *arguments)

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(TrainingModule, "training_step", raise_in_second_step)
        with pytest.raises(TimeoutError):
            train(recipe, [write_cvat(root / "clips", videos=3)], root / "run")
    return root


@pytest.fixture
def clips(stopped_run, tmp_path):
    return shutil.copytree(stopped_run / "clips", tmp_path / "clips")


@pytest.fixture
def run(stopped_run, tmp_path):
    return shutil.copytree(stopped_run / "run", tmp_path / "run")


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


@pytest.mark.parametrize(
    "name",
    ["log.csv", "curves.png", "samples.jpg", "recipe.json", "last.ckpt", "model.safetensors"],
)
def test_unrelated_file_is_never_replaced(recipe, clips, tmp_path, name):
    (tmp_path / name).write_bytes(b"{}")
    with pytest.raises(CapsightError):
        train(recipe, [clips], tmp_path)
    assert read_files(tmp_path) == {name: b"{}"}


@pytest.mark.parametrize("has_records", [True, False])
def test_resumed_run_keeps_an_edited_report_and_updates_the_rest(recipe, clips, run, has_records):
    if not has_records:  # as release 0.3.0 leaves it
        shutil.rmtree(run / ".capsight")
    (run / "curves.png").write_bytes(b"annotated")
    train(recipe, [clips], run)
    assert (run / "curves.png").read_bytes() == b"annotated"
    assert len((run / "log.csv").read_text().splitlines()) == 3
    assert not (run / "last.ckpt").exists()


def test_replaced_checkpoint_is_kept(recipe, clips, run):
    torch.save(torch.load(run / "last.ckpt") | {"note": "edited"}, run / "last.ckpt")
    files = read_files(run)
    with pytest.raises(CapsightError, match="has changed since"):
        train(recipe, [clips], run)
    assert read_files(run) == files


def test_renamed_data_with_an_unrelated_file_resumes(recipe, clips, run):
    header = (run / "log.csv").read_text().splitlines()[0]
    (clips / "notes.txt").write_text("added later")
    train(recipe, [clips.rename(clips.with_name("renamed"))], run)
    assert (run / "log.csv").read_text().splitlines()[0] == header


@pytest.mark.parametrize("change", ["label", "video", "removed", "added"])
def test_changed_data_with_the_same_name_raises(recipe, clips, run, change):
    label, video = min(clips.glob("*.xml")), min(clips.glob("*.mp4"))
    match change:
        case "label":
            label.write_text(label.read_text().replace('occluded="0"', 'occluded="1"') + " ")
        case "video":
            video.write_bytes(video.read_bytes() + bytes(8))
        case "removed":
            label.unlink()
        case "added":
            write_cvat(clips / "test", videos=1)
    files = read_files(run)
    with pytest.raises(CapsightError, match=r"other data \(--data 1: "):
        train(recipe, [clips], run)
    assert read_files(run) == files


def test_run_without_fingerprint_raises_for_other_classes(recipe, clips, run):
    shutil.rmtree(run / ".capsight")
    for path in clips.glob("*.xml"):
        path.write_text(path.read_text().replace("jump", path.stem))
    with pytest.raises(CapsightError, match=r"other data or settings: .* has shape"):
        train(recipe, [clips], run)


def test_fingerprint_of_a_label_file_covers_its_images_and_backgrounds(recipe, tmp_path):
    root = write_coco(tmp_path / "cats")
    label, image = min(root.rglob("*.json")), min(root.rglob("*.[jp][pn]g"))
    datasets = [open_data(label)]
    original = compute_fingerprint(recipe, [label], datasets, None)
    assert compute_fingerprint(recipe, [label], datasets, None).find_difference(original) is None
    with_backgrounds = compute_fingerprint(recipe, [label], datasets, image.parent)
    assert "--backgrounds" in with_backgrounds.find_difference(original)
    image.write_bytes(image.read_bytes()[:-1] + b"x")
    changed = compute_fingerprint(recipe, [label], datasets, None)
    assert changed.find_difference(original).endswith(f"{image.name} has changed")


def test_locked_directory_rejects_a_second_run(recipe, clips, run):
    with (
        RunDirectory(run).lock_run(True),
        pytest.raises(CapsightError, match="another training run"),
    ):
        train(recipe, [clips], run)


def test_input_too_small_for_the_network_raises_capsight_error(tiny_recipe, clips, tmp_path):
    with pytest.raises(CapsightError):
        train(read_recipe(tiny_recipe, [*OVERRIDES, "view=[4, 4]"]), [clips], tmp_path / "run")


def test_training_leaves_the_process_unchanged(recipe, clips, run):
    def get_process_state():
        names = "", "lightning", "lightning.pytorch", "lightning.fabric"
        return (
            [logging.getLogger(name).level for name in names],
            list(warnings.filters),
            dict(os.environ),
            torch.get_rng_state().tolist(),
        )

    logging.getLogger("lightning.pytorch").setLevel(logging.INFO)
    state = get_process_state()
    train(recipe, [clips], run)
    assert get_process_state() == state
