"""Complete results of a prediction: reading, saving, tabulating and drawing, with no network."""

from capsight.formats.source_info import SourceRecorder
from capsight.results.overlay import draw_result
from capsight.results.result import ActionResult, PoseResult, Result, read_result

__all__ = ["ActionResult", "PoseResult", "Result", "SourceRecorder", "draw_result", "read_result"]
