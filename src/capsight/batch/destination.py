"""The output directory of a batch, with the subdirectories that mirror the inputs."""

import os
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path

from capsight.batch.completion import CompletionRecord, compute_fingerprint
from capsight.batch.inputs import Input, check_frame_directory
from capsight.batch.job import Options
from capsight.batch.publisher import Publication, Publisher, fold_name
from capsight.errors import CapsightError
from capsight.files.outputs import OutputDirectory
from capsight.files.staging import remove_partial_files
from capsight.media.camera import is_camera
from capsight.media.url import Url


class Destination:
    """No output replaces one of `inputs`, or a file that `options` name."""

    def __init__(self, path: Path, inputs: Iterable[Input], options: Options) -> None:
        self._path, self._fingerprint = path, compute_fingerprint(options)
        self._publishers: dict[Path, Publisher] = {}
        self._protected = defaultdict[str, list[Path]](list)  # by their real directory
        for source in (*(each.source for each in inputs), *options.list_files()):
            if isinstance(source, Path):
                self._protected[fold_name(str(Path(os.path.realpath(source)).parent))].append(
                    source
                )
        self._get_publisher(Path())

    def choose_name(self, each: Input) -> str:
        """Return the stem of the outputs, or raise CapsightError if the input cannot be read."""
        source = each.source
        if isinstance(source, Url):
            return source.name
        if is_camera(source):  # a recording cannot be repeated, so no later run may replace it
            return time.strftime("camera-%Y%m%d-%H%M%S")
        if not source.exists():
            raise CapsightError(f"{source}: no such file")
        if not source.is_dir():
            return source.name
        if (self._path / each.subdirectory).resolve() == source.resolve():
            raise CapsightError(
                f"{source}: outputs cannot be written into a directory of frames; "
                "give another --out"
            )
        check_frame_directory(source)
        return source.resolve().name

    def open_staging_directory(self, subdirectory: Path = Path()) -> AbstractContextManager[Path]:
        """A temporary directory for the outputs that go into `subdirectory`."""
        return OutputDirectory(self._path / subdirectory).stage()

    def publish_outputs(self, each: Input, stem: Path, source_sha256: str | None) -> Publication:
        """Move the files `<stem>.*` to their final names, and record the job as complete."""
        (self._path / each.subdirectory).mkdir(parents=True, exist_ok=True)
        publication = self._get_publisher(each.subdirectory).publish_outputs(stem.parent, stem.name)
        if source_sha256 and (record := self._get_record(each)):
            record.write(source_sha256, publication.result_path.name, publication.digests)
        return publication

    def keep_complete_result(self, each: Input) -> Path | None:
        """Return the input's complete result, if any. No other result of this run replaces it."""
        if (record := self._get_record(each)) and (path := record.find_result()):
            self._get_publisher(each.subdirectory).reserve_stem(path.stem)
            return path
        return None

    def _get_record(self, each: Input) -> CompletionRecord | None:
        """None for a URL, whose content cannot be compared without downloading it."""
        if isinstance(each.source, Url):
            return None
        return CompletionRecord(self._path / each.subdirectory, each.source, self._fingerprint)

    def _get_publisher(self, subdirectory: Path) -> Publisher:
        if subdirectory not in self._publishers:
            remove_partial_files(path := self._path / subdirectory)
            protected = self._protected[fold_name(os.path.realpath(path))]
            self._publishers[subdirectory] = Publisher(OutputDirectory(path), protected)
        return self._publishers[subdirectory]
