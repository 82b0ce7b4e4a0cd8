"""The papers' recipes and the fine-tuning ones, from `train` to `evaluate`, on generated files."""

import json

import pytest
import torch

from capsight.errors import CapsightError
from capsight.models import build
from capsight.models.configs import Conv3dConfig
from capsight.models.presets import get_preset
from capsight.train.pretrained import load_pretrained, transfer_weights
from capsight.weights.file import load_weights
from tests.data.write_custom import PAW_JOINTS, write_coco, write_cvat
from tests.data.write_multiview import write_human36m_mmpose
from tests.data.write_published import write_jhmdb, write_lsp, write_ucf101, write_ucf_sports

STEPS = "steps=2", "batch=2", "rounds=1"
WIDTHS = 4, 4, 4, 4, 4, 4
# The paper's layers, made narrow. `make test-slow` runs the recipes at their full width.
NARROW = (
    f"model.encoder.channels={list(WIDTHS)}",
    "model.primary.types=2",
    "model.secondary.types=2",
    "model.decoder=[{channels = 4, skip = 'secondary'}, {channels = 4, skip = 'primary'}]",
)
C3D_NAMES = {
    "pickle": (["conv1", "conv2", "conv3a", "conv3b", "conv4a", "conv4b"], (0, 0, 0)),
    "bgr": ([f"features.{n}" for n in (0, 3, 6, 8, 11, 13)], (90, 98, 102)),
    "mmaction": ([f"conv{n}.conv" for n in ("1a", "2a", "3a", "3b", "4a", "4b")], (104, 117, 128)),
}


def write_c3d(path, layout, widths):
    weights = {}
    for name, inputs, outputs in zip(C3D_NAMES[layout][0], (3, *widths), widths, strict=False):
        weights[f"{name}.weight"] = torch.randn(outputs, inputs, 3, 3, 3) / (27 * inputs) ** 0.5
        weights[f"{name}.bias"] = torch.randn(outputs)
    torch.save({"state_dict": weights} if layout == "mmaction" else weights, path)
    return weights


def train_and_evaluate(capsight, recipe, data, out, *settings):
    status, _, lines = capsight("train", recipe, "--data", data, "--out", out, *STEPS, *settings)
    assert status == 0, lines
    status, report, lines = capsight(
        "evaluate", out / "model.safetensors", "--data", data, "--json"
    )
    assert status == 0, lines
    return json.loads(report)


@pytest.mark.parametrize("is_full_width", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_videocapsulenet_recipes_chain_through_start(
    capsight, tmp_path, monkeypatch, is_full_width
):
    monkeypatch.chdir(tmp_path)
    write_c3d("c3d.pickle", "pickle", Conv3dConfig().channels if is_full_width else WIDTHS)
    for recipe, write, settings in [
        ("ucf101-24", write_ucf101, () if is_full_width else NARROW),
        ("jhmdb", write_jhmdb, ()),
        ("ucf-sports", write_ucf_sports, ()),
    ]:
        data, out = write(tmp_path / recipe), tmp_path / "runs" / recipe
        report = train_and_evaluate(
            capsight, f"paper-{recipe}", data, out, "validation=0", *settings
        )
        assert report["samples"] > 0
        assert 0 <= report["video_map_20"] <= 1


def test_capsulepose_recipe(capsight, tmp_path):
    report = train_and_evaluate(
        capsight, "paper-h36m", write_human36m_mmpose(tmp_path / "h36m"), tmp_path / "run"
    )
    assert 0 < report["aligned_mpjpe"] <= report["mpjpe"]


@pytest.mark.parametrize("layout", C3D_NAMES)
def test_c3d_input_scaling_is_folded_into_the_first_layer(tmp_path, layout):
    weights, (names, means) = write_c3d(tmp_path / "c3d", layout, WIDTHS), C3D_NAMES[layout]
    config = get_preset("videocapsulenet-tiny").model_dump()
    config["encoder"] = {"kind": "conv3d", "channels": WIDTHS}
    network = build(type(get_preset("videocapsulenet-tiny")).model_validate(config))
    load_pretrained(network, str(tmp_path / "c3d"))
    clip = torch.rand(1, 3, 4, 8, 8)
    c3d_input = 255 * (clip.flip(1) if layout == "bgr" else clip) - torch.tensor(means).view(
        3, 1, 1, 1
    )
    expected = torch.conv3d(c3d_input, weights[f"{names[0]}.weight"], weights[f"{names[0]}.bias"])
    actual = network.encoder.layers[0](clip)[..., 1:-1, 1:-1, 1:-1]
    torch.testing.assert_close(actual, expected.relu(), atol=1e-2, rtol=1e-4)


def test_missing_c3d_checkpoint_raises_with_advice(tmp_path):
    with pytest.raises(CapsightError, match="give a C3D Sports-1M checkpoint"):
        load_pretrained(build("videocapsulenet-tiny"), str(tmp_path / "c3d.pickle"))


def test_transfer_moves_a_known_class_to_its_new_index():
    source, target = build("videocapsulenet-tiny"), build("videocapsulenet-tiny")
    initial_weight = target.class_capsules.weight[:, 1].clone()
    transfer_weights(source, "abcd", target, "cxyz")
    assert torch.equal(target.class_capsules.weight[:, 0], source.class_capsules.weight[:, 2])
    assert torch.equal(target.rough.weight[:, :16], source.rough.weight[:, 32:48])
    assert torch.equal(target.class_capsules.weight[:, 1], initial_weight)
    assert torch.equal(target.secondary.weight, source.secondary.weight)


def test_fine_tuning_on_cvat_keeps_the_encoder(capsight, tmp_path):
    data, size_override = write_cvat(tmp_path / "clips", videos=2), "preprocessing.short_side=56"
    train_and_evaluate(capsight, "action", data, tmp_path / "run", size_override, "view=[70, 56]")
    network, card = load_weights(tmp_path / "run/model.safetensors")
    assert card.classes == ("jump", "wave")
    shipped = load_weights("action")[0].encoder.state_dict()
    torch.testing.assert_close(network.encoder.state_dict(), shipped, atol=0, rtol=0)


def test_a_new_skeleton_without_3d_labels_gives_no_3d(capsight, tmp_path):
    data, model = write_coco(tmp_path / "cats"), tmp_path / "run/model.safetensors"
    assert "pck" in train_and_evaluate(capsight, "pose", data, model.parent)
    image_path = next(data.rglob("*.[jp][pn]g"))
    command = "pose", image_path, "--model", model, "--boxes", "whole", "--out", tmp_path
    assert capsight(*command, "--format", "csv,coco")[0] == 0
    result = json.loads((tmp_path / f"{image_path.name}.json").read_bytes())
    assert result["skeleton"]["joints"] == PAW_JOINTS
    assert result["frames"][0]["people"][0]["joints_3d"] is None
    assert "TRC needs 3D joints" in capsight(*command, "--format", "trc")[2][0]


def test_teacher_labels_the_actors_of_an_action_set(capsight, tmp_path):
    data = (
        "--data",
        write_lsp(tmp_path / "lsp", range(1, 3)),
        "--data",
        write_jhmdb(tmp_path / "jhmdb"),
    )
    settings = *STEPS, "batch=4", "teacher=pose", "validation=0"
    assert capsight("train", "pose", *data, "--out", tmp_path / "run", *settings)[0] == 0
    header, row = (tmp_path / "run/log.csv").read_text().splitlines()
    # Neither set has 3D labels, so this loss is against the teacher's.
    assert float(row.split(",")[header.split(",").index("3d")]) > 0
