"""The `convert` command."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from capsight.cli.options import Formats


def convert(
    result: Annotated[Path, Parameter(name="RESULT")],
    /,
    *,
    formats: Formats,
    out: Path | None = None,
) -> None:
    """Write a result in other formats, without running a network.

    Args:
        result: The JSON result of pose, analyze or action.
        formats: For pose csv, parquet, coco or trc; for analyze also bvh, mot, html, segments or
            timeline; for action csv, parquet, cvat or timeline. Separate them by commas.
        out: The output directory; by default, that of RESULT.
    """
    from capsight.batch.convert import convert_result
    from capsight.terminal import print_message

    paths = convert_result(result, formats, out or result.parent)
    print_message(f"{result}: wrote {', '.join(map(str, paths)) or 'no file'}")
