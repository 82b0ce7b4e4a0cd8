"""Training of the shipped classifier, and its comparison with the other head."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

from capsight.activity.model import ActivityModel
from capsight.activity.network import WIDTH
from capsight.structures.segments import ACTIVITY_LABELS
from capsight.train.activity.animation import Animator
from capsight.train.activity.clips import BONE_COUNT, IGNORED, LABEL_INDICES, Recording
from capsight.train.activity.network import ActivityNetwork, HeadName
from capsight.train.activity.optimization import compute_cross_entropy, minimize_loss
from capsight.train.activity.sampler import Batch, SequenceSampler

CREDITS = (
    "CMU Graphics Lab Motion Capture Database, mocap.cs.cmu.edu, funded by NSF EIA-0196217",
    "UTD-MHAD (Chen et al. 2015), for research use",
    "UT-Kinect (Xia et al. 2012), for research use",
)
_BATCH_SIZE, _CHUNK_SIZE, _LEARNING_RATE = 48, 128, 8e-3
_SEQUENCES_PER_GENERATED_CLIP = 8
_BACKGROUND_COUNT = 768
_BONE_LOSS_WEIGHT, _MOTION_LOSS_WEIGHT = 8.0, 0.3
_MOTION_STEP_STRIDE, _MOTION_WIDTH = 6, 64


def sample_sequences(
    sources: Iterable[Iterable[Recording]], is_validation: bool, count: int, seed: int
) -> Batch:
    """Sample about `count` sequences from the recorded `sources` and from generated clips.

    Every fifth subject of each source is held out for validation.
    """
    rng = np.random.default_rng([seed, is_validation])
    recorded = [
        [each for each in source if (each.subject % 5 == 3) == is_validation] for source in sources
    ]
    walks = [clip for _, _, clip in recorded[0] if (clip.labels == LABEL_INDICES["walking"]).all()]
    animator = Animator(walks, rng)
    generated = [
        Recording(0, "", animator.generate_clip())
        for _ in range(count // _SEQUENCES_PER_GENERATED_CLIP)
    ]
    sampler = SequenceSampler([*recorded, generated])
    batches = (sampler.sample_batch(_CHUNK_SIZE, rng) for _ in range(0, count, _CHUNK_SIZE))
    compact = [
        batch._replace(features=batch.features.astype("f2"), bones=batch.bones.astype("f2"))
        for batch in batches
    ]
    return Batch(*map(np.concatenate, zip(*compact, strict=True)))


class _AuxiliaryLoss(nn.Module):
    """Makes the encoder keep what tells a user's classes apart, independently of the camera:
    the 3D pose, and the description of the recording."""

    def __init__(self, motion_count: int) -> None:
        super().__init__()
        self.bones = nn.Linear(WIDTH, 3 * BONE_COUNT)
        self.motions = nn.Sequential(
            nn.Linear(WIDTH, _MOTION_WIDTH), nn.Linear(_MOTION_WIDTH, motion_count)
        )

    def forward(self, hidden: Tensor, bones: Tensor, motions: Tensor) -> Tensor:
        is_detected = hidden.any(-1)
        errors = (0.3 * self.bones(hidden) - bones.flatten(2)).square().mean(-1)
        bone_loss = (errors * is_detected).sum() / is_detected.sum().clamp_min(1)
        steps = slice(_MOTION_STEP_STRIDE // 2, None, _MOTION_STEP_STRIDE)
        motions = torch.where(is_detected[:, steps], motions[:, None], IGNORED)
        motion_loss = compute_cross_entropy(self.motions(hidden[:, steps]), motions)
        return _BONE_LOSS_WEIGHT * bone_loss + _MOTION_LOSS_WEIGHT * motion_loss


def pretrain_network(
    data: Batch, head: HeadName, step_count: int, seed: int, initial: ActivityModel | None = None
) -> ActivityNetwork:
    """Train a new network, or continue from `initial` at a lower learning rate."""
    rng = np.random.default_rng(seed)
    with torch.random.fork_rng(devices=()):
        torch.manual_seed(seed)
        network = ActivityNetwork(len(ACTIVITY_LABELS), head)
        auxiliary_loss = _AuxiliaryLoss(max(data.motions.max() + 1, 1))
    if initial:
        network.load_state_dict(
            {name: torch.tensor(array) for name, array in initial.weights.items()}
        )
    counts = np.bincount(data.labels[data.labels != IGNORED], minlength=len(ACTIVITY_LABELS))
    class_weights = torch.tensor((counts + 1.0) ** -0.25, dtype=torch.float32)

    def compute_loss() -> Tensor:
        rows = rng.integers(len(data.labels), size=_BATCH_SIZE)
        features, labels, bones, motions = (torch.from_numpy(part[rows]) for part in data)
        with torch.autocast("cpu"):
            hidden = network.encode_features(features.bfloat16())
            loss = auxiliary_loss(hidden, bones, motions)
        return loss + compute_cross_entropy(network.head(hidden.float()), labels, class_weights)

    learning_rate = _LEARNING_RATE / (3 if initial else 1)
    minimize_loss(nn.ModuleList([network, auxiliary_loss]), compute_loss, step_count, learning_rate)
    return network


def embed_background(network: ActivityNetwork, data: Batch) -> np.ndarray:
    """Return the embedding of a random detected step, for each of the first sequences of `data`."""
    features = data.features[:_BACKGROUND_COUNT]
    features = features[features[:, ::2].any((1, 2))]
    is_detected = features[:, ::2].any(-1)
    steps = (np.random.default_rng(0).random(is_detected.shape) * is_detected).argmax(1)
    embeddings = network.compute_embeddings(torch.from_numpy(features).float()).numpy()
    return embeddings[np.arange(len(steps)), steps].astype(np.float16)


@torch.no_grad()
def validate_network(network: ActivityNetwork, data: Batch) -> dict[str, float]:
    """Return the fraction of each label's steps that get that label, and the mean of those."""
    chunks = torch.from_numpy(data.features).split(64)
    predicted = torch.cat([network(chunk.float()).argmax(-1) for chunk in chunks]).numpy()
    recalls = {
        ACTIVITY_LABELS[index]: float((predicted[data.labels == index] == index).mean())
        for index in np.unique(data.labels[data.labels != IGNORED])
    }
    recalls["mean"] = float(np.mean([*recalls.values()]))
    return {label: round(value, 3) for label, value in recalls.items()}
