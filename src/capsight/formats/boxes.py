"""Person boxes from a COCO file or from an earlier result."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import BaseModel, Field

from capsight.errors import CapsightError
from capsight.formats.coco import CocoAnnotation, CocoFile, CocoImage
from capsight.formats.labels import compute_label_scale, read_json, split_path
from capsight.formats.parsing import report_parse_errors
from capsight.formats.result_parser import check_result_type, parse_source
from capsight.formats.result_schema import FORMAT_VERSION, Index, StoredBox, StoredSource
from capsight.formats.source_check import create_source_check
from capsight.media.frame import Frame
from capsight.media.sources import IMAGE_SUFFIXES, list_files
from capsight.structures.crop import Box

# Returns the box of each person in a frame, by id.
type BoxFinder = Callable[[Frame], dict[int, Box]]


class _CocoBoxAnnotation(CocoAnnotation):
    bbox: StoredBox


class _CocoBoxFile(CocoFile):
    annotations: list[_CocoBoxAnnotation]


# The subset of the result schema that holds boxes, so that a result may omit joints and masks.
class _StoredPerson(BaseModel):
    id: int
    box: StoredBox


class _StoredPoseFrame(BaseModel):
    index: Index
    people: list[_StoredPerson]


class _StoredTubeFrame(BaseModel):
    index: Index
    box: StoredBox


class _StoredTube(BaseModel):
    frames: list[_StoredTubeFrame]
    person: Index | None = None


class _StoredResult(BaseModel):
    format: Annotated[int, Field(le=FORMAT_VERSION)]
    source: StoredSource
    frames: list[_StoredPoseFrame] = []
    tubes: list[_StoredTube] = []


def read_boxes(path: Path) -> CocoBoxes | ResultBoxes:
    content = read_json(path)
    if not isinstance(content, dict):
        raise CapsightError(
            f"{path}: this JSON names no image files; expected a result, "
            "or COCO JSON with `images` and `annotations`"
        )
    if "source" in content and "annotations" not in content:
        with report_parse_errors(path, "result"):
            check_result_type(content)
            return ResultBoxes(path, _StoredResult.model_validate(content))
    with report_parse_errors(path, "COCO file or result"):
        return CocoBoxes(path, _CocoBoxFile.model_validate(content))


class ResultBoxes:
    """The people of a pose result, or the actors of an action result."""

    def __init__(self, path: Path, result: _StoredResult) -> None:
        self._path, self._source = path, parse_source(result.source)
        if self._source.frame_count is None and result.frames:
            frame_count = 1 + max(frame.index for frame in result.frames)
            self._source = dataclasses.replace(self._source, frame_count=frame_count)
        self._boxes: dict[int, dict[int, Box]] = defaultdict(dict)
        for frame in result.frames:
            self._boxes[frame.index] = {person.id: person.box for person in frame.people}
        # A tube without `person`, as in a result of 0.3.0, gets an id of its own.
        max_person = max((tube.person or 0 for tube in result.tubes), default=0)
        for tube_id, tube in enumerate(result.tubes, start=max_person + 1):
            person = tube_id if tube.person is None else tube.person
            for tube_frame in tube.frames:
                self._boxes[tube_frame.index][person] = tube_frame.box

    def create_finder(self, source: Path | None) -> BoxFinder:
        """`source` is None for input in memory. The finder raises if it is another video."""
        check_frame = create_source_check(self._source, source, self._path)
        name = f"{source or 'the input'}: {self._path}"

        def find_boxes(frame: Frame) -> dict[int, Box]:
            boxes = _scale_boxes(self._boxes.get(frame.index, {}), self._source.size, frame, name)
            check_frame(frame)
            return boxes

        return find_boxes

    def list_image_ids(self, source: Path) -> tuple[int | str, ...] | None:
        return self._source.image_ids


class CocoBoxes:
    """The people of a COCO file. Those of one image get the ids 1, 2, ... in file order."""

    def __init__(self, path: Path, coco: _CocoBoxFile) -> None:
        self._path = path
        self._images_by_name: dict[str, list[CocoImage]] = defaultdict(list)
        self._images_by_path: dict[tuple[str, ...], list[CocoImage]] = defaultdict(list)
        for image in coco.images:
            parts = split_path(image.file_name)
            self._images_by_name["".join(parts[-1:])].append(image)
            self._images_by_path[parts].append(image)
        categories = [each for each in coco.categories if each.name.strip().lower() == "person"]
        categories = categories or [each for each in coco.categories if each.keypoints]
        if not categories and len(coco.categories) > 1:
            raise CapsightError(f"{path}: none of its categories is named person or has keypoints")
        # Ids are compared as text, since one file may spell an id both as 7 and as "7".
        person_ids = {str(None), *(str(category.id) for category in categories)}
        self._boxes: dict[str, dict[int, Box]] = {str(image.id): {} for image in coco.images}
        for annotation in coco.annotations:
            if (boxes := self._boxes.get(str(annotation.image_id))) is None:
                raise CapsightError(
                    f"{path}: a box refers to image {annotation.image_id}, which is not in `images`"
                )
            is_person = not categories or str(annotation.category_id) in person_ids
            if is_person and not annotation.iscrowd:
                x, y, width, height = annotation.bbox
                boxes[len(boxes) + 1] = x, y, x + width, y + height

    def create_finder(self, source: Path | None) -> BoxFinder:
        """`source` is an image or a directory of frames. Each image is matched by file name."""
        if source is None:
            raise CapsightError(f"{self._path}: COCO boxes are matched by file name; give a path")
        images = self._match_images(source)

        def find_boxes(frame: Frame) -> dict[int, Box]:
            if frame.index >= len(images):
                raise CapsightError(f"{source}: COCO boxes are for images, and this is a video")
            image = images[frame.index]
            size = image.width or frame.size[0], image.height or frame.size[1]
            return _scale_boxes(self._boxes[str(image.id)], size, frame, f"{source}: {self._path}")

        return find_boxes

    def list_image_ids(self, source: Path) -> tuple[int | str, ...] | None:
        """The id that the file gives to each frame of `source`."""
        return tuple(image.id for image in self._match_images(source))

    def _match_images(self, source: Path) -> list[CocoImage]:
        files = list_files(source, IMAGE_SUFFIXES) if source.is_dir() else [source]
        return [self._match_image(file) for file in files]

    def _match_image(self, file: Path) -> CocoImage:
        parts = split_path(str(file.absolute()))
        if not (images := self._images_by_name.get(parts[-1], [])):
            raise CapsightError(f"{file}: {self._path} lists no image of this name")
        if len(images) == 1:
            return images[0]
        matches = [
            image
            for start in range(len(parts))
            for image in self._images_by_path.get(parts[start:], [])
        ]
        if len(matches) != 1:
            raise CapsightError(f"{file}: {self._path} lists several images of this name")
        return matches[0]


def _scale_boxes(
    boxes: dict[int, Box], size: tuple[float, float], frame: Frame, name: str
) -> dict[int, Box]:
    """Scale boxes from an image of `size` to `frame`, which may be a resized copy of it."""
    scale = np.tile(compute_label_scale(size, frame.size, name), 2)
    return {key: tuple(np.multiply(box, scale).tolist()) for key, box in boxes.items()}
