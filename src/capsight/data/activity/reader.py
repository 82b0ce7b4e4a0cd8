"""From the value of `--data` to labeled spans."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from capsight.data.activity.spreadsheet import SPLIT_NAMES, SPREADSHEET_SUFFIXES, read_spreadsheet
from capsight.data.problems import Problems
from capsight.errors import CapsightError
from capsight.formats.labels import casefold_name, normalize_name
from capsight.media.sources import IMAGE_SUFFIXES, VIDEO_SUFFIXES, list_files
from capsight.structures.segments import UNKNOWN_LABEL, LabeledSpan


def is_activity_data(path: Path) -> bool:
    """Whether `path` is a spreadsheet, or a directory with one or with subdirectories of clips."""
    if not path.is_dir():
        return path.suffix.lower() in SPREADSHEET_SUFFIXES
    names = [child.name for child in _list_directories(path) if next(_find_clips(child), None)]
    return len(names) > 1 or names == ["train"] or bool(list_files(path, SPREADSHEET_SUFFIXES))


def read_spans(sources: Iterable[str | Path], problems: Problems) -> list[LabeledSpan]:
    """Return the readable spans of all `sources`, and record the rest in `problems`.

    Labels that differ only in case get the spelling that comes first.
    """
    spans = [span for source in sources for span in _read_source(Path(source), problems)]
    spellings = {UNKNOWN_LABEL: UNKNOWN_LABEL}
    spans = [
        span._replace(label=spellings.setdefault(casefold_name(span.label), span.label))
        for span in spans
    ]
    for path, group in group_by_video(spans).items():
        if len({span.split for span in group}) > 1:
            problems.add_warning(f"{path}: it is in several splits, which inflates their metrics")
        for first, second in itertools.pairwise(sorted(group, key=lambda span: span.start)):
            if second.start < first.end and first.label != second.label:
                problems.add_warning(
                    f"{second.location or path}: {second.label} overlaps {first.label} from "
                    f"{second.start:g} s; a person has one label at a time"
                )
    return spans


def select_split(
    spans: Sequence[LabeledSpan], split: str | None, default: str
) -> list[LabeledSpan]:
    """Return the spans of `split`. None is `default`, or all spans if they have no splits."""
    if split is None:
        selected = [span for span in spans if span.split in (default, None)]
    else:
        selected = [span for span in spans if split in (span.split, "all")]
    if not selected:
        names = ", ".join(sorted({span.split for span in spans if span.split})) or "none"
        raise CapsightError(f"the data has no {split or default} split; its splits are: {names}")
    return selected


def group_by_video(spans: Iterable[LabeledSpan]) -> dict[Path, list[LabeledSpan]]:
    groups = defaultdict(list)
    for span in spans:
        groups[span.path].append(span)
    return groups


def _read_source(path: Path, problems: Problems) -> list[LabeledSpan]:
    if not path.exists():
        raise CapsightError(f"{path}: no such directory or file")
    tables = list_files(path, SPREADSHEET_SUFFIXES) if path.is_dir() else [path]
    spans = list(_read_class_directories(path, problems)) if path.is_dir() else []
    if tables and spans:
        raise CapsightError(
            f"{path}: it has both subdirectories of clips and {tables[0].name}; give that "
            "spreadsheet's path, or move it to use the subdirectories as classes"
        )
    if not spans and len(tables) == 1 and tables[0].suffix.lower() in SPREADSHEET_SUFFIXES:
        spans = read_spreadsheet(tables[0], problems)
    if not spans and not problems.get_messages("error"):
        raise CapsightError(
            f"{path}: found no labeled video, expected a directory of clips for each class, or "
            "one CSV or XLSX file with rows of file, start, end and label"
        )
    return spans


def _read_class_directories(root: Path, problems: Problems) -> Iterator[LabeledSpan]:
    """Read `<class>/**/<clip>`, or `<split>/<class>/**/<clip>`."""
    children = _list_directories(root)
    has_splits = all(
        child.name.lower() in SPLIT_NAMES and _list_directories(child) for child in children
    )
    for parent in children if has_splits else [root]:
        split = SPLIT_NAMES[parent.name.lower()] if has_splits else None
        clips = {child: list(_find_clips(child)) for child in _list_directories(parent)}
        if not any(clips.values()):
            continue
        for path in list_files(parent, VIDEO_SUFFIXES):
            problems.add_warning(f"{path}: it is in no class directory, and is not used")
        for directory, paths in clips.items():
            if not paths:
                problems.add_warning(f"{directory}: it has no video, and is not a class")
            for path in paths:
                yield LabeledSpan(path, normalize_name(directory.name), 0.0, math.inf, split)


def _find_clips(directory: Path) -> Iterator[Path]:
    """Yield the videos below `directory`, and its subdirectories of frames."""
    yield from list_files(directory, VIDEO_SUFFIXES)
    for child in _list_directories(directory):
        if not child.is_symlink() and (nested := list(_find_clips(child))):
            yield from nested
        elif len(list_files(child, IMAGE_SUFFIXES)) > 1:
            yield child


def _list_directories(directory: Path) -> list[Path]:
    children = (child for child in directory.iterdir() if child.is_dir())
    return sorted(child for child in children if not child.name.startswith((".", "__MACOSX")))
