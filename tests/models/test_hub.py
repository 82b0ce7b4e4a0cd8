"""Downloads, against a mock of Hugging Face on loopback."""

import hashlib
import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import safetensors.torch
import torch
from huggingface_hub import constants

from capsight.errors import CapsightError
from capsight.weights import hub

CONTENT = safetensors.torch.save({"weight": torch.ones(2)})
REPOSITORY, COMMIT = "timm/resnet18.a1_in1k", "1" * 40
TOKEN = "hf_dummy_token"


class MockHubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, dict(self.headers)))
        self.send_response(404 if "missing" in self.path else 200)
        self.send_header("Content-Length", str(len(self.server.content)))
        self.end_headers()
        self.wfile.write(self.server.content)

    do_HEAD = do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), MockHubHandler) as server:
        server.requests, server.content = [], CONTENT
        server.url = f"http://127.0.0.1:{server.server_port}"
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(
            "huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", tmp_path / "assets"
        )
        revision = hub.Revision(COMMIT, hashlib.sha256(CONTENT).hexdigest())
        monkeypatch.setitem(hub.PINNED_REVISIONS, REPOSITORY, revision)
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        yield server
        server.shutdown()
        thread.join()


def test_download_is_one_request_without_token_or_telemetry(server, tmp_path):
    environment = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
    environment |= {"HF_ENDPOINT": server.url, "HF_HOME": str(tmp_path), "HF_TOKEN": TOKEN}
    code = "from capsight.weights.hub import fetch_weights as f; f('hf://owner/name@v1', '')"
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)
    ((path, headers),) = server.requests
    assert path == "/owner/name/resolve/v1/model.safetensors"
    headers = {name.lower(): value for name, value in headers.items()}
    assert headers["user-agent"] == "capsight"
    assert not {"authorization", "cookie"} & headers.keys()
    assert TOKEN not in json.dumps(headers)


def test_pinned_revision_is_downloaded_once(server):
    for name in REPOSITORY, f"hf://{REPOSITORY}":
        assert hub.fetch_weights(name, "")["weight"].tolist() == [1, 1]
    assert [path for path, _ in server.requests] == [
        f"/{REPOSITORY}/resolve/{COMMIT}/model.safetensors"
    ]


def test_hugging_face_cache_is_used_unless_damaged(server, tmp_path):
    snapshot = tmp_path / f"hub/models--{REPOSITORY.replace('/', '--')}/snapshots/{COMMIT}"
    snapshot.mkdir(parents=True)
    for content, request_count in (CONTENT, 0), (CONTENT[:-1] + b"x", 1):
        (snapshot / "model.safetensors").write_bytes(content)
        assert hub.fetch_weights(REPOSITORY, "")["weight"].tolist() == [1, 1]
        assert len(server.requests) == request_count


def test_download_with_wrong_hash_is_discarded(server, tmp_path):
    server.content = safetensors.torch.save({"weight": torch.zeros(2)})
    with pytest.raises(CapsightError, match="does not have SHA-256"):
        hub.fetch_weights(REPOSITORY, "")
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


@pytest.mark.parametrize(
    "name",
    ["backbone", "patients/backbone", "weights/a.safetensors", "./a/b", "/a/b", "hf://../a", ""],
)
def test_missing_local_path_makes_no_request(server, name):
    with pytest.raises(CapsightError, match=r"no such file; .*, advice"):
        hub.fetch_weights(name, "advice")
    assert server.requests == []


def test_missing_repository_raises_with_advice(server):
    with pytest.raises(CapsightError, match=r"cannot fetch hf://owner/missing .*, advice"):
        hub.fetch_weights("hf://owner/missing", "advice")


def test_every_repository_named_in_a_recipe_is_pinned():
    recipes = (Path(hub.__file__).parents[1] / "train/recipes").glob("*.toml")
    text = "".join(path.read_text() for path in recipes)
    names = set(re.findall(r'^pretrained = "(.+/.+)"', text, re.MULTILINE))
    assert names
    assert names <= hub.PINNED_REVISIONS.keys()
