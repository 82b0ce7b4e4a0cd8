"""Training of a new head on the shipped encoder, from a few examples of a user's classes."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, cast

import numpy as np
import torch
from pydantic import BaseModel, Field
from torch import Tensor
from torch.nn import functional

from capsight.activity.model import ActivityModel
from capsight.predict.analyze.spans import SpanTrack
from capsight.train.activity.augmentation import sample_windows
from capsight.train.activity.network import ActivityNetwork, ConvolutionHead
from capsight.train.activity.optimization import compute_cross_entropy, minimize_loss

MIN_PROBABILITY = 0.3  # at which a label of the trained classifier starts
_STEPS_PER_SPAN, _MIN_STEP_COUNT = 2, 200
_WINDOWS_PER_SPAN, _MIN_WINDOW_COUNT, _MAX_WINDOW_COUNT = 8, 2048, 16_384
_CHUNK_SIZE, _BATCH_SIZE, _BACKGROUND_BATCH_SIZE = 128, 256, 32
_INPUT_NOISE, _LABEL_SMOOTHING = 0.8, 0.1
_REFERENCE_COUNT, _SIMILARITY_QUANTILE = 2048, 0.3


class FinetuningSettings(BaseModel, frozen=True, extra="forbid"):
    """The field names are the keys of the command's overrides."""

    steps: int | None = Field(None, ge=1)  # None is _STEPS_PER_SPAN for each span
    rate: float = Field(3e-3, gt=0, le=0.1)
    seed: int = Field(0, ge=0, lt=2**32)


class _Examples(NamedTuple):
    embeddings: Tensor  # [N, channels], the head's input at a step
    track_indices: np.ndarray  # [N]


def finetune_network(
    base: ActivityModel,
    tracks: Sequence[SpanTrack],
    classes: Sequence[str],
    settings: FinetuningSettings,
    track_steps: Callable[[range], Iterable[int]] = iter,
) -> ActivityNetwork:
    """Train on non-empty `tracks`. The last of `classes` also learns the background of `base`."""
    rng = np.random.default_rng(settings.seed)
    with torch.random.fork_rng(devices=()):
        torch.manual_seed(settings.seed)
        network = ActivityNetwork(len(classes))
    head = cast(ConvolutionHead, network.head)
    encoder = {
        name: torch.tensor(array)
        for name, array in base.weights.items()
        if not name.startswith("head.")
    }
    network.load_state_dict(encoder, strict=False)
    labels = np.array([classes.index(track.span.label) for track in tracks])
    examples = _embed_tracks(network, tracks, labels, rng)
    assert base.background is not None
    background = _select_background(torch.tensor(base.background).float(), examples, rng)

    # Every class has the same weight, and every span within its class.
    row_counts = np.bincount(examples.track_indices, minlength=len(tracks))
    weights = 1 / (row_counts * np.bincount(labels)[labels])[examples.track_indices]
    cumulative_weights = np.cumsum(weights / weights.sum())[:-1]
    background_labels = np.full(_BACKGROUND_BATCH_SIZE, len(classes) - 1)

    def compute_loss() -> Tensor:
        rows = cumulative_weights.searchsorted(rng.random(_BATCH_SIZE))
        background_rows = rng.integers(len(background), size=_BACKGROUND_BATCH_SIZE)
        inputs = torch.cat([examples.embeddings[rows], background[background_rows]])
        inputs += _INPUT_NOISE * torch.from_numpy(rng.standard_normal(inputs.shape, np.float32))
        targets = np.concatenate([labels[examples.track_indices[rows]], background_labels])
        logits = head.classify_embeddings(inputs)
        return compute_cross_entropy(logits, torch.from_numpy(targets), smoothing=_LABEL_SMOOTHING)

    step_count = settings.steps or max(_MIN_STEP_COUNT, _STEPS_PER_SPAN * len(tracks))
    minimize_loss(head, compute_loss, step_count, settings.rate, track_steps)
    return network


def _embed_tracks(
    network: ActivityNetwork,
    tracks: Sequence[SpanTrack],
    labels: np.ndarray,
    rng: np.random.Generator,
) -> _Examples:
    """Return the labeled steps of augmented windows, of which every track has equally many."""
    count = np.clip(_WINDOWS_PER_SPAN * len(tracks), _MIN_WINDOW_COUNT, _MAX_WINDOW_COUNT)
    indices = np.arange(max(count, len(tracks))) % len(tracks)
    embeddings, track_indices = [], []
    for chunk in np.array_split(indices, len(indices) // _CHUNK_SIZE):
        features, is_labeled = sample_windows(tracks, chunk, rng)
        embeddings.append(network.compute_embeddings(torch.from_numpy(features))[is_labeled])
        track_indices.append(chunk[is_labeled.nonzero()[0]])
    return _Examples(torch.cat(embeddings), np.concatenate(track_indices))


def _select_background(background: Tensor, examples: _Examples, rng: np.random.Generator) -> Tensor:
    """Omit the motion that resembles the user's spans as much as they resemble one another.

    Otherwise a class such as walking would also be an example of unknown. At least half is kept.
    """
    rows = rng.permutation(len(examples.embeddings))[:_REFERENCE_COUNT]
    references = functional.normalize(examples.embeddings[rows] - background.mean(0))
    is_other_track = examples.track_indices[rows, None] != examples.track_indices[rows]
    typical = ((references @ references.T) * torch.from_numpy(is_other_track)).amax(1)
    similarities = (functional.normalize(background - background.mean(0)) @ references.T).amax(1)
    threshold = typical.quantile(_SIMILARITY_QUANTILE).maximum(similarities.median())
    return background[similarities <= threshold]
