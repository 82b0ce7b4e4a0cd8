"""The options that `pose`, `action` and `analyze` share, and the batch that they run."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Group, Parameter

from capsight.cli.options import RESULTS, Device, Flag, Fps, Out, Overlay, Precision, Seconds
from capsight.errors import CapsightError

if TYPE_CHECKING:
    from capsight.batch.job import Options

_SELECTION = Parameter(group=Group("Selection", sort_key=1))
_BATCH = Parameter(group=Group("Batches and streams", sort_key=2))


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class BatchArguments:
    """Options of every command that runs a model on media.

    Args:
        sequence: Read a directory's images, and only those, as the frames of one video.
        start: Start at this time, as seconds or [HH:]MM:SS.
        end: Stop before this time.
        stride: Take every Nth frame.
        region: Look only inside the box X1,Y1,X2,Y2, in pixels.
        person: Keep one person: largest, or an id.
        recursive: Also read subdirectories, and mirror them in the output directory.
        skip_existing: Skip an input that has a complete result of the same model and options.
        workers: The number of processes on this machine.
        ray: Run on the Ray cluster at this address.
        timeout: Seconds to wait for data from a URL.
        jsonl: Also print each frame, segment or tube as a line of JSON, on standard output.
        summary: Write the outcome of each input to this JSON file.
    """

    out: Out = RESULTS
    overlay: Overlay = True
    sequence: Flag = False
    fps: Fps = None
    device: Device = "auto"
    precision: Precision = "auto"
    start: Annotated[str, _SELECTION] = "0"
    end: Annotated[str | None, _SELECTION] = None
    stride: Annotated[int, _SELECTION] = 1
    region: Annotated[str | None, _SELECTION, Parameter(alias="--roi")] = None
    person: Annotated[int | Literal["largest"] | None, _SELECTION] = None
    recursive: Annotated[Flag, _BATCH] = False
    skip_existing: Annotated[Flag, _BATCH] = False
    workers: Annotated[int, _BATCH] = 1
    ray: Annotated[str | None, _BATCH] = None
    seconds: Annotated[Seconds, _BATCH] = None
    timeout: Annotated[float, _BATCH] = 10.0
    jsonl: Annotated[Flag, _BATCH] = False
    summary: Annotated[Path | None, _BATCH] = None


DEFAULT_ARGUMENTS = BatchArguments()


def run_batch_command(
    inputs: list[str], arguments: BatchArguments, create_options: Callable[..., Options]
) -> int:
    """Return the exit status. `create_options` takes the fields of `Options` as keywords."""
    from capsight.batch.runner import run_batch
    from capsight.files.outputs import check_output
    from capsight.structures.selection import Selection
    from capsight.terminal import print_message

    selection = Selection(
        start=_parse_time("--start", arguments.start),
        end=None if arguments.end is None else _parse_time("--end", arguments.end),
        stride=arguments.stride,
        region=None if arguments.region is None else _parse_region(arguments.region),
        person=arguments.person,
    )
    options = create_options(
        device=arguments.device,
        precision=arguments.precision,
        overlay=arguments.overlay,
        fps=arguments.fps,
        seconds=arguments.seconds,
        selection=selection,
        sequence=arguments.sequence,
    )
    if arguments.summary:
        check_output(arguments.summary)
    summary = run_batch(
        inputs,
        arguments.out,
        options,
        recursive=arguments.recursive,
        skip_existing=arguments.skip_existing,
        workers=arguments.workers,
        ray=arguments.ray,
        timeout=arguments.timeout,
        jsonl=sys.stdout if arguments.jsonl else None,
        verbose=True,
    )
    if len(summary.outcomes) > 1:
        print_message(str(summary))
    if arguments.summary:
        summary.save(arguments.summary)
    return 1 if summary.failures else 0


def _parse_time(option: str, text: str) -> float:
    try:
        parts = [float(part) for part in text.split(":")]
    except ValueError:
        parts = []
    if not 1 <= len(parts) <= 3 or text.startswith("-") or not all(0 <= p < 60 for p in parts[1:]):
        raise CapsightError(f"{option} is {text!r}, expected seconds or [HH:]MM:SS, from 0")
    return round(sum(part * 60**power for power, part in enumerate(reversed(parts))), 6)


def _parse_region(text: str) -> tuple[float, float, float, float]:
    try:
        x1, y1, x2, y2 = map(float, text.split(","))
    except ValueError:
        raise CapsightError(f"--region is {text!r}, expected X1,Y1,X2,Y2 in pixels") from None
    return x1, y1, x2, y2
