"""Calibration of a trained action model. Only its card changes."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from capsight.data.samples import ActionData, Split
from capsight.errors import CapsightError
from capsight.models.videocapsulenet.network import VideoCapsuleNet
from capsight.runtime.int8_vit import supports_int8_linear
from capsight.runtime.torch_backend import TorchBackend
from capsight.train.action_calibration.clips import select_samples
from capsight.train.action_calibration.examples import Example, collect_negatives, collect_positives
from capsight.train.action_calibration.fit import fit_actor_head
from capsight.train.action_calibration.int8 import calibrate_int8
from capsight.train.action_calibration.negatives import generate_pattern_negatives, read_negatives
from capsight.weights.card import ActionCard

_TEST_PATTERN_COUNT = 10


class PositiveSet(NamedTuple):
    data: ActionData  # with the same validation split as in the network's training
    videos_per_class: int  # the maximum, in each split


def calibrate_model(
    network: VideoCapsuleNet,
    card: ActionCard,
    positive_sets: Sequence[PositiveSet],
    negatives_directory: Path,
    interval: float | None = None,
) -> ActionCard:
    """Return `card` with a new `actor_head` and new `int8_ranges`.

    Args:
        network: On the CPU, in eval mode.
        card: The card of `network`.
        positive_sets: Videos of the model's classes. Their test splits are not read.
        negatives_directory: Contains `train` and `validation`, each as `read_negatives` expects.
        interval: Seconds between the frames of the examples; by default, the card's.
    """
    if card.config.boxes is None:
        raise CapsightError("an actor head requires a network with a box head")
    int8_ranges = calibrate_int8(network, card, [data for data, _ in positive_sets])
    card = card.model_copy(update={"int8_ranges": int8_ranges})
    backend = TorchBackend(network, card, "int8" if supports_int8_linear() else "auto")
    preprocessing = card.preprocessing.model_copy(update={"interval": interval} if interval else {})
    example_card = card.model_copy(update={"preprocessing": preprocessing})

    def collect_examples(split: Split) -> list[Example]:
        negatives = read_negatives(negatives_directory / split, example_card)
        examples = list(collect_negatives(backend, example_card, negatives))
        for data, count in positive_sets:
            samples = select_samples(data.splits[split], count)
            examples += collect_positives(backend, example_card, samples)
        return examples

    training = collect_examples("train")
    patterns = generate_pattern_negatives(_TEST_PATTERN_COUNT, example_card)
    training += collect_negatives(backend, example_card, patterns)
    head = fit_actor_head(training, collect_examples("validation"))
    return card.model_copy(update={"actor_head": head})
