"""`capsight inspect`."""

from pathlib import Path

from capsight.cli.options import RESULTS, Flag
from capsight.errors import CapsightError

_LABEL_SUFFIXES = ".json", ".xml", ".zip", ".csv", ".tsv", ".xlsx"


def inspect(path: str, /, *, out: Path = RESULTS, fold: int = 1, quick: Flag = False) -> None:
    """Print a model's card, or a data set's counts and every problem in it.

    Args:
        path: A shipped model's name, a weights or ONNX file, or a data set.
        out: A .jpg, a .png or a directory, for a contact sheet with the ground truth drawn on it.
        fold: The number of a data set's official split.
        quick: Check the labels and that the media files exist, without decoding all of them.
    """
    from capsight.weights.header import SHIPPED_MODELS, is_activity_model, is_onnx, read_card
    from capsight.weights.stored_array import OMIT_ARRAY_DATA

    is_data = Path(path).is_dir() or Path(path).suffix.lower() in _LABEL_SUFFIXES
    if is_activity_model(path):
        from capsight.activity.model import load_activity_model

        print(load_activity_model(path).card.model_dump_json(indent=2))
    elif path not in SHIPPED_MODELS and (is_data or path.startswith("synthetic:")):
        _inspect_data(path, out, fold, quick)
    elif is_onnx(path):
        from capsight.runtime import load_backend

        print(load_backend(path, "cpu").card.model_dump_json(indent=2, context=OMIT_ARRAY_DATA))
    else:
        print(read_card(path).model_dump_json(indent=2, context=OMIT_ARRAY_DATA))


def _inspect_data(source: str, output_path: Path, fold: int, quick: bool) -> None:
    from capsight.data.activity.reader import is_activity_data
    from capsight.data.problems import Problems
    from capsight.data.recognise import UnknownLayoutError, read_data
    from capsight.inspection.activity import inspect_spans
    from capsight.inspection.checks import check_media
    from capsight.inspection.counts import describe_data
    from capsight.inspection.sheet import resolve_sheet_path, write_sheet
    from capsight.terminal import print_message

    sheet_path = resolve_sheet_path(output_path, Path(source))
    problems, lines = Problems(), []
    with problems.collect_errors():
        try:
            data = read_data(source, problems, fold=fold)
        except UnknownLayoutError:
            if not is_activity_data(Path(source)):
                raise
            lines = inspect_spans(source, sheet_path, quick, problems)
        else:
            lines = describe_data(data, problems)
            if not quick and not data.generated:
                check_media(data, problems)
            if write_sheet(data, sheet_path, problems):
                lines += ["", f"contact sheet: {sheet_path}"]
    # The problems come first, so that a long list of them does not scroll the counts away.
    for kind in "missing", "warning", "error":
        for message in problems.get_messages(kind):
            print_message(f"{kind}: {message}")
    if lines:
        print(*lines, sep="\n")
    if error_count := len(problems.get_messages("error")):
        if not lines:
            raise SystemExit(1)
        raise CapsightError(f"{source}: {error_count} error{'s' * (error_count > 1)}, listed above")
