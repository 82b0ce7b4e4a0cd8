"""Train an action model's actor head and calibrate it for int8. The tensors are unchanged."""

from pathlib import Path

import cyclopts
import safetensors.numpy

from capsight.data.recognise import open_data
from capsight.data.samples import ActionData
from capsight.files.atomic import write_file
from capsight.models.videocapsulenet.network import VideoCapsuleNet
from capsight.train.action_calibration.run import PositiveSet, calibrate_model
from capsight.weights.card import CARD_KEY, ActionCard
from capsight.weights.file import load_weights
from capsight.weights.header import CARD_CHECKSUM_KEY, compute_card_checksum


def main(
    weights: Path,
    *,
    out: Path,
    data: list[tuple[Path, int]],
    negatives: Path,
    interval: float | None = None,
    credit: tuple[str, ...] = (),
) -> None:
    """Write a copy of `weights` with a calibrated card.

    Args:
        weights: An action model with a box head.
        out: The weights file to write.
        data: A data set that the model was trained on, and the number of videos for each class.
        negatives: Has the subdirectories `train/CLASSES` and `validation/CLASSES`.
        interval: Seconds between the frames of the examples; by default, the model's.
        credit: A line to add to the card's `training_data`.
    """
    network, card = load_weights(weights)
    if not isinstance(card, ActionCard) or not isinstance(network, VideoCapsuleNet):
        raise SystemExit(f"{weights}: expected an action model")
    positive_sets = []
    for path, count in data:
        # The recipe's split, so that the network was not trained on any validation video.
        dataset = open_data(path, card.recipe["validation"], card.recipe["fold"])
        if not isinstance(dataset, ActionData):
            raise SystemExit(f"{path}: expected an action data set")
        positive_sets.append(PositiveSet(dataset, count))
    card = calibrate_model(network, card, positive_sets, negatives, interval)
    # The metrics were measured without this head.
    update = {"training_data": tuple(dict.fromkeys([*card.training_data, *credit])), "metrics": {}}
    card_json = card.model_copy(update=update).model_dump_json()
    with safetensors.safe_open(weights, "np") as file:
        metadata = file.metadata()
    metadata |= {CARD_KEY: card_json, CARD_CHECKSUM_KEY: compute_card_checksum(card_json)}
    write_file(out, safetensors.numpy.save(safetensors.numpy.load_file(weights), metadata))


if __name__ == "__main__":
    cyclopts.run(main)
