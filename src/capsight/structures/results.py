"""The content of a result. `capsight.results` adds the methods that need file formats."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from capsight.structures.crop import Size
from capsight.structures.kinematics import TrackSummary
from capsight.structures.poses import PoseFrame
from capsight.structures.segments import Segment
from capsight.structures.selection import SELECT_ALL, Selection
from capsight.structures.skeleton import Skeleton
from capsight.structures.tubes import Tube


@dataclass(frozen=True)
class SourceInfo:
    """The input of a prediction. Results of 0.3.0 have no field after `id`."""

    path: str  # as given, without credentials; empty for input in memory
    width: int
    height: int
    id: str | None = None  # hash of the resolved path
    sha256: str | None = None  # hash of the content; None for a camera or input in memory
    frame_count: int | None = None
    duration: float | None = None  # seconds
    frame_rate: float | None = None  # Hz, at the first frame
    fps_override: float | None = None  # the `fps` argument, if one was given
    image_names: tuple[str, ...] | None = None  # one per frame, if the frames are image files
    image_ids: tuple[int | str, ...] | None = None  # one per frame, from a COCO boxes file
    # Coarse luminance of some frames, by frame index. It identifies a resized copy.
    signatures: Mapping[int, bytes] = field(default_factory=dict, repr=False)
    # With a selection, `frame_count` and `duration` extend at most one frame past its end.
    selection: Selection = SELECT_ALL

    @property
    def size(self) -> Size:
        return self.width, self.height


@dataclass(frozen=True, kw_only=True)
class ResultData:
    model: str
    source: SourceInfo
    # Top-level keys of the JSON file that have no field. They are written back unchanged.
    extras: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class PoseResultData(ResultData):
    skeleton: Skeleton
    frames: Sequence[PoseFrame] = field(repr=False)
    units: str = "mm"
    has_3d: bool = True  # whether the model predicts `joints_3d`
    tracks: tuple[TrackSummary, ...] | None = None  # one per person; only from `analyze`
    activity_model: str | None = None  # only from `analyze`
    segments: tuple[Segment, ...] = field(default=(), repr=False)  # by start time

    @property
    def is_analysis(self) -> bool:
        return self.activity_model is not None or bool(self.segments)


@dataclass(frozen=True, kw_only=True)
class ActionResultData(ResultData):
    tubes: Sequence[Tube] = field(repr=False)  # by descending score
    classes: tuple[str, ...] = ()  # all classes of the model
