"""The keys of a result file, declared apart from the Python names in `structures`.

A released key never changes. Optional keys may be added without a new `FORMAT_VERSION`.
"""

import base64
import math
from collections.abc import Sequence
from typing import Annotated, Literal, NotRequired, TypedDict

from pydantic import AfterValidator, Field

from capsight import limits
from capsight.formats.source_info import SIGNATURE_SIZE

FORMAT_VERSION = 1


def _check_signature(text: str) -> str:
    byte_count = len(base64.b64decode(text))
    if byte_count != math.prod(SIGNATURE_SIZE):
        raise ValueError(f"has {byte_count} bytes, expected {math.prod(SIGNATURE_SIZE)}")
    return text


# The bounds exclude NaN and infinity, and values that would overflow in arithmetic or drawing.
type Number = Annotated[float, Field(ge=-1e7, le=1e7)]
type Seconds = Annotated[float, Field(ge=-1e12, le=1e12)]
type Rate = Annotated[float, Field(ge=1e-9, le=1e12)]
type Index = Annotated[int, Field(ge=0, lt=2**31)]
type Length = Annotated[int, Field(gt=0, le=limits.LONGEST_SIDE)]
type Point2d = Annotated[list[Number], Field(min_length=2, max_length=2)]
type Point3d = Annotated[list[Number], Field(min_length=3, max_length=3)]
type StoredBox = tuple[Number, Number, Number, Number]
type Signature = Annotated[str, AfterValidator(_check_signature)]


class StoredSelection(TypedDict):
    start: Seconds
    end: Seconds | None
    stride: int
    region: tuple[float, float, float, float] | None
    person: int | Literal["largest"] | None


class StoredSource(TypedDict):
    path: str
    width: Length
    height: Length
    id: NotRequired[str | None]
    sha256: NotRequired[str | None]
    frame_count: NotRequired[Index | None]
    duration: NotRequired[Seconds | None]
    frame_rate: NotRequired[Rate | None]
    fps_override: NotRequired[Rate | None]
    image_names: NotRequired[tuple[str, ...] | None]
    image_ids: NotRequired[tuple[int | str, ...] | None]
    signatures: NotRequired[dict[int, Signature]]  # base64
    selection: NotRequired[StoredSelection | None]


class StoredHeader(TypedDict):
    format: Annotated[int, Field(ge=1, le=FORMAT_VERSION)]
    model: str
    source: StoredSource


class StoredSkeleton(TypedDict):
    joints: Annotated[tuple[str, ...], Field(min_length=1, max_length=limits.JOINTS)]
    edges: tuple[tuple[Index, Index], ...]
    mirror_pairs: NotRequired[tuple[tuple[Index, Index], ...]]


class StoredSegment(TypedDict):
    person: int
    label: str
    score: Number
    start: Seconds
    end: Seconds


class StoredPoseHeader(StoredHeader):
    skeleton: StoredSkeleton
    units: str
    axes: NotRequired[dict[str, str]]
    origin: NotRequired[str]
    has_3d: NotRequired[bool]
    activity_model: NotRequired[str | None]
    segments: NotRequired[list[StoredSegment]]


class StoredPerson(TypedDict):
    id: Annotated[int, Field(ge=-(2**63), lt=2**63)]
    score: Number
    box: StoredBox
    joints_2d: list[Point2d]
    joint_scores: list[Number]
    joints_3d: list[Point3d] | None


class StoredPoseFrame(TypedDict):
    """An item of the top-level key `frames`."""

    index: Index
    time: Seconds
    people: list[StoredPerson]


class StoredActionHeader(StoredHeader):
    classes: NotRequired[tuple[str, ...]]


class StoredMask(TypedDict):
    size: tuple[Length, Length]
    counts: str


class StoredTubeFrame(TypedDict):
    index: Index
    time: Seconds
    box: StoredBox
    mask: StoredMask
    score: NotRequired[Number]


class StoredTubeHeader(TypedDict):
    label: str
    score: Number
    start: Seconds
    end: Seconds
    alternatives: NotRequired[dict[str, Number]]
    person: NotRequired[Index | None]


class StoredTube(StoredTubeHeader):
    """An item of the top-level key `tubes`."""

    frames: Sequence[StoredTubeFrame]
