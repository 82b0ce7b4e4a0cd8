"""The temporal convolution network in NumPy."""

from collections.abc import Mapping

import numpy as np

from capsight.activity.features import FEATURE_CONTEXT, FEATURE_COUNT, SAMPLE_RATE

STEP_RATE = SAMPLE_RATE / 2  # Hz, of the outputs
WIDTH, HEAD_WIDTH = 96, 45
# The steps that each convolution reads. Most look back, which keeps the delay short.
BLOCK_OFFSETS = ((-1, 0, 1), (-2, 0, 2), (-4, 0, 4), (-12, -5, 2))
HEAD_OFFSETS = (-2, 0, 1)
EMBEDDING_WIDTH = len(HEAD_OFFSETS) * WIDTH  # of the head's input
# The steps before and after an output that it depends on.
PAST_STEPS = FEATURE_CONTEXT[0] // 2 - sum(each[0] for each in (*BLOCK_OFFSETS, HEAD_OFFSETS))
FUTURE_STEPS = FEATURE_CONTEXT[1] // 2 + sum(each[-1] for each in (*BLOCK_OFFSETS, HEAD_OFFSETS))


def list_weight_shapes(class_count: int) -> dict[str, tuple[int, ...]]:
    """Return the shape of each tensor in a weights file."""
    layers = {
        "embed": (WIDTH, 2 * FEATURE_COUNT),
        "head.expand": (HEAD_WIDTH, EMBEDDING_WIDTH),
        "head.project": (class_count, HEAD_WIDTH),
    }
    for index, offsets in enumerate(BLOCK_OFFSETS):
        layers[f"blocks.{index}.expand"] = WIDTH, len(offsets) * WIDTH
        layers[f"blocks.{index}.project"] = WIDTH, WIDTH
    weights = {f"{name}.weight": shape for name, shape in layers.items()}
    return {**weights, **{f"{name}.bias": shape[:1] for name, shape in layers.items()}}


def compute_probabilities(weights: Mapping[str, np.ndarray], features: np.ndarray) -> np.ndarray:
    """Map `features` [T, FEATURE_COUNT] to class probabilities [T / 2, classes]."""

    def apply_linear(name: str, inputs: np.ndarray) -> np.ndarray:
        return inputs @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def apply_block(name: str, offsets: tuple[int, ...]) -> np.ndarray:
        centered = hidden - hidden.mean(1, keepdims=True)
        deviations = np.sqrt(np.vecdot(centered, centered) / hidden.shape[1] + 1e-5)
        padded = np.zeros((len(hidden) + offsets[-1] - offsets[0], hidden.shape[1]), np.float32)
        padded[-offsets[0] :][: len(hidden)] = centered * (mask / deviations)[:, None]
        windows = np.hstack([padded[offset - offsets[0] :][: len(hidden)] for offset in offsets])
        expanded = np.maximum(apply_linear(f"{name}.expand", windows), 0)
        return apply_linear(f"{name}.project", expanded)

    pairs = features.reshape(-1, 2 * FEATURE_COUNT)
    mask, hidden = pairs.any(1), apply_linear("embed", pairs)
    for index, offsets in enumerate(BLOCK_OFFSETS):
        hidden += apply_block(f"blocks.{index}", offsets)
    logits = apply_block("head", HEAD_OFFSETS)
    exponentials = np.exp(logits - logits.max(1, keepdims=True))
    return exponentials / exponentials.sum(1, keepdims=True)
