"""The file formats of each task's result, and the names of their files."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from capsight.draw.segments import draw_segment_timeline
from capsight.draw.tubes import draw_timeline
from capsight.errors import CapsightError, create_unknown_name_error
from capsight.files.atomic import encode_image
from capsight.formats.action_csv import write_action_csv
from capsight.formats.coco_keypoints import write_coco_annotations, write_coco_results
from capsight.formats.marker_set import write_marker_set
from capsight.formats.parquet import write_action_parquet, write_pose_parquet
from capsight.formats.pose_csv import write_pose_csv
from capsight.formats.result_json import write_action_json, write_pose_json
from capsight.formats.segments import write_segments_csv
from capsight.structures.results import ActionResultData, PoseResultData

# The formats with a file for each person, and the suffix that `_create_path_getter` gives it.
PERSON_FORMATS = "trc", "bvh", "mot"
PERSON_SUFFIX_PATTERN = rf"\.person-?\d+\.(?:{'|'.join(PERSON_FORMATS)})"
# The formats that need the fitted skeletons or the segments of `analyze`.
ANALYSIS_FORMATS = frozenset({"bvh", "mot", "html", "segments", "timeline"})
# pycocotools reads an object with `COCO` and a list with `loadRes`; OpenSim needs a marker set.
_COMPANION_FORMATS = {"coco": "coco-results", "trc": "markers"}


class FileFormat[ResultType](NamedTuple):
    suffix: str
    write: Callable[[Path, ResultType], None]


def _create_path_getter(path: Path) -> Callable[[int], Path]:
    return lambda person_id: path.with_name(f"{path.stem}.person{person_id}{path.suffix}")


# These writers import SciPy, Jinja or XML modules, which would slow down every start.
def _write_trc_files(path: Path, result: PoseResultData) -> None:
    from capsight.formats.trc import write_trc

    write_trc(_create_path_getter(path), result)


def _write_bvh_files(path: Path, result: PoseResultData) -> None:
    from capsight.formats.bvh import write_bvh

    write_bvh(_create_path_getter(path), result)


def _write_mot_files(path: Path, result: PoseResultData) -> None:
    from capsight.formats.mot import write_mot

    write_mot(_create_path_getter(path), result)


def _write_cvat_file(path: Path, result: ActionResultData) -> None:
    from capsight.formats.cvat import write_cvat

    write_cvat(path, result)


def _write_report(path: Path, result: PoseResultData) -> None:
    from capsight.results.report import write_report

    write_report(path, result)


def _write_timeline(path: Path, result: ActionResultData) -> None:
    duration = result.source.duration or max((tube.end for tube in result.tubes), default=1.0)
    path.write_bytes(encode_image(draw_timeline(result.tubes, duration), ".png"))


def _check_analysis(path: Path, result: PoseResultData) -> None:
    if not result.is_analysis:
        raise CapsightError(f"{path.name}: the result has no segments: use capsight analyze")


def _write_segments(path: Path, result: PoseResultData) -> None:
    _check_analysis(path, result)
    write_segments_csv(path, result.segments)


def _write_segment_timeline(path: Path, result: PoseResultData) -> None:
    _check_analysis(path, result)
    duration = max([result.source.duration or 0, *(segment.end for segment in result.segments)])
    path.write_bytes(encode_image(draw_segment_timeline(result.segments, duration), ".png"))


POSE_FORMATS: dict[str, FileFormat[PoseResultData]] = {
    "json": FileFormat(".json", write_pose_json),
    "csv": FileFormat(".csv", write_pose_csv),
    "parquet": FileFormat(".parquet", write_pose_parquet),
    "coco": FileFormat(".coco.json", write_coco_annotations),
    "coco-results": FileFormat(".coco-results.json", write_coco_results),
    "trc": FileFormat(".trc", _write_trc_files),
    "markers": FileFormat(".markers.xml", write_marker_set),
    "bvh": FileFormat(".bvh", _write_bvh_files),
    "mot": FileFormat(".mot", _write_mot_files),
    "html": FileFormat(".html", _write_report),
    "segments": FileFormat(".segments.csv", _write_segments),
    "timeline": FileFormat(".timeline.png", _write_segment_timeline),
}
ACTION_FORMATS: dict[str, FileFormat[ActionResultData]] = {
    "json": FileFormat(".json", write_action_json),
    "csv": FileFormat(".csv", write_action_csv),
    "parquet": FileFormat(".parquet", write_action_parquet),
    "cvat": FileFormat(".xml", _write_cvat_file),
    "timeline": FileFormat(".timeline.png", _write_timeline),
}


def parse_format_option(text: str, formats: Mapping[str, FileFormat]) -> frozenset[str]:
    """The format names in a comma-separated `--format` value."""
    names = frozenset(text.lower().replace(",", " ").split())
    for name in sorted(names.difference(formats)):
        raise create_unknown_name_error("format", name, formats)
    return names | {_COMPANION_FORMATS[name] for name in names.intersection(_COMPANION_FORMATS)}


def write_formats[ResultType](
    stem: Path, result: ResultType, formats: Iterable[FileFormat[ResultType]]
) -> None:
    """Write a file per format, named `stem` plus the format's suffix."""
    for suffix, write in formats:
        write(stem.with_name(stem.name + suffix), result)
