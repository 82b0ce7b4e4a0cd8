"""Every command and the Python API, on small and large inputs: `python -m benchmarks.width`."""

import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import cyclopts

from benchmarks.process import Measurement, measure_process

_TRAINING_OVERRIDES = "steps=20 rounds=1 subset.validation=20"
_COMMANDS = [
    "--help",
    "demo",
    "pose vga.jpg",
    "pose 48mp.jpg",
    "pose twenty.jpg",
    "pose qvga.mp4",
    "pose 4k.mp4",
    "pose 4k.mp4 --no-overlay",
    "pose twenty.mp4",
    "pose 300-photos",
    "pose coco-100k/7.jpg --boxes coco-100k/keypoints.json",
    "analyze qvga.mp4",
    "analyze qvga.mp4 --format trc,bvh,mot,html",
    "analyze twenty.mp4",
    "action qvga.mp4",
    "action 48mp.jpg",
    "action 4k.mp4",
    "action twenty.mp4",
    "action 300-photos",
    "convert results/twenty.mp4.json --format csv,parquet,coco",
    "train activity --data 4-spans.csv",
    "train activity --data 100-spans.csv",
    "inspect pose",
    "inspect coco-10k",
    "inspect coco-100k",
    "inspect cvat-10k",
    "inspect cvat-100k",
    f"train pose --data coco-10k {_TRAINING_OVERRIDES}",
    f"train pose --data coco-100k {_TRAINING_OVERRIDES}",
    f"train action --data cvat-10k {_TRAINING_OVERRIDES}",
    f"train action --data cvat-100k {_TRAINING_OVERRIDES}",
    "evaluate pose --data synthetic:figure",
    "evaluate action --data cvat-10k",
    "explain pose",
    "explain motion",
    "experiment pose-ablations --seeds 1 --samples 50 steps=20",
    "export pose",
    "export action",
]
# For a command of the form `VERB INPUT`: a function that does the same work on a path.
_API_FUNCTIONS = {
    "pose": "capsight.load('pose').predict_result",
    "analyze": "capsight.Analyzer().predict_result",
    "action": "capsight.load('action').predict_result",
    "inspect": "pkgutil.resolve_name('capsight.data.recognise:open_data')",
}
_COMMANDS_WITHOUT_API = "pose 300-photos", "inspect pose"
_API_SCRIPT = """
import pkgutil, time, capsight
from capsight.allocator import keep_freed_memory
keep_freed_memory()  # as the command does
function = {function}
if {has_model}:
    function(["vga.jpg"] * 2)
start = time.perf_counter()
function({path!r})
print(time.perf_counter() - start)
"""
_VERBS_WITHOUT_OUTPUT = "--help", "evaluate"


def print_table(only: str = "", *, inputs: Path = Path("runs/width")) -> None:
    """Print the table in Markdown. Run it on an idle machine.

    Args:
        only: A regular expression that the commands must match.
        inputs: The directory of the inputs, which the first run writes.
    """
    # In a separate process, since a child's peak memory starts from its parent's.
    setup_code = f"from benchmarks.inputs import *; write_inputs(Path({str(inputs)!r}))"
    subprocess.run([sys.executable, "-c", setup_code], check=True)
    print("| `capsight ...` | Seconds | CPU seconds | Peak MB | From Python |")
    print("|---|--:|--:|--:|--:|")
    for command in _COMMANDS:
        if re.search(only, command):
            seconds, cpu_seconds, peak_bytes, _ = _measure_command(command, inputs)
            cells = f"{seconds:.1f} | {cpu_seconds:.1f} | {peak_bytes / 1e6:.0f}"
            print(f"| `{command}` | {cells} | {_measure_api(command, inputs)} |", flush=True)


def _measure_command(command: str, input_directory: Path) -> Measurement:
    verb, *arguments = shlex.split(command)
    if verb == "convert" and not (input_directory / arguments[0]).exists():
        result = Path(arguments[0])
        setup = "pose", result.stem, "--no-overlay", "--out", result.parent
        measure_process("-m", "capsight", *setup, directory=input_directory)
    with tempfile.TemporaryDirectory() as output_directory:
        if verb not in _VERBS_WITHOUT_OUTPUT:
            name = "out.onnx" if verb == "export" else "out"
            arguments += ["--out", str(Path(output_directory, name))]
        return measure_process("-m", "capsight", verb, *arguments, directory=input_directory)


def _measure_api(command: str, input_directory: Path) -> str:
    """The seconds of the same work with the models loaded, or "" if there is no such call."""
    verb, *arguments = shlex.split(command)
    if verb not in _API_FUNCTIONS or len(arguments) != 1 or command in _COMMANDS_WITHOUT_API:
        return ""
    function, has_model = _API_FUNCTIONS[verb], verb != "inspect"
    script = _API_SCRIPT.format(function=function, has_model=has_model, path=arguments[0])
    output = measure_process("-c", script, directory=input_directory).output
    return f"{float(output.splitlines()[-1]):.2f}"


if __name__ == "__main__":
    cyclopts.run(print_table)
