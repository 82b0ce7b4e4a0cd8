"""A selection's region and person: a crop in front of a predictor, and filters behind it."""

import bisect
import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import overload

import numpy as np

from capsight.errors import CapsightError
from capsight.formats.boxes import BoxFinder
from capsight.media.frame import Frame, peek_is_live
from capsight.predict.pose.given_boxes import Finder
from capsight.structures.boxes import box_area, points_in_box
from capsight.structures.crop import Box, Size
from capsight.structures.poses import Heatmaps, Person, PoseFrame
from capsight.structures.selection import Selection
from capsight.structures.tubes import Mask, Tube, TubeFrame

# In a live stream, the largest person is replaced by one with this much more area, or if absent.
_SWITCH_AREA_RATIO, _MAX_ABSENT_SECONDS = 2.0, 2.0
_TUBE_AREA_SAMPLE_COUNT = 32


def predict_selected_poses(
    estimate_frames: Callable[[Iterator[Frame], Finder, bool], Iterator[PoseFrame]],
    frames: Iterator[Frame],
    finder: Finder,
    live: bool | None,
    selection: Selection,
) -> Iterator[PoseFrame]:
    """Apply the region and person of `selection` around `estimate_frames(frames, finder, live)`.

    If `live` is None, the first frame decides.
    """
    if live is None:
        live, frames = peek_is_live(frames)
    if selection.region is None:
        results = estimate_frames(frames, finder, live)
    elif callable(finder):  # its boxes are in the coordinates of the whole frame
        results = estimate_frames(frames, _restrict_finder(finder, selection.region), live)
    else:
        crop = RegionCrop(selection.region)
        results = estimate_frames(map(crop.crop_frame, frames), finder, live)
        results = map(crop.restore_poses, results)

    if selection.person is None:
        yield from results
    elif isinstance(selection.person, int):
        yield from keep_people(results, {selection.person})
    elif live:
        yield from follow_largest_person(results)
    else:
        all_frames = list(results)
        yield from keep_people(all_frames, find_largest_people(all_frames))


def predict_selected_tubes(
    detect_tubes: Callable[[Iterator[Frame]], list[Tube]],
    frames: Iterator[Frame],
    selection: Selection,
) -> list[Tube]:
    """Apply the region and person of `selection` around `detect_tubes`."""
    crop = selection.region and RegionCrop(selection.region)
    tubes = detect_tubes(map(crop.crop_frame, frames) if crop else frames)
    if selection.person is not None:
        tubes = select_tubes(tubes, selection.person)
    return [*map(crop.restore_tube, tubes)] if crop else tubes


class RegionCrop:
    """Crops frames to `region`, and moves results back to the coordinates of the whole frame."""

    def __init__(self, region: Box) -> None:
        self._region = region
        self._corner = max(0, math.floor(region[0])), max(0, math.floor(region[1]))
        self._frame_size: Size = 0, 0

    def crop_frame(self, frame: Frame) -> Frame:
        self._frame_size = width, height = frame.size
        x1, y1 = self._corner
        x2, y2 = min(width, math.ceil(self._region[2])), min(height, math.ceil(self._region[3]))
        if x1 >= x2 or y1 >= y2:
            raise CapsightError(
                f"region is {list(self._region)}, expected a box that intersects the frame of "
                f"{width}x{height} pixels"
            )
        return dataclasses.replace(
            frame, size=(x2 - x1, y2 - y1), load=lambda: frame.image.crop((x1, y1, x2, y2))
        )

    def restore_poses(self, frame: PoseFrame) -> PoseFrame:
        return dataclasses.replace(frame, people=tuple(map(self._restore_person, frame.people)))

    def restore_tube(self, tube: Tube) -> Tube:
        return dataclasses.replace(tube, frames=_RestoredTubeFrames(tube.frames, self))

    def restore_tube_frame(self, frame: TubeFrame) -> TubeFrame:
        mask = Mask.from_crop(frame.mask.decode(), self._corner, self._frame_size)
        return dataclasses.replace(frame, box=self._restore_box(frame.box), mask=mask)

    def _restore_person(self, person: Person) -> Person:
        heatmaps = person.heatmaps
        return dataclasses.replace(
            person,
            box=self._restore_box(person.box),
            joints_2d=person.joints_2d + np.array(self._corner, person.joints_2d.dtype),
            heatmaps=heatmaps and Heatmaps(heatmaps.maps, self._restore_box(heatmaps.box)),
        )

    def _restore_box(self, box: Box) -> Box:
        return tuple(np.add(box, self._corner * 2).round(3).tolist())


@dataclass(frozen=True)
class _RestoredTubeFrames(Sequence[TubeFrame]):
    """Computed on access, as the frames of a lazy tube are."""

    frames: Sequence[TubeFrame]
    crop: RegionCrop

    def __len__(self) -> int:
        return len(self.frames)

    @overload
    def __getitem__(self, index: int) -> TubeFrame: ...
    @overload
    def __getitem__(self, index: slice) -> list[TubeFrame]: ...
    def __getitem__(self, index: int | slice) -> TubeFrame | list[TubeFrame]:
        if isinstance(index, slice):
            return [*map(self.crop.restore_tube_frame, self.frames[index])]
        return self.crop.restore_tube_frame(self.frames[index])


def _restrict_finder(find_boxes: BoxFinder, region: Box) -> BoxFinder:
    """Keep the boxes whose center is in `region`. An invalid box is kept, to be reported."""
    return lambda frame: {
        person_id: box
        for person_id, box in find_boxes(frame).items()
        if np.shape(box) != (4,) or points_in_box(np.reshape(box, (2, 2)).mean(0), region)
    }


def keep_people(frames: Iterable[PoseFrame], person_ids: set[int]) -> Iterator[PoseFrame]:
    for frame in frames:
        people = tuple(person for person in frame.people if person.id in person_ids)
        yield dataclasses.replace(frame, people=people)


@dataclass
class _TrackExtent:
    start: float
    end: float  # inclusive
    total_area: float = 0.0  # summed over its frames


def find_largest_people(frames: Iterable[PoseFrame]) -> set[int]:
    """Return the ids of the largest tracks, of which no two overlap in time."""
    extents: dict[int, _TrackExtent] = {}
    for frame in frames:
        for person in frame.people:
            extent = extents.setdefault(person.id, _TrackExtent(frame.time, frame.time))
            extent.end = frame.time
            extent.total_area += _compute_area(person.box)
    return _find_largest_tracks(extents)


def follow_largest_person(frames: Iterable[PoseFrame]) -> Iterator[PoseFrame]:
    """Keep at most one person in each frame, without reading ahead."""
    person_id, last_time = 0, -math.inf
    for frame in frames:
        areas = {person.id: _compute_area(person.box) for person in frame.people}
        if areas:
            largest_id = max(areas, key=areas.__getitem__)
            is_smaller = areas[largest_id] > _SWITCH_AREA_RATIO * areas.get(person_id, math.inf)
            is_new = last_time == -math.inf
            is_absent = person_id not in areas and frame.time - last_time > _MAX_ABSENT_SECONDS
            if is_smaller or is_new or is_absent:
                person_id = largest_id
            if person_id in areas:
                last_time = frame.time
        yield from keep_people([frame], {person_id})


def select_tubes(tubes: Sequence[Tube], person: int | str) -> list[Tube]:
    """Keep the tube with the number `person`, from 1, or the largest ones that do not overlap."""
    numbered = dict(enumerate(tubes, start=1))
    numbers: set[int | str] = {person}
    if person == "largest":
        extents = {number: _measure_tube(tube) for number, tube in numbered.items()}
        numbers = {*_find_largest_tracks(extents)}
    return [tube for number, tube in numbered.items() if number in numbers]


def _measure_tube(tube: Tube) -> _TrackExtent:
    samples = tube.frames[:: math.ceil(len(tube.frames) / _TUBE_AREA_SAMPLE_COUNT)]
    mean_area = sum(_compute_area(frame.box) for frame in samples) / len(samples)
    return _TrackExtent(tube.frames[0].time, tube.frames[-1].time, mean_area * len(tube.frames))


def _find_largest_tracks(extents: Mapping[int, _TrackExtent]) -> set[int]:
    """Greedy by total area. A person has a new id after a scene cut, so one id is not enough."""
    track_ids, intervals = set(), list[tuple[float, float]]()
    for track_id, extent in sorted(extents.items(), key=lambda item: -item[1].total_area):
        position = bisect.bisect(intervals, (extent.end, math.inf))
        if position == 0 or intervals[position - 1][1] < extent.start:
            intervals.insert(position, (extent.start, extent.end))
            track_ids.add(track_id)
    return track_ids


def _compute_area(box: Box) -> float:
    return float(box_area(np.array(box)))
