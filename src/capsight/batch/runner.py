"""Execution of a task on many inputs. A failed input does not stop the others."""

import functools
import os
import shutil
import time
import warnings
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, as_completed
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TextIO

from capsight.batch.destination import Destination
from capsight.batch.inputs import Input, find_inputs
from capsight.batch.job import Job, Options, Task, describe_failure
from capsight.batch.pools import Submit, open_local_pool, open_ray_pool, open_thread_pool
from capsight.batch.publisher import fold_name
from capsight.batch.summary import BatchSummary, Outcome
from capsight.batch.worker import (
    LINES_NAME,
    OUTPUTS_NAME,
    Request,
    Response,
    run_attempt,
    run_request,
)
from capsight.errors import CapsightError
from capsight.files.outputs import report_os_errors
from capsight.media.camera import is_camera
from capsight.media.url import DEFAULT_TIMEOUT_SECONDS, Url, parse_location
from capsight.terminal import print_message, show_progress

type InputName = str | os.PathLike[str] | Url


def run_batch(
    inputs: InputName | Iterable[InputName],
    output_directory: str | os.PathLike[str],
    options: Options,
    *,
    recursive: bool = False,
    skip_existing: bool = False,
    workers: int = 1,
    ray: str | None = None,
    timeout: float = DEFAULT_TIMEOUT_SECONDS,
    jsonl: TextIO | None = None,
    verbose: bool = False,
) -> BatchSummary:
    """Predict on each input, and write its files as the command does.

    Args:
        inputs: Files, directories, URLs and cameras.
        output_directory: It is created if necessary.
        options: Such as `PoseOptions` or `ActionOptions`. Their type selects the task.
        recursive: Also read subdirectories, and mirror them in `output_directory`.
        skip_existing: Skip an input that has a complete result of the same model and options.
        workers: The number of processes on this machine; 1 runs in the calling process.
        ray: The address of a Ray cluster to run on.
        timeout: Seconds to wait for data from a URL.
        jsonl: A text stream that gets each frame or tube as a line of JSON.
        verbose: Print progress and a line for each input on standard error.

    Raises:
        CapsightError: The options or the model are invalid. A failed input raises nothing.
    """
    if not isinstance(options, Options):
        raise CapsightError(f"options is {options!r}, expected such as capsight.PoseOptions()")
    if not (isinstance(workers, int) and workers >= 1):
        raise CapsightError(f"workers is {workers!r}, expected an integer of 1 or more")
    if ray is not None and workers > 1:
        raise CapsightError("workers and ray are both given; Ray runs a worker for each core")
    start_time, output_directory = time.perf_counter(), Path(output_directory)
    names = [inputs] if isinstance(inputs, str | os.PathLike | Url) else inputs
    with report_os_errors():
        found_inputs = find_inputs(
            [parse_location(name, timeout) for name in names],
            sequence=options.sequence or options.needs_video,
            include_videos=not options.sequence,
            recursive=recursive,
            output_directory=output_directory,
        )
        destination = Destination(output_directory, found_inputs, options)
        batch = _Batch(options, destination, jsonl, verbose)
        pending = batch.filter_inputs(found_inputs, skip_existing)
        if ray is not None and pending:
            uses_gpu = options.device.startswith("cuda")
            batch.run_in_pool(pending, open_ray_pool(run_request, ray, uses_gpu))
        elif workers > 1 and len(pending) > 1:
            batch.run_in_pool(pending, open_local_pool(run_request, min(workers, len(pending))))
        elif pending:
            batch.run_in_process(pending)
    outcomes = tuple(batch.outcomes[each] for each in found_inputs)
    return BatchSummary(outcomes, time.perf_counter() - start_time)


class _Batch:
    def __init__(
        self, options: Options, destination: Destination, jsonl: TextIO | None, verbose: bool
    ) -> None:
        self._options, self._destination = options, destination
        self._jsonl, self._verbose = jsonl, verbose
        self.outcomes: dict[Input, Outcome] = {}

    def filter_inputs(self, inputs: list[Input], skip_existing: bool) -> list[Input]:
        """Report the skipped inputs, before another result can take their names."""
        if skip_existing:
            with self._show_progress("checking", len(inputs)) as advance:
                for each in inputs:
                    if path := self._destination.keep_complete_result(each):
                        message = f"{each.source}: skipped; {path} is complete"
                        self._report_outcome(
                            each, Outcome(str(each.source), "skipped", message, path)
                        )
                    advance()
        return [each for each in inputs if each not in self.outcomes]

    def run_in_process(self, inputs: list[Input]) -> None:
        """Run several inputs at once if the backend merges their batches, as on a GPU."""
        task = self._options.create_task()
        thread_count = min(task.max_concurrent_jobs, len(inputs))
        # Only the main thread ends a capture at Ctrl-C, and prints lines as they are known.
        has_stream = any(isinstance(each.source, Url) or is_camera(each.source) for each in inputs)
        if thread_count == 1 or has_stream or self._jsonl:
            self._run_serially(task, inputs)
        else:
            run_job = functools.partial(run_attempt, task)
            self.run_in_pool(inputs, open_thread_pool(run_job, thread_count))

    def _run_serially(self, task: Task, inputs: list[Input]) -> None:
        write_line = functools.partial(print, file=self._jsonl, flush=True) if self._jsonl else None
        for each in inputs:
            try:
                name = self._destination.choose_name(each)
                with (
                    self._destination.open_staging_directory(each.subdirectory) as staging,
                    self._show_progress(name, None) as advance,
                ):
                    job = Job(each.source, staging / name, self._options, advance, write_line)
                    summary = task.write_outputs(job)
                    self._publish_outputs(each, staging / name, summary, job.recorder.get_sha256())
            except BrokenPipeError:  # the reader of `jsonl` has exited
                raise
            except Exception as error:
                self._report_failure(each, describe_failure(error, each.source))

    def run_in_pool(
        self, inputs: list[Input], pool: AbstractContextManager[Submit[Request, Response]]
    ) -> None:
        """Workers write into a staging directory, and only this process publishes."""
        with (
            self._destination.open_staging_directory() as staging,
            pool as submit,
            self._show_progress("inputs", len(inputs)) as advance,
        ):
            context = self._options, staging.absolute(), Path.cwd(), self._jsonl is not None
            jobs: dict[Future[Response], tuple[Input, str]] = {}
            for each in inputs:
                try:
                    name = self._destination.choose_name(each)
                except (CapsightError, OSError) as error:
                    self._report_failure(each, describe_failure(error, each.source))
                    advance()
                else:
                    jobs[submit(Request(each.source, name, *context))] = each, name
            for future in _order_completed(jobs):
                self._finish_job(future, *jobs[future])
                advance()

    def _finish_job(self, future: Future[Response], each: Input, name: str) -> None:
        if error := future.exception():
            self._report_failure(each, f"{each.source}: {_summarize_error(error)}")
            return
        response = future.result()
        if response.is_fatal:
            raise CapsightError(response.message)
        for message, category in response.warnings:
            warnings.warn(message, category, stacklevel=2)
        if (attempt := response.attempt_directory) is None:
            self._report_failure(each, response.message)
            return
        try:
            stem = attempt / OUTPUTS_NAME / name
            self._publish_outputs(each, stem, response.message, response.source_sha256)
        except (CapsightError, OSError) as publish_error:
            self._report_failure(each, describe_failure(publish_error, each.source))
        else:
            if self._jsonl:
                with (attempt / LINES_NAME).open(encoding="ascii") as lines:
                    shutil.copyfileobj(lines, self._jsonl)
                self._jsonl.flush()
        shutil.rmtree(attempt, ignore_errors=True)

    def _publish_outputs(
        self, each: Input, stem: Path, summary: str, source_sha256: str | None
    ) -> None:
        publication = self._destination.publish_outputs(each, stem, source_sha256)
        path = publication.result_path
        message = f"{each.source}: {'; '.join([summary, f'wrote {path}', *publication.notes])}"
        self._report_outcome(each, Outcome(str(each.source), "processed", message, path))

    def _report_failure(self, each: Input, message: str) -> None:
        self._report_outcome(each, Outcome(str(each.source), "failed", message))

    def _report_outcome(self, each: Input, outcome: Outcome) -> None:
        self.outcomes[each] = outcome
        if self._verbose:
            print_message(f"{'error: ' * (outcome.status == 'failed')}{outcome.message}")

    def _show_progress(
        self, label: str, total: int | None
    ) -> AbstractContextManager[Callable[[], None]]:
        is_shown = self._verbose and not (self._jsonl and self._jsonl.isatty())
        return show_progress(label, total) if is_shown else nullcontext(lambda: None)


def _summarize_error(error: BaseException) -> str:
    """One line. Ray wraps a worker's exception in one whose text is the traceback."""
    cause = getattr(error, "cause", None) or error
    return str(cause).strip().partition("\n")[0] or type(cause).__name__


def _order_completed[T](jobs: Mapping[Future[T], tuple[Input, str]]) -> Iterable[Future[T]]:
    """Yield futures as they complete, but those with equal output names in their given order.

    Equal names are numbered in order of publication, which must be that of a serial run.
    """
    keys = {
        future: fold_name(str(each.subdirectory / name)) for future, (each, name) in jobs.items()
    }
    queues = defaultdict[str, deque[Future[T]]](deque)
    for future, key in keys.items():
        queues[key].append(future)
    for future in as_completed(jobs):
        queue = queues[keys[future]]
        while queue and queue[0].done():
            yield queue.popleft()
