"""The function that a worker process runs for each input, locally or in a Ray cluster."""

import functools
import shutil
import tempfile
import warnings
from collections.abc import Callable
from contextlib import chdir, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from capsight.allocator import keep_freed_memory
from capsight.batch.job import Job, Options, Task, describe_failure
from capsight.errors import CapsightError, format_error
from capsight.media.images import set_pillow_pixel_limit
from capsight.media.url import Url


@dataclass(frozen=True)
class Request:
    source: Path | Url
    name: str  # the stem of the outputs
    options: Options
    staging: Path  # absolute, and shared by the jobs of one batch
    working_directory: Path
    writes_lines: bool


class Response(NamedTuple):
    """A worker publishes nothing, so a job that runs twice has no visible effect."""

    message: str  # the task's summary, or else the cause of the failure
    attempt_directory: Path | None = None  # None for a failure
    source_sha256: str | None = None
    warnings: tuple[tuple[str, type[Warning]], ...] = ()
    is_fatal: bool = False  # every other job would fail in the same way


# In an attempt's directory.
OUTPUTS_NAME, LINES_NAME = "outputs", "lines.jsonl"

_task_cache: dict[Path, Task] = {}  # by the batch's staging directory


def run_request(request: Request) -> Response:
    """Write one input's outputs into a new subdirectory of the staging directory."""
    if not request.staging.is_dir():
        message = f"{request.staging.parent}: a worker lacks this directory; it must be shared"
        return Response(message, is_fatal=True)
    directory = request.working_directory
    with (
        chdir(directory) if directory.is_dir() else nullcontext(),
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.filterwarnings("ignore", "Image size")  # Pillow's; a CapsightError follows it
        try:
            task = _load_task(request)
        except (CapsightError, OSError) as error:
            return Response(format_error(error), is_fatal=True)
        response = run_attempt(task, request)
    return response._replace(warnings=tuple((str(each.message), each.category) for each in caught))


def run_attempt(
    task: Task, request: Request, on_frame: Callable[[], None] = lambda: None
) -> Response:
    """As `run_request`, with a loaded task and no change to the process."""
    try:
        return _write_attempt(task, request, on_frame)
    except Exception as error:
        return Response(describe_failure(error, request.source))


def _write_attempt(task: Task, request: Request, on_frame: Callable[[], None]) -> Response:
    attempt = Path(tempfile.mkdtemp(dir=request.staging))
    try:
        attempt.chmod(request.staging.stat().st_mode)  # the driver may be another user
        (attempt / OUTPUTS_NAME).mkdir()
        with (attempt / LINES_NAME).open("w", encoding="ascii") as lines:
            write_line = functools.partial(print, file=lines) if request.writes_lines else None
            stem = attempt / OUTPUTS_NAME / request.name
            job = Job(request.source, stem, request.options, on_frame, write_line)
            summary = task.write_outputs(job)
        return Response(summary, attempt, job.recorder.get_sha256())
    except BaseException:
        shutil.rmtree(attempt, ignore_errors=True)
        raise


def _load_task(request: Request) -> Task:
    """Load the models once for each worker and batch."""
    if request.staging not in _task_cache:
        # The process is Capsight's own, so it is configured as the command's is.
        keep_freed_memory()
        set_pillow_pixel_limit()
        _task_cache.clear()
        _task_cache[request.staging] = request.options.create_task()
    return _task_cache[request.staging]
