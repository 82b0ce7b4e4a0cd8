"""Overlays: a result drawn onto the frames of its input."""

import heapq
import itertools
import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from PIL.Image import Image

from capsight.draw.poses import draw_poses
from capsight.draw.segments import assign_segment_colors, draw_segment_labels
from capsight.draw.tubes import assign_label_colors, draw_tubes
from capsight.errors import CapsightError
from capsight.files.outputs import OutputDirectory, report_os_errors
from capsight.media.frame import Frame
from capsight.media.overlay import open_overlay_writer
from capsight.media.selected_frames import read_selected_frames
from capsight.media.sources import Source
from capsight.media.url import find_location
from capsight.structures.crop import Size
from capsight.structures.poses import Person
from capsight.structures.results import ActionResultData, PoseResultData, SourceInfo
from capsight.structures.tubes import Tube, TubeFrame

# A larger video takes longer to draw than to predict, and many players reject it.
_MAX_VIDEO_PIXELS = 2560 * 1600
_OVERLAY_SUFFIXES = ".mp4", ".jpg", ".jpeg", ".png"


def draw_result(
    result: PoseResultData | ActionResultData,
    source: Source,
    path: str | os.PathLike[str],
    *,
    overwrite: bool = False,
) -> Path:
    """Draw a result onto its input as the command does, and return `path`.

    Args:
        result: A pose or action result.
        source: The input of the prediction, or another with the same size and frame count.
        path: An `.mp4` file; or for a single frame, a `.jpg` or `.png` file.
        overwrite: Also replace a file that Capsight did not write, or that has changed since.
    """
    path = Path(path)
    if not isinstance(result, PoseResultData | ActionResultData):
        raise CapsightError(
            f"result is a {type(result).__name__}, expected a PoseResult or an ActionResult"
        )
    if (suffix := path.suffix.lower()) not in _OVERLAY_SUFFIXES:
        expected = ", ".join(_OVERLAY_SUFFIXES)
        raise CapsightError(f"{path}: the suffix is {path.suffix!r}, expected one of {expected}")
    if isinstance(location := find_location(source), Path) and location.resolve() == path.resolve():
        raise CapsightError(f"{path}: the overlay would replace its source; choose another path")
    directory = OutputDirectory(path.parent)
    with report_os_errors(), directory.stage() as staging:
        if not overwrite:
            directory.check_replaceable(path.name)
        frames = _read_checked_frames(source, result.source, suffix == ".mp4")
        overlay_path = staging / f"overlay{suffix}"
        write_overlay(overlay_path, result, frames)
        overlay_path.replace(staging / path.name)
        directory.commit(staging, overwrite)
    return path


def write_overlay(
    path: Path, result: PoseResultData | ActionResultData, frames: Iterable[Frame]
) -> None:
    downscale = compute_downscale(result.source.size) if path.suffix == ".mp4" else 1
    draw_frame = (
        _create_pose_renderer(result, downscale)
        if isinstance(result, PoseResultData)
        else _create_action_renderer(result.tubes, downscale)
    )
    with open_overlay_writer(path) as write_image:
        for frame in frames:
            write_image(draw_frame(frame), frame)


def compute_downscale(size: Size) -> int:
    """The factor by which a video overlay's width and height are reduced."""
    return math.ceil(math.sqrt(math.prod(size) / _MAX_VIDEO_PIXELS))


def _read_checked_frames(source: Source, expected: SourceInfo, is_video: bool) -> Iterator[Frame]:
    frame_count = 0

    def check_frames(frames: Iterable[Frame]) -> Iterator[Frame]:
        nonlocal frame_count
        for frame in frames:
            frame_count = frame.index + 1
            if frame.size != expected.size:
                raise CapsightError(f"source has size {frame.size}, expected {expected.size}")
            if expected.frame_count is not None and frame_count > expected.frame_count:
                raise CapsightError(
                    f"source has more than the result's {expected.frame_count} frames"
                )
            yield frame

    frames = read_selected_frames(source, expected.fps_override, expected.selection, check_frames)
    for position, frame in enumerate(frames):
        if position and not is_video:
            raise CapsightError("source has more than 1 frame, so path must end in .mp4")
        yield frame
    if frame_count < (minimum := expected.frame_count or 1):
        raise CapsightError(f"source has {frame_count} frames, expected {minimum}")


def _create_pose_renderer(result: PoseResultData, downscale: int) -> Callable[[Frame], Image]:
    if result.is_analysis:
        return _create_analysis_renderer(result, downscale)
    people = {frame.index: frame.people for frame in result.frames}
    return lambda frame: draw_poses(
        frame.image, people.get(frame.index, ()), result.skeleton, result.has_3d, downscale
    )


def _create_analysis_renderer(result: PoseResultData, downscale: int) -> Callable[[Frame], Image]:
    """The renderer takes frames in order, and holds the people of only one."""
    colors = assign_segment_colors(result.segments)
    pending = deque(sorted(result.segments, key=lambda segment: segment.start))
    pose_frames, labels = iter(result.frames), dict[int, str]()
    pose_frame = next(pose_frames, None)

    def draw_frame(frame: Frame) -> Image:
        nonlocal pose_frame
        while pose_frame and pose_frame.index < frame.index:
            pose_frame = next(pose_frames, None)
        people: Sequence[Person] = ()
        if pose_frame and pose_frame.index == frame.index:
            people = pose_frame.people
            while pending and pending[0].start <= pose_frame.time + 1e-6:
                segment = pending.popleft()
                labels[segment.person] = segment.label
        image = draw_poses(frame.image, people, result.skeleton, False, downscale)
        draw_segment_labels(image, people, labels, colors, image.width / frame.size[0])
        return image

    return draw_frame


def _create_action_renderer(tubes: Sequence[Tube], downscale: int) -> Callable[[Frame], Image]:
    """The renderer takes frames in order, and holds only one mask per tube."""
    colors = assign_label_colors(tubes)
    # The merge is stable, so the highest-scoring tube comes last and is drawn on top.
    streams = (zip(itertools.repeat(tube), tube.frames) for tube in reversed(tubes))
    merged = heapq.merge(*streams, key=_get_frame_index)
    groups = ((index, list(group)) for index, group in itertools.groupby(merged, _get_frame_index))
    index, tube_frames = -1, list[tuple[Tube, TubeFrame]]()

    def draw_frame(frame: Frame) -> Image:
        nonlocal index, tube_frames
        while index < frame.index:
            index, tube_frames = next(groups, (frame.index, []))
        return draw_tubes(
            frame.image, tube_frames if index == frame.index else (), colors, downscale
        )

    return draw_frame


def _get_frame_index(pair: tuple[Tube, TubeFrame]) -> int:
    return pair[1].index
