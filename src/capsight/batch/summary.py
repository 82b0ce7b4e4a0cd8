"""The outcome of a batch."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from capsight.batch.inputs import format_names
from capsight.files.outputs import report_os_errors, write_output

type Status = Literal["processed", "skipped", "failed"]


@dataclass(frozen=True)
class Outcome:
    """What happened to one input."""

    source: str  # as given, without credentials
    status: Status
    message: str  # one line that starts with `source`
    result_path: Path | None = None  # the JSON result, unless the input failed


@dataclass(frozen=True)
class BatchSummary:
    outcomes: tuple[Outcome, ...]  # in the order of the inputs
    seconds: float

    @property
    def failures(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.status == "failed"]

    def count_outcomes(self) -> dict[str, int]:
        """The number of inputs with each status."""
        statuses = [outcome.status for outcome in self.outcomes]
        return {status: statuses.count(status) for status in ("processed", "skipped", "failed")}

    def __str__(self) -> str:
        counts = ", ".join(f"{count} {status}" for status, count in self.count_outcomes().items())
        failed_names = format_names([outcome.source for outcome in self.failures])
        text = f"{len(self.outcomes)} inputs in {self.seconds:.1f} s: {counts}"
        return f"{text}: {failed_names}" if failed_names else text

    def save(self, path: str | Path) -> None:
        """Write the summary as JSON. It replaces only an unchanged file of Capsight's."""
        inputs = [
            {
                "source": outcome.source,
                "status": outcome.status,
                "message": outcome.message,
                "result": outcome.result_path and str(outcome.result_path),
            }
            for outcome in self.outcomes
        ]
        content = {**self.count_outcomes(), "seconds": round(self.seconds, 3), "inputs": inputs}
        with report_os_errors(), write_output(Path(path)) as temporary_path:
            temporary_path.write_text(json.dumps(content, indent=1) + "\n", "ascii")
