import itertools
import re
import shlex
import shutil
import tomllib
from pathlib import Path

import pytest

from capsight.cli import app
from tests.data.write_custom import write_coco, write_cvat
from tests.fixtures import MEDIA

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
# The other pages' commands need the papers' data sets or many minutes, and are only parsed.
EXECUTED_PAGES = "README.md", "predicting.md", "onnx.md", "tutorial.md"
SHORT_TRAINING_OVERRIDES = ["steps=2", "rounds=1", "batch=2", "precision=float32", "view=[84, 56]"]


def list_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page].read_text("utf-8"), re.DOTALL)


def list_commands(page):
    lines = "".join(list_code_blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("capsight")]


@pytest.fixture
def example_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(MEDIA / "exif6.jpg", "photo.jpg")
    shutil.copytree(MEDIA / "frames", "frames")
    for name in "clip.mp4", "new.mp4":
        shutil.copy(MEDIA / "short_5.mp4", name)


@pytest.mark.usefixtures("example_inputs")
@pytest.mark.parametrize("page", [page for page in PAGES if list_code_blocks(page, "python")])
def test_python_examples_run(page, request):
    if page == "onnx.md":
        shutil.copytree(request.getfixturevalue("exported"), ".", dirs_exist_ok=True)
    exec("\n".join(list_code_blocks(page, "python")), {})


@pytest.mark.parametrize("page", [page for page in PAGES if list_commands(page)])
def test_commands_parse(page):
    for arguments in list_commands(page):
        subcommand, *_ = app.parse_args(arguments, exit_on_error=False)
        assert subcommand.__name__ == arguments[0]


@pytest.mark.usefixtures("example_inputs")
@pytest.mark.parametrize("page", EXECUTED_PAGES)
def test_commands_run(page, capsight, request):
    if page == "onnx.md":
        request.getfixturevalue("onnxruntime")
    if page == "tutorial.md":
        write_cvat(Path("footage"), videos=2, length=8)
        write_cvat(Path("held-back"), videos=1, length=8)
        write_coco(Path("keypoints"))
    for arguments in list_commands(page):
        if "camera:0" not in arguments:
            overrides = (
                SHORT_TRAINING_OVERRIDES[: 4 + ("action" in arguments)]
                if arguments[0] == "train"
                else []
            )
            status, _, lines = capsight(*arguments, *overrides)
            assert status == 0, (arguments, lines)


@pytest.mark.parametrize("page", PAGES)
def test_link_targets_exist(page):
    text = re.sub(r"```.*?```", "", PAGES[page].read_text("utf-8"), flags=re.DOTALL)
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = PAGES[page].parent / (name or page)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings
            ]


def test_architecture_page_matches_import_layers():
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]
    layers = [layer.split(" | ") for layer in contracts["contracts"][0]["layers"][1:]]
    text = PAGES["architecture.md"].read_text("utf-8").partition("|---|---|\n")[2]
    rows = itertools.takewhile(bool, text.splitlines())
    assert [re.findall(r"`(\w+)`", row.split("|")[1]) for row in rows] == layers
