"""A task without a network, which worker processes can import."""

import json
import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path

from capsight.batch.job import Options
from capsight.errors import CapsightError
from capsight.results import ActionResult
from capsight.results.file_formats import ACTION_FORMATS, write_formats


@dataclass(frozen=True, kw_only=True)
class StubOptions(Options):
    """An input's name selects a fault. Each load and attempt leaves a file in `log_directory`."""

    model: str = "stub"
    log_directory: Path | None = None

    known_formats = ACTION_FORMATS
    max_concurrent_jobs = 1

    def create_task(self):
        if self.model == "invalid":
            raise CapsightError("invalid model")
        self.log_event("load")
        return self

    def log_event(self, name):
        if self.log_directory:
            path = self.log_directory / f"{name}.{os.getpid()}.{time.monotonic_ns()}"
            path.write_text(os.environ.get("TEST_NODE", ""))

    def write_outputs(self, job):
        name = job.source.name
        self.log_event(name)
        frame_count = len(list(job.read_frames()))
        if job.write_line:
            job.write_line(json.dumps(str(job.source)))
        result = ActionResult(model=self.model, source=job.recorder.get_info(), tubes=())
        write_formats(job.stem, result, (result.formats[each] for each in ("json", *self.formats)))
        if self.log_directory:
            is_first_attempt = len(list(self.log_directory.glob(f"{name}.*"))) == 1
            if name == "always_killed.png" or (name == "killed.png" and is_first_attempt):
                job.get_path(".partial").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            if job.source.parent.name == "slow":
                time.sleep(1)
        return f"{frame_count} frames"
