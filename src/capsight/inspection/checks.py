"""Problems that only decoding the media reveals."""

import warnings
from collections.abc import Callable, Iterator

from capsight.data.problems import Problems
from capsight.data.samples import ActionData, ActionSample, PoseData
from capsight.errors import DamagedVideoWarning
from capsight.terminal import create_progress_bar


def check_media(data: PoseData | ActionData, problems: Problems) -> None:
    """Decode every image and video as training does, and add the failures to `problems`."""
    loaders = list(_iterate_loaders(data))
    with create_progress_bar() as bar, warnings.catch_warnings(record=True) as warning_records:
        warnings.simplefilter("always", DamagedVideoWarning)
        for load, index in bar.track(loaders, description="Reading the media"):
            with problems.collect_errors():
                if isinstance(sample := load(index), ActionSample):
                    _decode_sample(sample)
    for warning in warning_records:
        if warning.category is DamagedVideoWarning:
            problems.add_warning(str(warning.message))


def _iterate_loaders(data: PoseData | ActionData) -> Iterator[tuple[Callable[[int], object], int]]:
    for samples in data.splits.values():
        yield from ((samples.load, index) for index in samples.probes or range(len(samples)))


def _decode_sample(sample: ActionSample) -> None:
    for frame in sample.frames():
        for track in sample.tracks:
            if len(track.indices) and frame.index == track.indices[0]:
                track.get_mask(frame.index, frame.size)  # a mask may be a separate file
