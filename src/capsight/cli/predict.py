"""The commands that run a model on media."""

from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from cyclopts import Parameter

from capsight.cli.batch import DEFAULT_ARGUMENTS, BatchArguments, run_batch_command
from capsight.cli.options import Device, Flag, Formats, Inputs, Model, Out, SkeletonOption


def demo(*, out: Out = Path("capsight-demo"), device: Device = "auto") -> None:
    """Run both networks on generated videos, and score them against the ground truth."""
    from capsight.demo import run_demo

    for line in run_demo(out, device):
        print(line, flush=True)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class PoseArguments:
    """Options of `pose` and `analyze`, named as the fields of `PoseOptions`.

    Args:
        boxes: detect, to run the person detector; whole, if the image is a rough crop of one
            person; or a file of boxes, as COCO JSON or an earlier result of the same input.
        heatmaps: Also draw each joint's heatmap.
        smooth: Filter the joints over time.
    """

    model: Model = "pose"
    skeleton: SkeletonOption = None
    boxes: str = "detect"
    heatmaps: Flag = False
    smooth: bool = True


_DEFAULT_POSE_ARGUMENTS = PoseArguments()


def pose(
    inputs: Inputs,
    /,
    *,
    formats: Formats = "",
    pose_arguments: PoseArguments = _DEFAULT_POSE_ARGUMENTS,
    arguments: BatchArguments = DEFAULT_ARGUMENTS,
) -> int:
    """Detect people, and estimate their 2D and 3D joints.

    Args:
        formats: Also write csv, parquet, coco or trc, separated by commas.
    """
    from capsight.batch.pose import PoseOptions

    create_options = partial(PoseOptions, formats=formats, **asdict(pose_arguments))
    return run_batch_command(inputs, arguments, create_options)


def analyze(
    inputs: Inputs,
    /,
    *,
    activity_model: str = "activity",
    height: float | None = None,
    formats: Formats = "",
    pose_arguments: PoseArguments = _DEFAULT_POSE_ARGUMENTS,
    arguments: BatchArguments = DEFAULT_ARGUMENTS,
) -> int:
    """Find what each person does and when, with poses, joint angles and repetitions.

    Args:
        activity_model: activity, or the weights that `capsight train activity` wrote.
        height: The person's height in meters, which sets the 3D scale.
        formats: Also write csv, parquet, coco, trc, bvh, mot or html, separated by commas.
    """
    from capsight.batch.analysis import AnalysisOptions

    create_options = partial(
        AnalysisOptions,
        activity_model=activity_model,
        height=height,
        formats=formats,
        **asdict(pose_arguments),
    )
    return run_batch_command(inputs, arguments, create_options)


def action(
    inputs: Inputs,
    /,
    *,
    model: Model = "action",
    classes: str | None = None,
    min_score: float = 0.0,
    formats: Formats = "",
    arguments: BatchArguments = DEFAULT_ARGUMENTS,
) -> int:
    """Detect actions in a video, with each actor's label, mask and time span.

    Args:
        classes: Choose labels only among these, separated by commas.
        min_score: Omit an action with a lower score, from 0 to 1.
        formats: Also write csv, parquet or cvat, separated by commas.
    """
    from capsight.batch.action import ActionOptions

    class_names = None if classes is None else [name.strip() for name in classes.split(",")]
    create_options = partial(
        ActionOptions, model=model, formats=formats, classes=class_names, min_score=min_score
    )
    return run_batch_command(inputs, arguments, create_options)
