"""The public result types."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from capsight.errors import CapsightError, create_unknown_name_error
from capsight.files.outputs import OutputDirectory, report_os_errors
from capsight.formats.action_csv import BOX_COLUMNS, TubeRow, generate_box_rows, list_tube_rows
from capsight.formats.pose_csv import generate_pose_rows, list_pose_columns
from capsight.formats.result_json import read_result_json
from capsight.results.file_formats import ACTION_FORMATS, POSE_FORMATS, FileFormat
from capsight.structures.results import ActionResultData, PoseResultData

if TYPE_CHECKING:
    import pandas as pd


class _SaveMixin:
    formats: ClassVar[Mapping[str, FileFormat]]

    def save(
        self, path: str | os.PathLike[str], format: str | None = None, *, overwrite: bool = False
    ) -> list[Path]:
        """Write the result atomically, and return the paths of the new files.

        TRC, BVH and MOT hold one person, so several people give `<stem>.person<id>.trc` and so on.

        Args:
            path: The file to write. Missing parent directories are created.
            format: A key of `formats`; by default, the one whose suffix `path` has.
            overwrite: Also replace a file that Capsight did not write, or that has changed since.
        """
        path = Path(path)
        file_format = self._select_format(path, format)
        directory = OutputDirectory(path.parent)
        with report_os_errors(), directory.stage() as staging:
            file_format.write(staging / path.name, self)
            match list(staging.iterdir()):
                case []:
                    raise CapsightError(f"{path}: the result has no person to write")
                case [only_file]:
                    only_file.replace(staging / path.name)
            return directory.commit(staging, overwrite)

    def _select_format(self, path: Path, name: str | None) -> FileFormat:
        if name is not None:
            if name not in self.formats:
                raise create_unknown_name_error("format", name, self.formats)
            return self.formats[name]
        file_name = f".{path.name.lower()}"  # so that "coco.json" matches ".coco.json"
        matches = [each for each in self.formats.values() if file_name.endswith(each.suffix)]
        if not matches:
            suffixes = ", ".join(each.suffix for each in self.formats.values())
            raise CapsightError(
                f"{path}: the suffix is {path.suffix!r}, expected one of {suffixes}"
            )
        return max(matches, key=lambda each: len(each.suffix))


@dataclasses.dataclass(frozen=True, kw_only=True)
class PoseResult(PoseResultData, _SaveMixin):
    """The people in each frame of one input."""

    formats: ClassVar[Mapping[str, FileFormat]] = POSE_FORMATS

    def to_dataframe(self) -> pd.DataFrame:
        """One row per person per frame, with the columns of the CSV format."""
        import pandas as pd

        columns = list_pose_columns(self)
        dtypes = dict.fromkeys(columns, float) | {"frame": int, "person": int}
        return pd.DataFrame(generate_pose_rows(self), columns=columns).astype(dtypes)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ActionResult(ActionResultData, _SaveMixin):
    """The action tubes of one input."""

    formats: ClassVar[Mapping[str, FileFormat]] = ACTION_FORMATS

    def to_dataframe(self, per_frame: bool = False) -> pd.DataFrame:
        """One row per tube with the columns of the CSV format, or one box per row."""
        import pandas as pd

        if not per_frame:
            table = pd.DataFrame(list_tube_rows(self), columns=TubeRow._fields)
            return table.assign(person=pd.to_numeric(table["person"]))  # None becomes NaN
        return pd.DataFrame(generate_box_rows(self), columns=BOX_COLUMNS)


type Result = PoseResult | ActionResult


def read_result(path: str | os.PathLike[str]) -> Result:
    """Read the JSON result of `capsight pose`, `capsight action` or `save`.

    Raises:
        CapsightError: The file cannot be read, or is not a valid result.
    """
    data = read_result_json(Path(path))
    result_type = PoseResult if isinstance(data, PoseResultData) else ActionResult
    return result_type(**vars(data))
