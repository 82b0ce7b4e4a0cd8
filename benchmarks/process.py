"""The time and memory of a Python process, from its start to its exit."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

_IGNORED_VARIABLES = "OMP_NUM_THREADS", "PYTHONDONTWRITEBYTECODE"


class Measurement(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_bytes: int
    output: str  # standard output and standard error


def measure_process(
    *arguments: object,
    directory: Path | None = None,
    core_count: int | None = None,
    release: Path | None = None,
) -> Measurement:
    """Run Python with `arguments`, on `core_count` cores or on all, and with another `release`."""
    environment = {
        name: value for name, value in os.environ.items() if name not in _IGNORED_VARIABLES
    }
    if release:
        environment["PYTHONPATH"] = str(release.absolute() / "src")

    def set_affinity() -> None:
        if core_count:
            os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:core_count])

    command = [sys.executable, *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as log:
        start_time = time.perf_counter()
        process = subprocess.Popen(
            command, env=environment, cwd=directory, stdout=log, stderr=log, preexec_fn=set_affinity
        )
        _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start_time
        log.seek(0)
        output = log.read()
    if process.returncode:
        raise RuntimeError(f"{command} failed: {output}")
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Measurement(seconds, usage.ru_utime + usage.ru_stime, peak_bytes, output)
