"""The report that `capsight evaluate` prints."""

import warnings
from typing import Any

from capsight.data.samples import ActionData, PoseData
from capsight.errors import CapsightError
from capsight.evaluate.scoring import headline, observe
from capsight.evaluate.splits import SplitChoice, get_split_samples
from capsight.evaluate.tasks import Progress, resolve_evaluation
from capsight.predict import Predictor


def full_report(
    predictor: Predictor,
    data: PoseData | ActionData,
    split: SplitChoice | None = None,
    all_classes: bool = False,
    progress: Progress = iter,
) -> dict[str, Any]:
    """Return the summary metrics, the detailed tables and notes, as JSON-compatible values.

    Args:
        split: By default the test split, or all samples of a data set that has none.
        all_classes: Let an action model choose among its own classes, not only the data's.
        progress: Wraps the sample indices of each pass, for example to draw a progress bar.
    """
    evaluation = resolve_evaluation(data, predictor)
    notes = evaluation.get_notes(predictor, all_classes)
    if split is None:
        split = "test" if data.splits["test"] or data.generated else "all"
        if split == "all":
            notes.append(f"{data.name} has no test split, so all of its samples are scored.")
    if split in ("train", "all"):
        if data.generated:
            cause = "its training samples are generated on demand; score test or validation"
            raise CapsightError(f"{data.name}: {cause}")
        if data.credit in predictor.card.training_data:
            notes.append(
                f"The model was trained on a set named {data.name}; "
                "if these are the same samples, the metrics are optimistic."
            )
            warnings.warn(notes[-1], stacklevel=2)
    indices = progress(range(len(get_split_samples(data, split))))
    records = observe(
        predictor, data, split, indices, all_classes=all_classes, include_true_class=True
    )
    details = evaluation.compute_details(predictor, records, split, progress)
    return {"data": data.name, "split": split, **headline(records, data), **details, "notes": notes}
