"""`capsight train activity`: from labeled videos to a weights file."""

import functools
import hashlib
import warnings
from collections.abc import Sequence
from pathlib import Path

from pydantic import ValidationError

from capsight import limits
from capsight.activity.model import ActivityCard, ActivityModel, load_activity_model
from capsight.data.activity.reader import group_by_video, read_spans, select_split
from capsight.data.problems import Problems
from capsight.errors import CapsightError, format_validation_error
from capsight.files.outputs import OutputDirectory
from capsight.formats.source_info import hash_content
from capsight.predict import load_pose
from capsight.predict.analyze.spans import SpanTrack, extract_all_tracks
from capsight.structures.segments import UNKNOWN_LABEL, LabeledSpan
from capsight.terminal import create_progress_bar
from capsight.train.activity.finetuning import MIN_PROBABILITY, FinetuningSettings, finetune_network
from capsight.weights.header import is_activity_model

MODEL_NAME = "model.safetensors"


def train_activity(
    sources: Sequence[str | Path],
    output_directory: Path,
    overrides: Sequence[str] = (),
    device: str = "auto",
) -> Path:
    """Train on `sources`, and return the path of the weights. Other weights are never replaced.

    Args:
        sources: Directories with a subdirectory of clips for each class, or spreadsheets.
        output_directory: Receives MODEL_NAME.
        overrides: Changes to FinetuningSettings, such as "steps=500".
        device: Where the pose model runs. The classifier trains on the CPU.
    """
    settings, problems = _parse_overrides(overrides), Problems()
    spans = read_spans(sources, problems)
    problems.raise_errors()
    spans = select_split(spans, None, "train")
    classes = (*sorted({span.label for span in spans} - {UNKNOWN_LABEL}), UNKNOWN_LABEL)
    if not 1 < len(classes) <= limits.CLASSES:
        raise CapsightError(
            f"the data has {len(classes) - 1} classes besides {UNKNOWN_LABEL}, "
            f"expected 1 to {limits.CLASSES - 1}"
        )
    training, path = _describe_training(spans, settings), output_directory / MODEL_NAME
    if path.exists():
        if is_activity_model(path) and load_activity_model(path).card.training == training:
            return path
        raise CapsightError(f"{path}: it is from other data or settings; give another --out")

    base, directory = load_activity_model(), OutputDirectory(output_directory)
    with directory.stage() as staging, create_progress_bar() as progress:
        track_videos = functools.partial(progress.track, description="poses")
        tracks = extract_all_tracks(load_pose(device=device), group_by_video(spans), track_videos)
        track_steps = functools.partial(progress.track, description="training")
        network = finetune_network(
            base, _select_usable_tracks(tracks), classes, settings, track_steps
        )
        card = ActivityCard(
            classes=classes,
            min_probability=MIN_PROBABILITY,
            credits=base.card.credits,
            training=training,
        )
        (staging / MODEL_NAME).write_bytes(
            ActivityModel(card, network.export_weights()).encode_file()
        )
        directory.commit(staging)
    return path


def _parse_overrides(overrides: Sequence[str]) -> FinetuningSettings:
    try:
        return FinetuningSettings.model_validate(
            dict(text.partition("=")[::2] for text in overrides)
        )
    except ValidationError as error:
        keys = ", ".join(FinetuningSettings.model_fields)
        raise CapsightError(f"{format_validation_error(error)}; the keys are {keys}") from error


def _describe_training(spans: Sequence[LabeledSpan], settings: FinetuningSettings) -> dict:
    """The card identifies the videos by their hashes, and holds no file name."""
    hashes = {path: hash_content(path) for path in group_by_video(spans)}
    rows = [(hashes[span.path], span.label, span.start, span.end) for span in spans]
    return settings.model_dump() | {
        "spans": len(spans),
        "spans_sha256": hashlib.sha256(repr(rows).encode()).hexdigest(),
        "videos_sha256": sorted(filter(None, hashes.values())),
    }


def _select_usable_tracks(tracks: Sequence[SpanTrack]) -> list[SpanTrack]:
    usable = [track for track in tracks if len(track.times) > 1]
    labels = {track.span.label for track in tracks} - {UNKNOWN_LABEL}
    if missing := sorted(labels - {track.span.label for track in usable}):
        raise CapsightError(f"{missing[0]}: no person was tracked in any video of this class")
    for span, times, _ in tracks:
        if len(times) <= 1:
            warnings.warn(
                f"{span.location or span.path}: no person was tracked; not used", stacklevel=2
            )
    return usable
