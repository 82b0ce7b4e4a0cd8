"""`capsight evaluate`."""

from functools import partial
from typing import Annotated, Literal

from cyclopts import Parameter

from capsight.cli.options import Backgrounds, Device, Flag, Model, Precision


def evaluate(
    model: Model,
    /,
    *,
    data: str,
    as_json: Annotated[Flag, Parameter(name="--json")] = False,
    split: Literal["test", "validation", "train", "all"] | None = None,
    all_classes: Flag = False,
    fold: int | None = None,
    backgrounds: Backgrounds = None,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Evaluate a model on labelled data.

    Args:
        data: A data set's directory, synthetic:motion or synthetic:figure; for an activity model,
            a directory of clips for each class or a spreadsheet.
        as_json: Print JSON instead of tables.
        split: The samples to evaluate; by default the test split, or all if the data has none.
        all_classes: Let an action model also choose classes that the data does not have.
        fold: Which of J-HMDB's three splits; by default, the one that the model was trained on.
    """
    from capsight.data.recognise import open_data
    from capsight.data.samples import VALIDATION_SHARE
    from capsight.evaluate.report import full_report
    from capsight.evaluate.text import format_json, format_tables
    from capsight.predict import load, load_pose
    from capsight.terminal import create_progress_bar
    from capsight.weights.header import is_activity_model

    if is_activity_model(model):
        from capsight.activity.model import load_activity_model
        from capsight.evaluate.activity import evaluate_activity

        classifier, pose_predictor = (
            load_activity_model(model),
            load_pose("pose", device, precision),
        )
        with create_progress_bar() as progress:
            report = {"model": model} | evaluate_activity(
                classifier, pose_predictor, data, split, progress.track
            )
        print(format_json(report) if as_json else format_tables(report))
        return

    predictor = load(model, device, precision)
    # Use the training run's split, so that "validation" is the data that it held out.
    recipe = predictor.card.recipe
    dataset = open_data(
        data,
        validation=recipe.get("validation", VALIDATION_SHARE),
        fold=recipe.get("fold", 1) if fold is None else fold,
        backgrounds=backgrounds,
    )
    with create_progress_bar() as progress:
        track_indices = partial(progress.track, description=dataset.name)
        report = {
            "model": model,
            **full_report(predictor, dataset, split, all_classes, track_indices),
        }
    print(format_json(report) if as_json else format_tables(report))
