"""The evaluation record of one video."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from capsight.data.samples import ActionSample, Track
from capsight.evaluate.frame_cache import FrameCache
from capsight.metrics.boxes import compute_filled_overlap
from capsight.metrics.detection import BoxTube
from capsight.metrics.masks import compute_mask_overlap, compute_summed_iou, group_by_frame
from capsight.predict import ActionPredictor
from capsight.structures.crop import Size
from capsight.structures.tubes import Mask, Tube, TubeFrame

# In a video without action, a tube with at least this score is a false positive.
_FALSE_POSITIVE_SCORE = 0.5
# About 250 MB of frames: 20 seconds at 320x240.
_MAX_CACHED_PIXELS = 46_000_000


@dataclass(frozen=True)
class ActionRecord:
    """It covers only the labelled frames."""

    index: int
    label: str | None  # the ground truth
    is_correct: bool
    targets: tuple[tuple[str, BoxTube], ...]
    detections: tuple[tuple[dict[str, float], BoxTube], ...]  # scores by label, in descending order
    mask_iou: float
    overlaps: np.ndarray  # [frames with action, 2]: intersection and union areas
    true_class_overlaps: np.ndarray | None = None  # the same, with only `label` allowed


def create_action_record(
    predictor: ActionPredictor,
    classes: Sequence[str] | None,
    include_true_class: bool,
    index: int,
    sample: ActionSample,
) -> ActionRecord:
    sample = replace(sample, tracks=_filter_labelled_tracks(sample))
    video = FrameCache(sample.frames, _MAX_CACHED_PIXELS if include_true_class else 0)

    def predict_tubes(allowed_classes: Sequence[str] | None) -> list[Tube]:
        tubes = predictor.predict(iter(video), classes=allowed_classes, min_score=0.0)
        return _filter_labelled_tubes(tubes, sample)

    tubes, label = predict_tubes(classes), sample.label
    overlaps, false_positive_overlaps = _compute_overlaps(tubes, sample.tracks, video.size)
    true_class_overlaps = None
    if include_true_class and label is not None:
        true_class_overlaps, _ = _compute_overlaps(
            predict_tubes([label]), sample.tracks, video.size
        )
    if label is None:
        is_correct = all(tube.score < _FALSE_POSITIVE_SCORE for tube in tubes)
    else:
        is_correct = bool(tubes) and tubes[0].label == label
    targets = tuple(
        (track.label, BoxTube(track.indices, track.boxes * (video.size * 2)))
        for track in sample.tracks
    )
    detections = tuple(
        ({tube.label: tube.score, **tube.alternatives}, _to_box_tube(tube)) for tube in tubes
    )
    mask_iou = compute_summed_iou(np.concatenate([overlaps, false_positive_overlaps]))
    return ActionRecord(
        index, label, is_correct, targets, detections, mask_iou, overlaps, true_class_overlaps
    )


def _is_labelled(indices: np.ndarray | list[int], sample: ActionSample) -> np.ndarray:
    if sample.labelled is None:
        return np.ones(len(indices), bool)
    return np.isin(indices, sample.labelled)


def _filter_labelled_tracks(sample: ActionSample) -> tuple[Track, ...]:
    return tuple(
        replace(track, indices=track.indices[mask], boxes=track.boxes[mask])
        for track in sample.tracks
        if (mask := _is_labelled(track.indices, sample)).any()
    )


def _filter_labelled_tubes(tubes: Sequence[Tube], sample: ActionSample) -> list[Tube]:
    return [
        replace(tube, frames=tuple(itertools.compress(tube.frames, mask)))
        for tube in tubes
        if (mask := _is_labelled([frame.index for frame in tube.frames], sample)).any()
    ]


def _to_box_tube(tube: Tube) -> BoxTube:
    rows = ((frame.index, frame.box, frame.score) for frame in tube.frames)
    indices, boxes, scores = zip(*rows, strict=True)
    return BoxTube(np.array(indices), np.array(boxes, float), tube.score, np.array(scores))


def _compute_overlaps(
    tubes: Sequence[Tube], tracks: Sequence[Track], size: Size
) -> tuple[np.ndarray, np.ndarray]:
    """Return intersection and union [frames, 2] in frames with action, and in the other frames."""
    by_index = group_by_frame(tubes)
    action_indices = {index for track in tracks for index in track.indices.tolist()}
    with_action, without_action = (
        [_compute_frame_overlap(by_index[index], tracks, index, size) for index in sorted(indices)]
        for indices in (action_indices, by_index.keys() - action_indices)
    )
    return np.reshape(with_action, (-1, 2)), np.reshape(without_action, (-1, 2))


def _compute_frame_overlap(
    detections: Sequence[TubeFrame], tracks: Sequence[Track], index: int, size: Size
) -> tuple[float, float]:
    """Compare masks if the ground truth has masks, and filled boxes otherwise."""
    actors = [track for track in tracks if track.get_box(index) is not None]
    masks = [actor.get_mask(index, size) for actor in actors]
    if actors:
        has_masks = any(mask is not None for mask in masks)
    else:
        has_masks = any(track.mask for track in tracks)
    if has_masks:
        target_masks = [
            Mask.encode(actor.get_mask_or_box(index, size) if mask is None else mask)
            for actor, mask in zip(actors, masks, strict=True)
        ]
        return compute_mask_overlap([detection.mask for detection in detections], target_masks)
    boxes = np.reshape([detection.box for detection in detections], (-1, 4))
    target_boxes = np.array([actor.get_box(index) for actor in actors]).reshape(-1, 4) * (size * 2)
    return compute_filled_overlap(boxes, target_boxes)
