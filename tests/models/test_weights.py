import json
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch

import capsight
from capsight.errors import CapsightError
from capsight.models import PRESETS, build
from capsight.weights.card import ActionCard, ActionPreprocessing
from capsight.weights.file import load_weights, save_weights
from capsight.weights.header import (
    CARD_CHECKSUM_KEY,
    SHIPPED_MODELS,
    TENSOR_CHECKSUM_KEY,
    open_weights,
    read_card,
)

CARD = ActionCard(
    config=PRESETS["videocapsulenet-tiny"],
    preprocessing=ActionPreprocessing(short_side=64),
    classes=("a", "b", "été", "d"),
)


@pytest.mark.parametrize(("storage", "tolerance"), [("float32", 0), ("int8", 1 / 250)])
def test_save_and_load_round_trip(tmp_path, storage, tolerance):
    network = build(CARD.config)
    save_weights(tmp_path / "model.safetensors", network, CARD, storage)
    loaded, card = load_weights(tmp_path / "model.safetensors")
    assert card == CARD
    assert not loaded.training
    for name, tensor in network.state_dict().items():
        assert (loaded.state_dict()[name] - tensor).abs().max() <= tolerance * tensor.abs().max()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (None, "no card"),
        ({"format": 2, "task": "dance"}, "format 2 need a newer Capsight"),
        ({"classes": ["a"]}, "card is damaged"),
        ({}, "do not fit"),
    ],
)
def test_invalid_file_raises_with_cause(tmp_path, changes, message):
    card = None if changes is None else {"capsight": json.dumps(CARD.model_dump() | changes)}
    safetensors.torch.save_file({"x": torch.zeros(1)}, tmp_path / "model.safetensors", card)
    with pytest.raises(CapsightError, match=message):
        load_weights(tmp_path / "model.safetensors")


def test_pickle_or_missing_file_raises(tmp_path):
    torch.save({"x": torch.zeros(1)}, tmp_path / "model.pt")
    with pytest.raises(CapsightError, match="not a safetensors file"):
        load_weights(tmp_path / "model.pt")
    with pytest.raises(CapsightError, match=r"nor one of pose, .*, action, motion"):
        load_weights("poses")


def test_shipped_weights_are_small_and_credit_their_data():
    files = list((Path(capsight.__file__).parent / "weights").glob("*.safetensors"))
    assert {file.stem for file in files} == set(SHIPPED_MODELS)
    assert sum(file.stat().st_size for file in files) < 95_000_000
    assert all(read_card(name).training_data for name in SHIPPED_MODELS)


def test_flipped_tensor_bit_fails_checksum(tmp_path):
    save_weights(path := tmp_path / "model.safetensors", build(CARD.config), CARD, "int8")
    content = bytearray(path.read_bytes())
    content[-1000] ^= 1
    path.write_bytes(content)
    with pytest.raises(CapsightError, match="do not match their checksum"):
        load_weights(path)


def test_loading_draws_no_random_numbers():
    before = torch.get_rng_state()
    for name in SHIPPED_MODELS:
        load_weights(name)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (rb"\"interval\":0.08", rb"\"interval\":0.09", "do not match their checksum"),
        (b'"rough.bias":{"dtype":"F32"', b'"rough.bias":{"dtype":"I32"', "do not fit"),
    ],
)
def test_edited_header_is_detected(tmp_path, old, new, message):
    save_weights(path := tmp_path / "model.safetensors", build(CARD.config), CARD)
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(CapsightError, match=message):
        load_weights(path)


@pytest.mark.parametrize("name", SHIPPED_MODELS)
def test_shipped_weights_have_both_checksums(name):
    with open_weights(name) as file:
        assert file.metadata().keys() >= {CARD_CHECKSUM_KEY, TENSOR_CHECKSUM_KEY}


def test_reading_a_card_does_not_import_torch():
    code = (
        "import sys; from capsight.weights.header import read_card;"
        "read_card('pose'); sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
