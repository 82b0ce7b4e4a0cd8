"""Records of samples, and summary metrics of records, for either task."""

from collections.abc import Iterable

from capsight.data.samples import ActionData, PoseData
from capsight.errors import CapsightError
from capsight.evaluate.action_records import ActionRecord
from capsight.evaluate.pose_records import PoseRecord
from capsight.evaluate.splits import SplitChoice, get_split_samples
from capsight.evaluate.tasks import resolve_evaluation
from capsight.predict import Predictor

Record = PoseRecord | ActionRecord


def evaluate(
    predictor: Predictor, data: PoseData | ActionData, split: SplitChoice
) -> dict[str, float]:
    """Return the summary metrics of a whole split."""
    return headline(observe(predictor, data, split), data)


def observe(
    predictor: Predictor,
    data: PoseData | ActionData,
    split: SplitChoice,
    indices: Iterable[int] | None = None,
    *,
    all_classes: bool = False,
    include_true_class: bool = False,
) -> list[Record]:
    """Predict samples, and return one picklable record without pixels for each.

    Args:
        split: "train", "validation", "test" or "all".
        indices: The samples of the split; by default, all.
        all_classes: Let an action model choose among its own classes, not only the data's.
        include_true_class: Predict each video again, with only its true class allowed.
    """
    evaluation = resolve_evaluation(data, predictor)
    create_record = evaluation.create_recorder(predictor, all_classes, include_true_class)
    samples = get_split_samples(data, split)
    indices = range(len(samples)) if indices is None else indices
    return [create_record(int(index), samples[index]) for index in indices]


def headline(records: Iterable[Record], data: PoseData | ActionData) -> dict[str, float]:
    """Return the summary metrics of one split's `records`, which may be in any order.

    Fractions are from 0 to 1 and distances in mm. Duplicate records of a sample count once, and a
    metric without ground truth is omitted.
    """
    by_index = {record.index: record for record in records}
    if not by_index:
        raise CapsightError(f"no sample of {data.name} was scored")
    unique_records = [by_index[index] for index in sorted(by_index)]
    return {"samples": len(by_index), **resolve_evaluation(data).compute_summary(unique_records)}
