"""Sample counts of a data set, by split and by class."""

from collections import Counter
from collections.abc import Iterator

from capsight.data.problems import Problems
from capsight.data.samples import ActionData, ActionSample, PoseData, Samples, Split

NO_ACTION = "(no action)"


def iterate_valid_samples(
    samples: Samples[ActionSample], problems: Problems
) -> Iterator[ActionSample]:
    for index in range(len(samples)):
        sample = None
        with problems.collect_errors():
            sample = samples[index]
        if sample:
            yield sample


def describe_data(data: PoseData | ActionData, problems: Problems) -> list[str]:
    """Return the lines of the summary."""
    lines = [data.name, *(f"{split:12}{len(samples)}" for split, samples in data.splits.items())]
    if isinstance(data, PoseData):
        joints = data.skeleton.joints
        pairs = ", ".join(f"{joints[a]}/{joints[b]}" for a, b in data.skeleton.mirror_pairs)
        lines += ["", f"joints: {', '.join(joints)}", f"mirror pairs: {pairs or 'none'}"]
        counts = {split: samples.activities or {} for split, samples in data.splits.items()}
        names = sorted({name for split_counts in counts.values() for name in split_counts})
        cells = {
            name: [str(split_counts.get(name, 0)) for split_counts in counts.values()]
            for name in names
        }
        return lines + _format_table("people", list(data.splits), cells)
    if data.generated:
        return [*lines, "", f"classes: {', '.join(data.classes)}"]
    return lines + _format_table(
        "videos (boxes)", list(data.splits), _count_by_class(data, problems)
    )


def _count_by_class(data: ActionData, problems: Problems) -> dict[str, list[str]]:
    """A video counts once for each class that it contains."""
    cells: dict[str, list[str]] = {label: [] for label in (*data.classes, NO_ACTION)}
    for samples in data.splits.values():
        videos, boxes = Counter[str](), Counter[str]()
        for sample in iterate_valid_samples(samples, problems):
            videos.update({track.label for track in sample.tracks} or {NO_ACTION})
            for track in sample.tracks:
                boxes[track.label] += len(track.indices)
        for label, row in cells.items():
            row.append(f"{videos[label]} ({boxes[label]})" if boxes[label] else str(videos[label]))
    if set(cells[NO_ACTION]) == {"0"}:
        del cells[NO_ACTION]
    return cells


def _format_table(title: str, splits: list[Split], cells: dict[str, list[str]]) -> list[str]:
    rows = [(title, [str(split) for split in splits]), *cells.items()]
    width = max(len(name) for name, _ in rows)
    lines = [name.ljust(width) + "".join(f"{cell:>15}" for cell in row) for name, row in rows]
    return ["", *lines] if cells else []
