"""The plots and metrics that `capsight explain` writes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from capsight.data.recognise import open_data
from capsight.data.samples import ActionData, PoseData, PoseSample, Samples, Split
from capsight.data.subsets import limit_split
from capsight.errors import CapsightError, create_unknown_name_error
from capsight.evaluate.splits import get_split_samples
from capsight.evaluate.tasks import get_data_task
from capsight.explain.dimensions import FACTORS, CapsuleProbe, draw_sweep
from capsight.explain.latent import compute_cluster_metrics, compute_joint_capsules, draw_latent
from capsight.explain.masks import compute_class_masks, draw_masks
from capsight.explain.panel import draw_panel
from capsight.extras import require_extra
from capsight.files.outputs import write_output
from capsight.media.images import read_image
from capsight.media.sources import read_frames
from capsight.predict import ActionPredictor, PosePredictor, Predictor
from capsight.terminal import print_message

_SPLIT_PRIORITY: tuple[Split, ...] = "test", "validation", "train"


@dataclass(frozen=True)
class ExplainOptions:
    output_directory: Path
    data: str | None = None  # by default, the generated data set of the model's task
    parts: Sequence[str] = ()  # by default, all of the model's task
    source: Path | None = None  # a video or image to draw instead of a sample of the data
    sample_index: int = 0
    sample_count: int | None = None
    class_name: str | None = None  # the class capsule whose pose is plotted


@dataclass(frozen=True)
class _Job:
    options: ExplainOptions
    data: Any
    parts: Sequence[str]
    sample_count: int

    def get_samples(self, count: int | None) -> Samples[Any]:
        """Return up to `count` samples of the first split of _SPLIT_PRIORITY that has any."""
        available = [name for name in _SPLIT_PRIORITY if self.data.splits[name]]
        split = (available or _SPLIT_PRIORITY)[0]
        return get_split_samples(limit_split(self.data, split, count), split)

    def get_selected_sample(self) -> Any:
        samples, index = self.get_samples(None), self.options.sample_index
        if not 0 <= index < len(samples):
            raise CapsightError(f"--show is from 0 to {len(samples) - 1}, not {index}")
        return samples[index]

    def save_figure(self, figure: Figure, name: str) -> None:
        path, source = self.options.output_directory / f"{name}.png", self.options.source
        if source and path.exists() and path.samefile(source):
            raise CapsightError(f"{path}: is the input; give another --out")
        with write_output(path) as temporary_path:
            figure.savefig(temporary_path, dpi=100)
        print_message(f"wrote {path}")


def write_explanation(predictor: Predictor, options: ExplainOptions) -> dict[str, Any]:
    """Write the plots of `options.parts`, and return their metrics."""
    task_name = predictor.card.task
    task = _TASKS[task_name]
    data: PoseData | ActionData = open_data(options.data or task.default_data)
    if get_data_task(data) != task_name:
        raise CapsightError(f"{data.name} cannot explain a model for {task_name}")
    if unknown := set(options.parts) - set(task.parts):
        raise create_unknown_name_error(f"part of explaining {task_name}", min(unknown), task.parts)
    sample_count = options.sample_count or task.default_sample_count
    return task.explain(predictor, _Job(options, data, options.parts or task.parts, sample_count))


def _explain_action(predictor: ActionPredictor, job: _Job) -> dict[str, Any]:
    class_name = job.options.class_name
    if class_name and class_name not in predictor.card.classes:
        raise create_unknown_name_error("class", class_name, predictor.card.classes)
    metrics = _explain_masks(predictor, job) if "masks" in job.parts else {}
    return metrics | (_explain_dimensions(predictor, job) if "dimensions" in job.parts else {})


def _explain_masks(predictor: ActionPredictor, job: _Job) -> dict[str, Any]:
    source = job.options.source
    frames = read_frames(source) if source else job.get_selected_sample().frames()
    selected = compute_class_masks(predictor, frames)
    job.save_figure(draw_masks(selected, predictor.card.classes), "masks")
    sampled = (
        compute_class_masks(predictor, sample.frames())
        for sample in job.get_samples(job.sample_count)
    )
    # The most active class is excluded, since its IoU with itself is always 1.
    ious = [
        np.delete(masks.compute_ious(), masks.activations.argmax())
        for masks in ([selected] if source else sampled)
    ]
    return {"mask_agreement": float(np.mean(ious))} if ious[0].size else {}


def _explain_dimensions(predictor: ActionPredictor, job: _Job) -> dict[str, Any]:
    probe = CapsuleProbe(predictor, job.options.class_name, job.sample_count)
    for factor in FACTORS:
        job.save_figure(draw_sweep(probe.sweep_factor(factor), factor, probe.class_name), factor)
    explained_variances = {factor: probe.compute_explained_variance(factor) for factor in FACTORS}
    return {"capsule": probe.class_name, "readability": explained_variances}


def _explain_pose(predictor: PosePredictor, job: _Job) -> dict[str, Any]:
    predictor = predictor.select_all_joints()
    if "latent" in job.parts:
        require_extra("explain", "the latent space")
    if "panel" in job.parts:
        if source := job.options.source:
            sample, label_skeleton = PoseSample(read_image(source), np.empty((0, 2))), None
        else:
            sample, label_skeleton = job.get_selected_sample(), job.data.skeleton
        job.save_figure(draw_panel(predictor, sample, label_skeleton), "panel")
    if "latent" not in job.parts:
        return {}
    capsules = compute_joint_capsules(predictor, job.get_samples(job.sample_count))
    metrics = compute_cluster_metrics(capsules)
    job.save_figure(draw_latent(capsules, predictor.card.skeleton.joints), "latent")
    return metrics


class _Task(NamedTuple):
    explain: Callable[[Any, _Job], dict[str, Any]]
    parts: tuple[str, ...]
    default_data: str
    default_sample_count: int


_TASKS = {
    "action": _Task(_explain_action, ("masks", "dimensions"), "synthetic:motion", 20),
    "pose": _Task(_explain_pose, ("panel", "latent"), "synthetic:figure", 200),
}
