"""A self-contained HTML report of an analysis, which works offline."""

import base64
import math
import tempfile
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path, PurePath
from typing import Any

import jinja2
import numpy as np
from plotly.offline import get_plotlyjs

from capsight.formats.person_tracks import (
    BodyMotion,
    PersonTrack,
    generate_tracks,
    get_body_values,
    get_bone_lengths,
)
from capsight.formats.source_info import find_source_path, hash_content
from capsight.media.selected_frames import read_selected_frames
from capsight.results.overlay import write_overlay
from capsight.structures.kinematics import ANGLE_NAMES
from capsight.structures.results import PoseResultData
from capsight.structures.skeleton import BODY

_MAX_PLOT_ROWS = 20_000  # for each person; a longer track is decimated
# Browsers limit the length of a string, so the video is embedded in parts.
_VIDEO_PART_BYTES = 3 * 2**20


def write_report(path: Path, result: PoseResultData) -> None:
    """Write the report, with the overlay video if it lies beside `path` or its input exists."""
    people = [
        _describe_track(track, get_bone_lengths(result, track.id))
        for track in generate_tracks(result, get_body_values)
    ]
    segments = [
        {"person": each.person, "label": each.label, "start": each.start, "end": each.end}
        for each in result.segments
    ]
    resources = files(__name__)
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    template = environment.from_string((resources / "report.html").read_text("utf-8"))
    with tempfile.TemporaryDirectory(prefix="capsight-") as directory:
        video_path = _find_or_draw_overlay(path, result, Path(directory))
        stream = template.stream(
            title=PurePath(result.source.path).name or "Capsight report",
            model=result.model,
            tracks=result.tracks or (),
            has_video=video_path is not None,
            video_parts=_encode_video(video_path) if video_path else (),
            data={
                "people": people,
                "segments": segments,
                "repetitions": [
                    {"person": each.person, "start": each.start, "end": each.end}
                    for track in result.tracks or ()
                    for each in track.repetitions
                ],
                "edges": BODY.edges,
                "joints": BODY.joints,
                "start": result.frames[0].time if result.frames else 0.0,  # the overlay's time 0
                "duration": result.source.duration,
            },
            plotly_script=get_plotlyjs(),
            report_script=(resources / "report.js").read_text("utf-8"),
        )
        stream.dump(str(path), "utf-8", errors="replace")


def _describe_track(track: PersonTrack, bone_lengths: np.ndarray) -> dict[str, Any]:
    step = math.ceil(len(track.times) / _MAX_PLOT_ROWS)
    rows = [track.read_values(row, row + 1) for row in range(0, len(track.times), step)]
    motion = BodyMotion.from_values(np.concatenate(rows))
    joints = motion.compute_joints(bone_lengths)
    angles = np.where(np.isnan(motion.angles), None, motion.angles.round(1))  # type: ignore[call-overload]
    return {
        "id": track.id,
        "times": track.times[::step].round(3).tolist(),
        # The rows after which the person is absent for a while.
        "gaps": np.flatnonzero(np.diff(track.indices[::step]) > 2 * step).tolist(),
        "angles": dict(zip(ANGLE_NAMES, angles.T.tolist(), strict=True)),
        "joints": np.rint(1000 * joints).astype(int).reshape(len(joints), -1).tolist(),
    }


def _find_or_draw_overlay(path: Path, result: PoseResultData, directory: Path) -> Path | None:
    # `path` is in a staging directory, which holds only the outputs of this result.
    if (overlay_path := path.with_suffix(".overlay.mp4")).is_file():
        return overlay_path
    source = find_source_path(result.source)
    if (
        source is None
        or result.source.sha256 is None
        or hash_content(source) != result.source.sha256
    ):
        return None
    overlay_path = directory / "overlay.mp4"
    frames = read_selected_frames(source, result.source.fps_override, result.source.selection)
    write_overlay(overlay_path, result, frames)
    return overlay_path


def _encode_video(path: Path) -> Iterator[str]:
    with path.open("rb") as file:
        while part := file.read(_VIDEO_PART_BYTES):
            yield base64.b64encode(part).decode("ascii")
