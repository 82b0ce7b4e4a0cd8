"""Action detection and 2D and 3D pose estimation with capsule networks."""

import importlib
from typing import TYPE_CHECKING, Any

from capsight.errors import CapsightError

if TYPE_CHECKING:
    from capsight.batch.action import ActionOptions as ActionOptions
    from capsight.batch.analysis import AnalysisOptions as AnalysisOptions
    from capsight.batch.pose import PoseOptions as PoseOptions
    from capsight.batch.runner import run_batch as run_batch
    from capsight.media.url import Url as Url
    from capsight.predict import load as load
    from capsight.predict.analyze.analyzer import Analyzer as Analyzer
    from capsight.predict.analyze.analyzer import analyze as analyze
    from capsight.results import ActionResult as ActionResult
    from capsight.results import PoseResult as PoseResult
    from capsight.results import draw_result as draw_result
    from capsight.results import read_result as read_result
    from capsight.structures.selection import Selection as Selection

_MODULE_BY_NAME = {
    "ActionOptions": "batch.action",
    "ActionResult": "results",
    "AnalysisOptions": "batch.analysis",
    "Analyzer": "predict.analyze.analyzer",
    "PoseOptions": "batch.pose",
    "PoseResult": "results",
    "Selection": "structures.selection",
    "Url": "media.url",
    "analyze": "predict.analyze.analyzer",
    "draw_result": "results",
    "load": "predict",
    "read_result": "results",
    "run_batch": "batch.runner",
}
__all__ = ["CapsightError", *_MODULE_BY_NAME]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `capsight --help` imports neither NumPy nor PyTorch.
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'capsight' has no attribute {name!r}")
    return getattr(importlib.import_module(f"capsight.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
