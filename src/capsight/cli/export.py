"""`capsight export`."""

from pathlib import Path


def export(model: str, /, *, out: Path, data: str | None = None) -> None:
    """Write a model as an ONNX file or an int8 graph, if that agrees with PyTorch.

    Args:
        model: A shipped model, a weights file, or a preset, which has random weights.
        out: The .onnx or .int8.npz file to write.
        data: For an int8 graph, the pose data set to calibrate on.
    """
    from capsight.data.recognise import open_data
    from capsight.export import export
    from capsight.models.presets import PRESETS
    from capsight.terminal import create_progress_bar, print_message

    with create_progress_bar() as progress:
        progress.add_task(f"exporting {model}", total=None)
        difference = export(model, out, open_data(data) if data else None)
    suffix = ", with random weights" if model in PRESETS else ""
    statistic = "on average" if data else "at most"
    print_message(f"wrote {out}{suffix}; it differs from PyTorch by {statistic} {difference:.0e}")
