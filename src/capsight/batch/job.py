"""One input, and the staging directory that its outputs are written into."""

import dataclasses
from collections.abc import Callable, Collection, Generator, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Protocol

from capsight.errors import CapsightError, format_error
from capsight.formats.source_info import SourceRecorder
from capsight.media.camera import catch_interrupt, is_camera
from capsight.media.frame import Frame, peek_is_live
from capsight.media.overlay import open_overlay_writer
from capsight.media.selected_frames import read_selected_frames
from capsight.media.sources import is_still
from capsight.media.url import Url
from capsight.media.video import suppress_damage_warning
from capsight.results.file_formats import FileFormat, parse_format_option
from capsight.runtime.backend import Precision
from capsight.structures.selection import SELECT_ALL, Selection


class Task(Protocol):
    @property
    def max_concurrent_jobs(self) -> int:
        """The number of threads that should call `write_outputs` at once."""

    def write_outputs(self, job: Job) -> str:
        """Predict on the job's input, write its files, and return a one-line summary."""


@dataclass(frozen=True, kw_only=True)
class Options:
    """Everything but the input that determines a result. Each task has a subclass.

    Options are sent to workers, and their `repr` is compared by `skip_existing`.
    """

    model: str
    device: str = "auto"
    precision: Precision = "auto"
    overlay: bool = True
    formats: Collection[str] = ()  # in addition to JSON; a string is split at commas
    fps: float | None = None  # overrides the input's timestamps
    seconds: float | None = None  # how long a camera or a live stream is read
    selection: Selection = SELECT_ALL
    sequence: bool = False  # a directory's images are the frames of one video

    known_formats: ClassVar[Mapping[str, FileFormat]]
    needs_video: ClassVar[bool] = False  # a directory's images are always one sequence

    def __post_init__(self) -> None:
        text = self.formats if isinstance(self.formats, str) else ",".join(self.formats)
        formats = tuple(sorted(parse_format_option(text, self.known_formats)))
        self.__dict__.update(model=str(self.model), formats=formats)

    def create_task(self) -> Task:
        """Load the models. Raises CapsightError if the options are invalid for them."""
        raise NotImplementedError

    def list_models(self) -> list[str]:
        """The names or paths of the models that the options choose."""
        return [self.model]

    def list_files(self) -> list[Path]:
        """The other files that every job reads."""
        return []


@dataclass(frozen=True)
class Job:
    source: Path | Url
    stem: Path  # in the staging directory; each output's path is this plus a suffix
    options: Options
    on_frame: Callable[[], None] = lambda: None
    write_line: Callable[[str], None] | None = None  # takes JSON Lines, if they are requested

    @cached_property
    def path(self) -> Path | None:
        return self.source if isinstance(self.source, Path) else None

    @cached_property
    def is_still(self) -> bool:
        return self.path is not None and is_still(self.path)

    @cached_property
    def recorder(self) -> SourceRecorder:
        """Describes the input after `read_frames`."""
        return SourceRecorder(self.source, self.options.fps, self.options.selection)

    @property
    def is_live(self) -> bool:
        """Whether the input is a camera or a live stream. It is known after the first frame."""
        return self.recorder.is_live

    @property
    def recording_path(self) -> Path:
        return self.get_path(".recording.mp4")

    def get_path(self, suffix: str) -> Path:
        return self.stem.with_name(self.stem.name + suffix)

    def get_media_path(self, kind: str) -> Path:
        """An image for a still input, and otherwise a video."""
        return self.get_path(f".{kind}.{'jpg' if self.is_still else 'mp4'}")

    def read_frames(self, records_live: bool = False) -> Generator[Frame]:
        """The selected frames of the input.

        With `records_live`, a live input is also written to `recording_path`, to be read again.
        """
        source = str(self.source) if is_camera(self.source) else self.source
        options = self.options
        with ExitStack() as stack:

            def observe_frames(frames: Iterator[Frame]) -> Iterator[Frame]:
                frames = self._limit_capture(frames)
                return self.recorder.record(
                    self._record_video(frames, stack) if records_live else frames
                )

            for frame in read_selected_frames(
                source, options.fps, options.selection, observe_frames
            ):
                yield frame
                self.on_frame()

    def reread_frames(self) -> Iterator[Frame]:
        """The same frames again, from the input or from the recording of a live one."""
        selection = self.options.selection
        if self.recording_path.exists():
            return read_selected_frames(
                self.recording_path, None, Selection(stride=selection.stride)
            )
        frames = read_selected_frames(self.source, self.options.fps, selection)
        return suppress_damage_warning(frames)  # the first pass has reported it

    def _record_video(self, frames: Iterator[Frame], stack: ExitStack) -> Iterator[Frame]:
        """Live frames get their indices in the recording, which is complete when `stack` exits."""
        is_live, frames = peek_is_live(frames)
        if not is_live:
            yield from frames
            return
        write_image = stack.enter_context(open_overlay_writer(self.recording_path))
        for index, frame in enumerate(frames):
            write_image(frame.image, frame)
            yield dataclasses.replace(frame, index=index)

    def _limit_capture(self, frames: Iterator[Frame]) -> Iterator[Frame]:
        """End a live input after `seconds` or at Ctrl-C, so that its result is still written."""
        is_live, seconds = False, self.options.seconds
        try:
            for frame in frames:
                if not (is_live := frame.is_live):
                    yield frame
                    continue
                if seconds is not None and frame.time >= self.options.selection.start + seconds:
                    return
                with catch_interrupt() as interrupted:  # while the consumer runs
                    yield frame
                if interrupted.is_set():
                    return
        except KeyboardInterrupt:  # while waiting for a frame
            if not is_live:
                raise


def describe_failure(error: Exception, source: Path | Url) -> str:
    """One line that starts with the name of `source`."""
    cause = format_error(error)
    is_expected = isinstance(error, CapsightError | OSError | MemoryError)
    if not (is_expected or hasattr(error, "strerror")):  # FFmpeg's errors have it too
        cause = f"unexpected {type(error).__name__}: {cause}"
    if isinstance(source, Url):
        cause = cause.replace(source.address.partition(":")[2], str(source).partition(":")[2])
    return cause if cause.startswith(str(source)) else f"{source}: {cause}"
