"""Measure the tracking of `pose` at its default settings.

python tools/measure_tracking.py mot SEQUENCE:FPS...    # IDF1 on MOTChallenge directories
python tools/measure_tracking.py single VIDEO...        # videos of one person each
"""

import argparse
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from capsight.predict import load_pose
from capsight.structures.boxes import box_iou
from capsight.structures.poses import PoseFrame

MIN_IOU = 0.5


class IdentityCounts(NamedTuple):
    """Box counts for the identity metrics (Ristani et al. 2016)."""

    matched: int
    true: int
    predicted: int

    @property
    def idf1(self) -> float:
        return 2 * self.matched / (self.true + self.predicted)


def read_ground_truth(sequence_directory: Path) -> np.ndarray:
    """Return rows of (frame index, id, x1, y1, x2, y2), without those that are flagged 0."""
    rows = np.loadtxt(sequence_directory / "gt" / "gt.txt", delimiter=",")
    rows = rows[rows[:, 6] != 0]
    corners = rows[:, 2:4] - 1  # MOTChallenge counts frames and pixels from 1
    return np.column_stack([rows[:, 0] - 1, rows[:, 1], corners, corners + rows[:, 4:6]])


def count_identity_matches(frames: Sequence[PoseFrame], ground_truth: np.ndarray) -> IdentityCounts:
    """Match true and predicted ids one to one, maximizing the number of overlapping boxes."""
    max_id = max((person.id for frame in frames for person in frame.people), default=0)
    overlap_counts = np.zeros((int(ground_truth[:, 1].max()) + 1, max_id + 1), int)
    true_count = 0
    for frame in frames:
        rows = ground_truth[ground_truth[:, 0] == frame.index]
        true_count += len(rows)
        for person in frame.people:
            is_overlapping = box_iou(rows[:, 2:], np.array(person.box)) >= MIN_IOU
            overlap_counts[rows[is_overlapping, 1].astype(int), person.id] += 1
    matched_count = overlap_counts[linear_sum_assignment(overlap_counts, maximize=True)].sum()
    predicted_count = sum(len(frame.people) for frame in frames)
    return IdentityCounts(int(matched_count), true_count, predicted_count)


def count_main_id_frames(frames: Sequence[PoseFrame]) -> int:
    """Return the number of frames that have the most frequent id."""
    return max(
        Counter(person.id for frame in frames for person in frame.people).values(), default=0
    )


def measure_sequences(model: str, sequences: Sequence[str]) -> None:
    predictor, all_counts = load_pose(model), []
    for sequence in sequences:
        name, _, fps = sequence.rpartition(":")
        directory = Path(name)
        frames = list(predictor.predict(directory / "img1", fps=float(fps)))
        ground_truth = read_ground_truth(directory)
        all_counts.append(counts := count_identity_matches(frames, ground_truth))
        second_half = count_identity_matches(frames[len(frames) // 2 :], ground_truth)
        print(f"{directory.name}: IDF1 {counts.idf1:.1%}, second half {second_half.idf1:.1%}")
    print(f"all: IDF1 {IdentityCounts(*np.sum(all_counts, 0)).idf1:.1%}")


def measure_videos(model: str, paths: Sequence[str]) -> None:
    predictor, main_id_count, frame_count = load_pose(model), 0, 0
    for path in paths:
        frames = list(predictor.predict(path))
        main_id_count += (count := count_main_id_frames(frames))
        frame_count += len(frames)
        id_count = len({person.id for frame in frames for person in frame.people})
        print(f"{path}: one id in {count} of {len(frames)} frames; {id_count} ids")
    print(f"all: one id in {main_id_count / frame_count:.1%} of {frame_count} frames")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["mot", "single"])
    parser.add_argument("inputs", nargs="+")
    parser.add_argument("--model", default="pose")
    arguments = parser.parse_args()
    measure = measure_sequences if arguments.kind == "mot" else measure_videos
    measure(arguments.model, arguments.inputs)
