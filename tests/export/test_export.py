import itertools
import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from capsight import load
from capsight.export import TOLERANCE, export, operators
from capsight.files.outputs import RECORD_DIRECTORY, write_output
from capsight.models import PRESETS
from capsight.models.backbones.vit import _count_patches
from capsight.weights.header import SHIPPED_MODELS, read_card
from tests.fixtures import MEDIA

sides = st.integers(1, 40)


@given(st.floats(0.5, 1e6))
def test_digamma_matches_pytorch(x):
    x = torch.tensor([x], dtype=torch.float64)
    assert operators.digamma(x) == pytest.approx(x.digamma(), abs=1e-7)


@given(st.tuples(sides, sides), st.tuples(sides, sides))
def test_pooling_and_nearest_interpolation_match_pytorch(source, size):
    features = torch.rand(1, 2, *source)
    for name in "adaptive_avg_pool2d", "interpolate":
        actual, expected = (
            getattr(module, name)(features, size) for module in (operators, functional)
        )
        torch.testing.assert_close(actual, expected)


@given(st.lists(st.integers(-3, 3), min_size=1), st.booleans())
def test_argmax_matches_pytorch_on_ties(values, keepdim):
    values = torch.tensor([values], dtype=torch.float32)
    assert torch.equal(operators.argmax(values, -1, keepdim), values.argmax(-1, keepdim))


def test_patch_count_matches_round():
    for side, cell in itertools.product(range(1, 300), range(4, 20)):
        assert _count_patches(side, cell) == max(1, round(side / cell))


def test_onnx_poses_match_pytorch(exported):
    for source in MEDIA / "clean.png", MEDIA / "short_5.mp4":
        actual, expected = (
            [frame.people[0] for frame in load(model, "cpu", "float32").predict(source, "whole")]
            for model in (exported / "pose.onnx", "pose")
        )
        for actual_person, expected_person in zip(actual, expected, strict=True):
            assert actual_person.joints_2d == pytest.approx(expected_person.joints_2d, abs=0.05)
            assert actual_person.joints_3d == pytest.approx(expected_person.joints_3d, abs=0.5)
            assert actual_person.joint_scores == pytest.approx(
                expected_person.joint_scores, abs=1e-3
            )


@pytest.mark.parametrize(("size", "classes"), [((48, 200), None), ((90, 60), ["c", "a"])])
def test_onnx_tubes_match_pytorch_at_any_frame_size(exported, size, classes):
    frames = np.random.default_rng(0).integers(256, size=(8, *size, 3), dtype=np.uint8)
    actual, expected = (
        load(exported / name, "cpu").predict(frames, classes)
        for name in ("action.onnx", "action.safetensors")
    )
    assert expected
    assert [tube.label for tube in actual] == [tube.label for tube in expected]
    assert [t.score for t in actual] == pytest.approx([t.score for t in expected], abs=1e-3)


def test_onnx_file_contains_card_and_no_source_paths(exported, capsight):
    assert json.loads(capsight("inspect", exported / "pose.onnx")[1]) == json.loads(
        read_card("pose").model_dump_json()
    )
    assert b".py" + b'", line' not in (exported / "pose.onnx").read_bytes()


def test_telemetry_is_disabled_only_while_onnxruntime_is_imported(exported):
    script = f"""
import os, sys, capsight
def print_variable(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        print(os.environ["ORT_DISABLE_TELEMETRY"])
sys.addaudithook(print_variable)
capsight.load({str(exported / "pose.onnx")!r})
print(os.environ["ORT_DISABLE_TELEMETRY"])
"""
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "0"}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output.split() == ["1", "0"]


def test_disagreeing_graph_is_not_written(exported, capsight, tmp_path, monkeypatch):
    from capsight.weights.file import load_weights

    network, card = load_weights("pose")
    network.heads.query_bias.data.neg_()
    monkeypatch.setattr("capsight.export.load_weights", lambda _: (network, card))
    graph = pytest.importorskip("onnx").load(exported / "pose.onnx")
    monkeypatch.setattr("capsight.export.graphs.build_onnx_model", lambda *_: graph)
    with write_output(existing_path := tmp_path / "model.onnx") as temporary_path:
        temporary_path.write_text("existing")
    status, _, (line,) = capsight("export", "pose", "--out", existing_path)
    assert (status, existing_path.read_text()) == (1, "existing")
    assert sorted(path.name for path in tmp_path.iterdir()) == [RECORD_DIRECTORY, "model.onnx"]
    assert "differs from PyTorch" in line


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("pose x.jpg --model action.onnx", "for action, not pose"),
        ("pose x.jpg --model cut.onnx", "damaged, or not an ONNX file"),
        ("pose x.jpg --model empty.onnx", "has no card"),
        ("explain action.onnx --only masks", "only predicts"),
        ("export pose --out cut.onnx", "refusing to replace"),
        ("export pose --out pose.int8.npz", "--data"),
        ("export pose.onnx --out pose.onnx", "only predicts"),
        ("export action.safetensors --out action.safetensors", "ends in .onnx"),
    ],
)
def test_invalid_arguments_give_one_line_error(exported, capsight, monkeypatch, arguments, message):
    monkeypatch.chdir(exported)
    (exported / "cut.onnx").write_bytes((exported / "action.onnx").read_bytes()[:100_000])
    (exported / "empty.onnx").touch()
    status, _, (line,) = capsight(*arguments.split())
    assert status == 1
    assert message in line


@pytest.mark.slow
@pytest.mark.parametrize("model", [*SHIPPED_MODELS, *PRESETS])
@pytest.mark.usefixtures("onnxruntime")
def test_every_preset_and_shipped_model_exports(model, tmp_path):
    assert export(model, tmp_path / "model.onnx") <= TOLERANCE
