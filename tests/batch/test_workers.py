"""Local workers, and a Ray cluster of two nodes on the loopback interface."""

import io
import json
import os
import secrets
import shutil
import sys
import tempfile
from importlib.util import find_spec

import pytest

from capsight import (
    ActionOptions,
    AnalysisOptions,
    CapsightError,
    PoseOptions,
    Selection,
    run_batch,
)
from capsight.batch.pools import MAX_ATTEMPTS
from capsight.extras import MAX_PYTHON
from tests.batch.stubs import StubOptions
from tests.fixtures import MEDIA


@pytest.fixture(scope="module")
def ray_address():
    if sys.version_info[:2] > MAX_PYTHON["ray"] and not find_spec("ray"):
        pytest.skip("Ray has no build for this Python version")
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as directory:
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # bind to the loopback interface
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
        patch.setenv("RAY_TMPDIR", directory)
        patch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
        from ray._private.node import Node
        from ray.cluster_utils import Cluster

        # This process queries cloud metadata addresses, even without usage statistics.
        patch.setattr(Node, "start_api_server", lambda *_, **__: None)
        cluster = Cluster(shutdown_at_exit=False)
        try:
            for name in "head", "second":
                patch.setenv("TEST_NODE", name)
                cluster.add_node(num_cpus=1, node_ip_address="127.0.0.1", no_monitor=True)
            yield cluster.address
        finally:
            cluster.shutdown()


@pytest.fixture(params=["local", pytest.param("ray", marks=pytest.mark.slow)])
def pool(request):
    is_local = request.param == "local"
    return {"workers": 2} if is_local else {"ray": request.getfixturevalue("ray_address")}


def read_tree(directory):
    paths = (path for path in directory.rglob("*") if ".capsight" not in path.parts)
    return {path.relative_to(directory): path.read_bytes() for path in paths if path.is_file()}


def test_faults_lose_and_duplicate_nothing(tmp_path, monkeypatch, pool):
    monkeypatch.chdir(tmp_path)
    # The first input finishes after the second, which has the same name.
    names = ["slow/a.png", "fast/a.png", "killed.png", "slow/b.png", "slow/c.png", "d.png"]
    for name in *names, "always_killed.png":
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(MEDIA / "clean.png", name)
    (tmp_path / "corrupt.mp4").write_bytes(b"corrupt")
    (log := tmp_path / "log").mkdir()
    run_batch(names, "serial", StubOptions(formats="csv"))

    failing = ["corrupt.mp4", "missing.mp4", "always_killed.png"]
    options, lines = StubOptions(formats="csv", log_directory=log), io.StringIO()
    summary = run_batch([*names, *failing], "parallel", options, jsonl=lines, **pool)
    assert [each.source for each in summary.failures] == failing
    assert read_tree(tmp_path / "parallel") == read_tree(tmp_path / "serial")
    assert sorted(map(json.loads, lines.getvalue().splitlines())) == sorted(names)
    assert len(list(log.glob("killed.png.*"))) == 2
    assert len(list(log.glob("always_killed.png.*"))) == MAX_ATTEMPTS
    assert len(list(log.glob("corrupt.mp4.*"))) == 1
    process_ids = [path.name.split(".")[1] for path in log.glob("load.*")]
    assert len(process_ids) == len(set(process_ids)) >= 2
    if "ray" in pool:
        assert {path.read_text() for path in log.iterdir()} == {"head", "second"}
    summary = run_batch(names, "parallel", options, skip_existing=True, **pool)
    assert summary.count_outcomes()["skipped"] == len(names)


def test_invalid_model_stops_the_batch(tmp_path, pool):
    inputs = MEDIA / "clean.png", MEDIA / "clean.mp4"
    with pytest.raises(CapsightError, match="invalid model"):
        run_batch(inputs, tmp_path, StubOptions(model="invalid"), **pool)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "options",
    [
        PoseOptions(boxes="whole", formats="csv"),
        pytest.param(ActionOptions(model="motion"), marks=pytest.mark.slow),
        pytest.param(
            AnalysisOptions(boxes="whole", selection=Selection(stride=2)), marks=pytest.mark.slow
        ),
    ],
    ids=["pose", "action", "analyze"],
)
def test_results_equal_those_of_a_serial_run(tmp_path, pool, options):
    inputs = [MEDIA / name for name in ("short_5.mp4", "clean.png", "exif6.jpg")]
    assert not run_batch(inputs, tmp_path / "serial", options).failures
    assert not run_batch(inputs, tmp_path / "parallel", options, **pool).failures
    assert read_tree(tmp_path / "parallel") == read_tree(tmp_path / "serial")
