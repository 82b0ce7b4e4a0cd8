"""Validation of a result file's JSON content. Invalid content raises ValueError."""

import base64
import functools
import itertools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from capsight import limits
from capsight.errors import CapsightError
from capsight.formats import result_schema as schema
from capsight.formats.kinematics import TRACK_KEYS, decode_kinematics, decode_tracks
from capsight.formats.parsing import locate_errors
from capsight.formats.segments import decode_segment
from capsight.structures.kinematics import Kinematics
from capsight.structures.poses import Person, PoseFrame
from capsight.structures.results import ActionResultData, PoseResultData, SourceInfo
from capsight.structures.selection import SELECT_ALL, Selection
from capsight.structures.skeleton import Skeleton
from capsight.structures.tubes import Mask, Tube, TubeFrame

# Built on first use, since most runs only write results.
_get_adapter: Callable[[type], TypeAdapter] = functools.cache(TypeAdapter)


def parse_result(content: Any) -> PoseResultData | ActionResultData:
    check_result_type(content)
    return _parse_action_result(content) if "tubes" in content else _parse_pose_result(content)


def check_result_type(content: Any) -> None:
    """Check that `content` is a result of one task, in a format version that can be read."""
    if not isinstance(content, dict) or "format" not in content:
        raise ValueError("expected a JSON object with the keys format, model and source")
    if isinstance(version := content["format"], int) and version > schema.FORMAT_VERSION:
        raise ValueError(
            f"format is {version}, expected at most {schema.FORMAT_VERSION}; upgrade Capsight"
        )
    if ("frames" in content) == ("tubes" in content):
        raise ValueError("expected exactly one of the keys frames and tubes")


def parse_source(stored: schema.StoredSource) -> SourceInfo:
    if (pixel_count := stored["width"] * stored["height"]) > limits.IMAGE_PIXELS:
        raise ValueError(f"source has {pixel_count} pixels, expected at most {limits.IMAGE_PIXELS}")
    return SourceInfo(
        path=stored["path"],
        width=stored["width"],
        height=stored["height"],
        id=stored.get("id"),
        sha256=stored.get("sha256"),
        frame_count=stored.get("frame_count"),
        duration=stored.get("duration"),
        frame_rate=stored.get("frame_rate"),
        fps_override=stored.get("fps_override"),
        image_names=stored.get("image_names"),
        image_ids=stored.get("image_ids"),
        signatures={
            index: base64.b64decode(text) for index, text in stored.get("signatures", {}).items()
        },
        selection=_parse_selection(stored.get("selection")),
    )


def _parse_selection(stored: schema.StoredSelection | None) -> Selection:
    if stored is None:
        return SELECT_ALL
    try:
        return Selection(
            start=stored["start"],
            end=stored["end"],
            stride=stored["stride"],
            region=stored["region"],
            person=stored["person"],
        )
    except CapsightError as error:
        raise ValueError(f"source.selection: {error}") from error


def _validate_document[T](stored_type: type[T], content: Any) -> T:
    return _get_adapter(stored_type).validate_python(content)


def _parse_list[T](key: str, items: Any, parse_item: Callable[[Any], T]) -> tuple[T, ...]:
    if not isinstance(items, list):
        raise ValueError(f"{key} is of type {type(items).__name__}, expected a list")
    parsed = []
    for index, item in enumerate(items):
        with locate_errors(f"{key}.{index}"):
            parsed.append(parse_item(item))
    return tuple(parsed)


def _get_extras(content: dict[str, Any], header: Iterable[str]) -> dict[str, Any]:
    known_keys = {*header, "frames", "tubes"}
    return {key: value for key, value in content.items() if key not in known_keys}


def _check_frame_indices(indices: Iterable[int], source: SourceInfo) -> None:
    per_frame_lists = filter(None, (source.image_names, source.image_ids))
    frame_count = min([source.frame_count or 2**31, *map(len, per_frame_lists)])
    for previous, index in itertools.pairwise([-1, *indices]):
        if index <= previous:
            raise ValueError(f"frame {index} follows frame {previous}, expected increasing indices")
        if index >= frame_count:
            raise ValueError(f"frame index is {index}, but the source has {frame_count} frames")


def _parse_pose_result(content: dict[str, Any]) -> PoseResultData:
    header = _validate_document(schema.StoredPoseHeader, content)
    source, skeleton = parse_source(header["source"]), _parse_skeleton(header["skeleton"])
    parse_frame = functools.partial(_parse_pose_frame, len(skeleton.joints))
    frames = _parse_list("frames", content["frames"], parse_frame)
    _check_frame_indices((frame.index for frame in frames), source)
    has_3d = {person.joints_3d is not None for frame in frames for person in frame.people}
    if len(has_3d) > 1:
        raise ValueError("joints_3d is null for some people, expected for all or none")
    tracks = decode_tracks(content) if "scales" in content else None
    return PoseResultData(
        model=header["model"],
        source=source,
        extras=_get_extras(content, [*header, *(() if tracks is None else TRACK_KEYS)]),
        skeleton=skeleton,
        tracks=tracks,
        frames=frames,
        units=header["units"],
        has_3d=has_3d.pop() if has_3d else header.get("has_3d", True),
        activity_model=header.get("activity_model"),
        segments=_parse_list("segments", header.get("segments", []), decode_segment),
    )


def _parse_skeleton(stored: schema.StoredSkeleton) -> Skeleton:
    joints = stored["joints"]
    if len(set(joints)) < len(joints):
        raise ValueError(f"skeleton.joints is {list(joints)}, expected distinct names")
    # Results of 0.3.0 store no mirror pairs.
    pairs_by_name = tuple(
        (index, joints.index(partner))
        for index, name in enumerate(joints)
        if "left" in name and (partner := name.replace("left", "right")) in joints
    )
    with locate_errors("skeleton"):
        return Skeleton(joints, stored["edges"], stored.get("mirror_pairs", pairs_by_name))


def _parse_pose_frame(joint_count: int, content: Any) -> PoseFrame:
    stored = _validate_document(schema.StoredPoseFrame, content)
    people = tuple(
        _parse_person(person, joint_count, decode_kinematics(person_content))
        for person, person_content in zip(stored["people"], content["people"], strict=True)
    )
    if len(set(ids := [person.id for person in people])) < len(people):
        raise ValueError(f"people have the ids {ids}, expected distinct ones")
    return PoseFrame(stored["index"], stored["time"], people)


def _parse_person(
    stored: schema.StoredPerson, joint_count: int, kinematics: Kinematics | None
) -> Person:
    if (score_count := len(stored["joint_scores"])) != joint_count:
        raise ValueError(f"joint_scores has {score_count} values, expected {joint_count}")
    return Person(
        id=stored["id"],
        score=stored["score"],
        box=stored["box"],
        joints_2d=np.array(stored["joints_2d"]),
        joint_scores=np.array(stored["joint_scores"]),
        joints_3d=None if stored["joints_3d"] is None else np.array(stored["joints_3d"]),
        kinematics=kinematics,
    )


def _parse_action_result(content: dict[str, Any]) -> ActionResultData:
    header = _validate_document(schema.StoredActionHeader, content)
    source = parse_source(header["source"])
    return ActionResultData(
        model=header["model"],
        source=source,
        extras=_get_extras(content, header),
        tubes=_parse_list("tubes", content["tubes"], functools.partial(_parse_tube, source)),
        classes=header.get("classes", ()),
    )


def _parse_tube(source: SourceInfo, content: Any) -> Tube:
    stored = _validate_document(schema.StoredTube, content)
    parse_frame = functools.partial(_parse_tube_frame, source)
    frames = _parse_list("frames", list(stored["frames"]), parse_frame)
    _check_frame_indices((frame.index for frame in frames), source)
    return Tube(
        label=stored["label"],
        score=stored["score"],
        start=stored["start"],
        end=stored["end"],
        frames=frames,
        alternatives=stored.get("alternatives", {}),
        person=stored.get("person"),
    )


def _parse_tube_frame(source: SourceInfo, stored: schema.StoredTubeFrame) -> TubeFrame:
    mask = Mask(stored["mask"]["size"], stored["mask"]["counts"])
    if mask.size != (expected_size := (source.height, source.width)):
        raise ValueError(f"mask.size is {list(mask.size)}, expected {list(expected_size)}")
    mask.check_counts()
    return TubeFrame(stored["index"], stored["time"], stored["box"], mask, stored.get("score", 1.0))
