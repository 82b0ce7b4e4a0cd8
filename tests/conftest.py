import sys
from importlib.util import find_spec

import pytest
import torch
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _seed_torch():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def onnxruntime():
    """Skips the test only on a Python version for which onnxruntime has no build."""
    from capsight.extras import MAX_PYTHON
    from capsight.runtime.onnx_backend import import_onnxruntime

    if sys.version_info[:2] > MAX_PYTHON["onnxruntime"] and not find_spec("onnxruntime"):
        pytest.skip("onnxruntime has no build for this Python version")
    return import_onnxruntime()


@pytest.fixture
def capsight(capsys):
    """Run the command in this process: (exit status, standard output, lines of standard error)."""
    from capsight.cli import main

    def run(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        return exit_info.value.code, out, err.splitlines()

    return run


@pytest.fixture(scope="session")
def exported(tmp_path_factory, onnxruntime):
    """A directory with pose.onnx, and a small model like `action` as weights and as ONNX."""
    from capsight.export import export
    from capsight.models import PRESETS, build
    from capsight.weights.card import ActionCard, ActionPreprocessing
    from capsight.weights.file import save_weights

    torch.manual_seed(0)
    directory, config = tmp_path_factory.mktemp("exported"), PRESETS["videocapsulenet-dinov2"]
    encoder = config.encoder.model_copy(update={"width": 64, "depth": 1})
    config = config.model_copy(update={"encoder": encoder, "classes": 3, "iterations": 2})
    preprocessing = ActionPreprocessing(short_side=56, multiple=14, frames=4, interleaved=1)
    network = build(config)
    network.to_boxes.conv.bias.data[0] = 4  # so that it detects actors
    card = ActionCard(config=config, preprocessing=preprocessing, classes=("a", "b", "c"))
    save_weights(directory / "action.safetensors", network, card)
    export(directory / "action.safetensors", directory / "action.onnx")
    export("pose", directory / "pose.onnx")
    return directory
