"""The output directory of a run: its lock, its file ownership, and the checks before resuming."""

import itertools
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import ValidationError

from capsight.errors import CapsightError
from capsight.files.atomic import write_file
from capsight.files.outputs import RECORD_DIRECTORY, OutputDirectory, write_output
from capsight.formats.labels import read_json
from capsight.formats.tables import open_csv_writer
from capsight.terminal import print_message
from capsight.train.fingerprint import DataFingerprint
from capsight.train.recipe import Recipe, read_recipe

type History = list[dict[str, float]]  # one row per round

WEIGHTS_NAME, CHECKPOINT_NAME, RECIPE_NAME = "model.safetensors", "last.ckpt", "recipe.json"
LOG_NAME, CURVES_NAME, SAMPLES_NAME = REPORT_NAMES = "log.csv", "curves.png", "samples.jpg"


class RunDirectory(OutputDirectory):
    """In a distributed run, only rank 0 locks and writes."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.checkpoint_path = path / CHECKPOINT_NAME
        self._fingerprint_path = path / RECORD_DIRECTORY / "training-data.json"

    @contextmanager
    def lock_run(self, is_resuming: bool) -> Iterator[None]:
        """Exclude other runs. The operating system releases the lock of a killed process."""
        try:
            lock = FileLock(self.path / RECORD_DIRECTORY / "training.lock").acquire(timeout=0)
        except Timeout as error:
            raise CapsightError(f"{self.path}: another training run is using it") from error
        with lock:
            # Another run may have made progress between the caller's checks and the lock.
            self.check_unfinished()
            if self.exists(CHECKPOINT_NAME) != is_resuming:
                raise CapsightError(f"{self.path}: another training run has just changed it")
            yield

    def check_unfinished(self) -> None:
        if self.exists(WEIGHTS_NAME):
            raise CapsightError(f"{self.path}: holds a finished run; give another directory")

    def check_same_run(
        self, recipe: Recipe, dataset_names: Sequence[str], fingerprint: DataFingerprint | None
    ) -> list[str]:
        """Raise CapsightError unless the run has these inputs. Return its data sets' names."""
        recipe_path = self.path / RECIPE_NAME
        if not recipe_path.is_file():
            raise CapsightError(
                f"{self.path}: holds a checkpoint or weights but no {RECIPE_NAME}; "
                "give another directory"
            )
        # `compile` does not affect the result.
        if read_recipe(str(recipe_path), [f"compile={recipe.compile}".lower()]) != recipe:
            raise CapsightError(
                f"{self.path}: holds a run with other settings; give another directory, "
                f"or resume it with {recipe_path} as the recipe"
            )
        stored_names = read_json(recipe_path).get("data")
        if fingerprint and self._fingerprint_path.exists():
            difference = fingerprint.find_difference(self._read_fingerprint())
        elif stored_names != list(dataset_names):  # release 0.3.0 stored only the names
            difference = f"found {list(dataset_names)}, expected {stored_names}"
        else:
            difference = None
        if difference:
            raise CapsightError(
                f"{self.path}: holds a run with other data ({difference}); "
                "restore the data or give another directory"
            )
        is_valid = isinstance(stored_names, list) and len(stored_names) == len(dataset_names)
        return [*map(str, stored_names if is_valid else dataset_names)]

    def start_run(
        self, recipe: Recipe, dataset_names: Sequence[str], fingerprint: DataFingerprint
    ) -> None:
        """Write the inputs of a new run, or raise if the run would replace a protected file."""
        for name in REPORT_NAMES:
            self.check_replaceable(name)
        if not self._has_recipe(recipe, dataset_names):
            settings = recipe.model_dump(mode="json") | {"data": dataset_names}
            with write_output(self.path / RECIPE_NAME) as path:
                path.write_text(json.dumps(settings, indent=2))
        write_file(self._fingerprint_path, fingerprint.model_dump_json().encode())

    def resume_run(self, fingerprint: DataFingerprint, history: History) -> None:
        """Take ownership of the verified checkpoint, or raise if it has been replaced."""
        if not self._fingerprint_path.exists():
            # Release 0.3.0 kept no records. It wrote the images just before the checkpoint,
            # and its log can be reproduced from the checkpoint's history.
            checkpoint_time = self.checkpoint_path.stat().st_mtime_ns
            for name in CURVES_NAME, SAMPLES_NAME, CHECKPOINT_NAME:
                path = self.path / name
                if path.is_file() and path.stat().st_mtime_ns <= checkpoint_time:
                    self.record(name)
            with self.stage() as staging, suppress(CapsightError):
                write_log(history, staging / LOG_NAME)
                self.commit(staging)
            write_file(self._fingerprint_path, fingerprint.model_dump_json().encode())
        self.check_replaceable(CHECKPOINT_NAME)

    @contextmanager
    def write_report(self, name: str) -> Iterator[Path]:
        """Like `write_output`, but an edited report is kept and does not stop the run."""
        with self.stage() as staging:
            yield staging / name
            try:
                self.commit(staging)
            except CapsightError:
                print_message(
                    f"warning: {self.path / name} may have been edited; it is not updated"
                )

    def _has_recipe(self, recipe: Recipe, dataset_names: Sequence[str]) -> bool:
        with suppress(CapsightError):
            return bool(self.check_same_run(recipe, dataset_names, None))
        return False

    def _read_fingerprint(self) -> DataFingerprint:
        try:
            return DataFingerprint.model_validate_json(self._fingerprint_path.read_bytes())
        except ValidationError as error:
            raise CapsightError(
                f"{self._fingerprint_path}: damaged; delete it to resume without verifying the data"
            ) from error


def write_log(history: History, path: Path) -> None:
    """Write log.csv, with the columns of the last round first."""
    names = list(dict.fromkeys(itertools.chain(*reversed(history))))
    with open_csv_writer(path, names) as write_row:
        for row in history:
            write_row(row.get(name) for name in names)
