import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.numpy

from capsight import CapsightError, load
from capsight.runtime import load_backend
from capsight.runtime.int8_graph import get_int8_graph_path, read_tensors
from capsight.runtime.loading import supports_int8
from capsight.weights.header import get_weights_path, open_weights
from tests.fixtures import MEDIA
from tests.runtime.test_precision import create_person_crops

pytestmark = pytest.mark.skipif(not supports_int8(), reason="int8 needs an x86-64 CPU")


@pytest.fixture(scope="module")
def backend():
    return load_backend("pose", "cpu")


@pytest.fixture(scope="module")
def crops(backend):
    return create_person_crops(backend.card)


@pytest.fixture
def weights_copy(tmp_path):
    return shutil.copy(get_weights_path("pose"), tmp_path / "model.safetensors")


def copy_int8_graph(weights_path):
    source = get_int8_graph_path(get_weights_path("pose"))
    return shutil.copy(source, get_int8_graph_path(weights_path))


def test_shipped_pose_defaults_to_int8_without_a_second_copy_of_its_weights(backend):
    path = get_weights_path("pose")
    assert backend.precision == "int8"
    assert get_int8_graph_path(path).stat().st_size < path.stat().st_size / 10


def test_outputs_do_not_depend_on_batch_position_memory_layout_or_thread(backend, crops):
    expected = backend.run({"images": crops})["joints_2d"]
    assert len(np.unique(expected, axis=0)) == len(crops)
    batches = [crops[::-1], np.asfortranarray(crops[:3]), crops[5:6]]
    with ThreadPoolExecutor(3) as executor:
        outputs = list(executor.map(lambda images: backend.run({"images": images}), batches))
    for actual, rows in zip(outputs, [expected[::-1], expected[:3], expected[5:6]], strict=True):
        np.testing.assert_array_equal(actual["joints_2d"], rows)


def test_only_requested_outputs_are_returned(backend, crops):
    assert list(backend.run({"images": crops[:1]}, ["joints_2d", "unknown"])) == ["joints_2d"]


def test_wrong_input_shape_raises_and_backend_stays_usable(backend, crops):
    with pytest.raises(CapsightError, match=r"cannot run on \[8, 32, 32, 3\]"):
        backend.run({"images": crops[:, :32, :32]})
    assert len(backend.run({"images": crops})["joints_2d"]) == len(crops)


def test_weights_file_uses_int8_only_on_request(weights_copy, backend, crops):
    with pytest.raises(CapsightError, match=r"has no int8 graph.*capsight export"):
        load(weights_copy, "cpu", "int8")
    copy_int8_graph(weights_copy)
    assert load_backend(weights_copy, "cpu").precision in ("float32", "bfloat16")
    actual = load_backend(weights_copy, "cpu", "int8").run({"images": crops})
    np.testing.assert_equal(actual, backend.run({"images": crops}))


def test_graph_of_other_weights_is_rejected(weights_copy):
    copy_int8_graph(weights_copy)
    tensors = read_tensors("pose")
    tensors["heads.query_bias"] = -tensors["heads.query_bias"]
    with open_weights("pose") as file:
        safetensors.numpy.save_file(tensors, weights_copy, file.metadata())
    with pytest.raises(CapsightError, match="have changed since"):
        load(weights_copy, "cpu", "int8")


@pytest.mark.parametrize("length", [0, 10, 100_000])
def test_truncated_graph_is_rejected(weights_copy, length):
    os.truncate(copy_int8_graph(weights_copy), length)
    with pytest.raises(CapsightError, match="damaged, or not an int8 graph"):
        load(weights_copy, "cpu", "int8")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("motion", "cpu", "int8"), "action model runs in float32 or bfloat16"),
        (("pose", "cuda", "int8"), "needs the device 'cpu'"),
        (("pose", "cpu", "int4"), "unknown precision"),
    ],
)
def test_unsupported_precision_raises(arguments, message):
    with pytest.raises(CapsightError, match=message):
        load(*arguments)


def test_int8_is_accurate_without_vnni(crops, tmp_path):
    """With 8-bit weights, saturation makes this error several times larger."""
    np.save(tmp_path / "crops.npy", crops)
    script = """
import numpy as np
from capsight.runtime import load_backend, openvino_backend
np.savez("outputs.npz", **load_backend("pose", "cpu").run({"images": np.load("crops.npy")}))
assert openvino_backend._has_int8_saturation()
"""
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    subprocess.run([sys.executable, "-c", script], env=environment, cwd=tmp_path, check=True)
    expected = load_backend("pose", "cpu", "float32").run({"images": crops})
    with np.load(tmp_path / "outputs.npz") as actual:
        assert np.quantile(np.abs(actual["joints_2d"] - expected["joints_2d"]), 0.9) < 0.004


def test_default_path_has_no_side_effects_and_imports_neither_torch_nor_telemetry(tmp_path):
    script = f"""
import json, logging, os, sys
events = []
def block_network(event, arguments):
    if event.startswith(("socket.", "urllib.")) and event != "socket.gethostname":
        events.append(event)
        raise OSError(event)
sys.addaudithook(block_network)
def get_state():
    affinity = os.process_cpu_count()
    return dict(os.environ), affinity, logging.root.level, [*logging.root.handlers]
before = get_state()
import capsight
(frame,) = capsight.load("pose", "cpu").predict({str(MEDIA / "clean.png")!r}, "whole")
modules = [name for name in sys.modules if name == "torch" or "telemetry" in name or "ovc" in name]
print(json.dumps([len(frame.people), events, modules, get_state() == before]))
"""
    # OpenVINO's telemetry is off anyway under these variables, which would hide a regression.
    hidden = "CI", "TF_BUILD", "JENKINS_URL", "OPENVINO_TELEMETRY_OPTOUT"
    environment = {
        name: value
        for name, value in os.environ.items()
        if name not in hidden and not name.startswith("XDG_")
    }
    environment["HOME"] = str(tmp_path)
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, cwd=tmp_path)
    assert json.loads(output) == [1, [], [], True]
    (path,) = (path for path in tmp_path.rglob("*") if path.is_file())
    assert path.parts[-3:-1] == ("capsight", "openvino")  # the compiled model
