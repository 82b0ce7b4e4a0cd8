"""Results as JSON: a header line, then one line per frame, so that writing needs no memory."""

import base64
import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np

from capsight import limits
from capsight.errors import CapsightError
from capsight.formats import result_schema as schema
from capsight.formats.kinematics import encode_kinematics, encode_tracks
from capsight.formats.labels import read_json
from capsight.formats.parsing import report_parse_errors
from capsight.formats.result_parser import parse_result
from capsight.formats.segments import encode_segments
from capsight.structures.full_skeleton import COCO
from capsight.structures.poses import PoseFrame
from capsight.structures.results import ActionResultData, PoseResultData, ResultData, SourceInfo
from capsight.structures.selection import SELECT_ALL, Selection
from capsight.structures.tubes import Tube, TubeFrame

_AXES = {"x": "right", "y": "down", "z": "away from the camera"}


class ResultKey(NamedTuple):
    """Equal for the results of one input and one task."""

    source_id: str
    has_tubes: bool
    has_segments: bool


def read_result_json(path: Path) -> PoseResultData | ActionResultData:
    content = read_json(path)
    with report_parse_errors(path, "result"):
        return parse_result(content)


def read_result_key(path: Path) -> ResultKey | None:
    """Read only the header line of a file as Capsight wrote it. None for any other file."""
    try:
        with path.open("rb") as file:
            header = json.loads(file.readline(limits.LABEL_BYTES) + b"]}")
        source = header["source"]
        source_id = str(source.get("id") or source["path"])
        return ResultKey(source_id, "tubes" in header, "segments" in header)
    except OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError:
        return None


def write_pose_json(path: Path, result: PoseResultData) -> None:
    skeleton = result.skeleton
    header = schema.StoredPoseHeader(
        **_encode_header(result),
        skeleton={
            "joints": skeleton.joints,
            "edges": skeleton.edges,
            "mirror_pairs": skeleton.mirror_pairs,
        },
        units=result.units,
        axes=_AXES,
        # The COCO skeleton is selected from a model whose first joint is the pelvis.
        origin="pelvis" if skeleton == COCO and result.has_3d else skeleton.joints[0],
        has_3d=result.has_3d,
    )
    if result.is_analysis:
        header["activity_model"] = result.activity_model
        header["segments"] = encode_segments(result.segments)
    with path.open("w", encoding="ascii") as file:
        frames = map(_encode_pose_frame, result.frames)
        tracks = {} if result.tracks is None else encode_tracks(result.tracks)
        _write_object(file, {**header, **tracks, **result.extras}, "frames", frames)
        file.write("\n")


def write_action_json(path: Path, result: ActionResultData) -> None:
    header = schema.StoredActionHeader(**_encode_header(result), classes=result.classes)
    with path.open("w", encoding="ascii") as file:
        for tube in _stream_list(file, {**header, **result.extras}, "tubes", result.tubes):
            frames = map(_encode_tube_frame, tube.frames)
            _write_object(file, _encode_tube_header(tube), "frames", frames)
        file.write("\n")


def format_pose_line(source_path: str, frame: PoseFrame) -> str:
    """One frame as a line of JSON Lines, without the line break."""
    return _encode_json({"source": source_path, **_encode_pose_frame(frame)})


def format_tube_line(source_path: str, tube: Tube) -> str:
    """One tube as a line of JSON Lines, without the line break."""
    frames = [_encode_tube_frame(frame) for frame in tube.frames]
    return _encode_json({"source": source_path, **_encode_tube_header(tube), "frames": frames})


def _write_object(file: TextIO, header: Mapping, key: str, items: Iterable[Mapping]) -> None:
    for item in _stream_list(file, header, key, items):
        file.write(_encode_json(item))


def _stream_list[T](file: TextIO, header: Mapping, key: str, items: Iterable[T]) -> Iterator[T]:
    """Write `header` with a list as its last key. The caller writes each item that is yielded."""
    file.write(f'{_encode_json(header).removesuffix("}")}, "{key}": [')
    for index, item in enumerate(items):
        file.write(",\n" if index else "\n")
        yield item
    file.write("\n]}")


def _encode_json(content: Mapping) -> str:
    try:
        return json.dumps(content, allow_nan=False, default=np.generic.item)
    except (ValueError, TypeError) as error:
        raise CapsightError(f"the result has a value that JSON cannot hold: {error}") from error


def _encode_header(result: ResultData) -> schema.StoredHeader:
    source = _encode_source(result.source)
    return {"format": schema.FORMAT_VERSION, "model": result.model, "source": source}


def _encode_source(source: SourceInfo) -> schema.StoredSource:
    return {
        "path": source.path,
        "width": source.width,
        "height": source.height,
        "id": source.id,
        "sha256": source.sha256,
        "frame_count": source.frame_count,
        "duration": source.duration,
        "frame_rate": source.frame_rate,
        "fps_override": source.fps_override,
        "image_names": source.image_names,
        "image_ids": source.image_ids,
        "signatures": {
            index: base64.b64encode(signature).decode()
            for index, signature in source.signatures.items()
        },
        "selection": None
        if source.selection == SELECT_ALL
        else _encode_selection(source.selection),
    }


def _encode_selection(selection: Selection) -> schema.StoredSelection:
    return {
        "start": selection.start,
        "end": selection.end,
        "stride": selection.stride,
        "region": selection.region,
        "person": selection.person,
    }


def _encode_pose_frame(frame: PoseFrame) -> schema.StoredPoseFrame:
    people: list[schema.StoredPerson] = [
        {
            "id": person.id,
            "score": person.score,
            "box": person.box,
            "joints_2d": _encode_array(person.joints_2d),
            "joint_scores": _encode_array(person.joint_scores),
            "joints_3d": None if person.joints_3d is None else _encode_array(person.joints_3d),
        }
        for person in frame.people
    ]
    for stored, person in zip(people, frame.people, strict=True):
        if person.kinematics:
            stored.update(encode_kinematics(person.kinematics))  # type: ignore[typeddict-item]
    return {"index": frame.index, "time": frame.time, "people": people}


def _encode_array(array: np.ndarray) -> Any:
    return array.astype(float).round(3).tolist()


def _encode_tube_header(tube: Tube) -> schema.StoredTubeHeader:
    return {
        "label": tube.label,
        "score": tube.score,
        "start": tube.start,
        "end": tube.end,
        "alternatives": tube.alternatives,
        "person": tube.person,
    }


def _encode_tube_frame(frame: TubeFrame) -> schema.StoredTubeFrame:
    return {
        "index": frame.index,
        "time": frame.time,
        "box": frame.box,
        "mask": {"size": frame.mask.size, "counts": frame.mask.counts},
        "score": frame.score,
    }
