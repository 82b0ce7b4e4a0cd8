"""Conversion of a result file to other formats."""

import dataclasses
import filecmp
import glob
import re
from pathlib import Path

from capsight.errors import CapsightError
from capsight.files.outputs import OutputDirectory
from capsight.files.staging import remove_partial_files
from capsight.formats.source_info import find_source_path, scan_source
from capsight.results import Result, read_result
from capsight.results.file_formats import (
    PERSON_FORMATS,
    PERSON_SUFFIX_PATTERN,
    parse_format_option,
    write_formats,
)


def convert_result(path: Path, format_option: str, output_directory: Path) -> list[Path]:
    """Write the result at `path` in the formats of a `--format` value; return the new files."""
    result = read_result(path)
    if not (format_names := parse_format_option(format_option, result.formats)):
        raise CapsightError(f"--format is empty, expected some of {', '.join(result.formats)}")
    stem = path.stem if path.suffix.lower() == ".json" else path.name
    # The files of one stem must describe one result.
    sibling = output_directory / f"{stem}.json"
    if sibling.is_file():
        if not filecmp.cmp(sibling, path, shallow=False):
            raise CapsightError(f"{sibling}: differs from {path}; give another --out")
        format_names -= {"json"}
    if result.source.frame_count is None and format_names & {"coco-results", "cvat", "timeline"}:
        result = _complete_source_info(result)

    directory = OutputDirectory(output_directory)
    remove_partial_files(output_directory)
    with directory.stage() as staging:
        write_formats(staging / stem, result, (result.formats[name] for name in format_names))
        paths = directory.commit(staging)
    # Remove the files of people who are no longer in the result.
    for name in format_names.intersection(PERSON_FORMATS):
        for stale_path in set(output_directory.glob(f"{glob.escape(stem)}.*.{name}")) - set(paths):
            if re.fullmatch(PERSON_SUFFIX_PATTERN, stale_path.name.removeprefix(stem)):
                directory.remove_output(stale_path.name)
    return paths


def _complete_source_info(result: Result) -> Result:
    """Results of 0.3.0 lack the frame count and image names. The input may still have them."""
    source = result.source
    if source_path := find_source_path(source):
        scanned = scan_source(source_path)
        source = dataclasses.replace(
            source, frame_count=scanned.frame_count, image_names=scanned.image_names
        )
    return dataclasses.replace(result, source=source)
