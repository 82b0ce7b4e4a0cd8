"""`python -m capsight.train.activity` reproduces the shipped classifier, or the comparison."""

from pathlib import Path

import cyclopts

from capsight.activity.model import ActivityCard, ActivityModel, load_activity_model
from capsight.files.atomic import write_file
from capsight.structures.segments import ACTIVITY_LABELS
from capsight.train.activity import pretraining, recordings


def train_classifier(
    *,
    cmu: Path,
    utd_mhad: Path,
    utkinect: Path,
    out: Path,
    sequences: int = 64_000,
    steps: int = 7000,
    initial: Path | None = None,
    compare: bool = False,
) -> None:
    """Train the activity classifier into OUT/activity.safetensors.

    Args:
        cmu: CMU's BVH files and cmu-mocap-index-text.txt.
        utd_mhad: UTD-MHAD's skeleton files.
        utkinect: UT-Kinect's joint files and actionLabel.txt.
        out: The output directory, which also caches the converted BVH files.
        sequences: The number of training sequences; each takes 16 kB of memory.
        steps: The number of optimizer steps.
        initial: Weights to continue from, on other sequences.
        compare: Only print the validation recalls of both heads for three seeds.
    """
    out.mkdir(parents=True, exist_ok=True)
    sources = [
        list(recordings.read_cmu(cmu, out / "motions.npz")),
        list(recordings.read_utd_mhad(utd_mhad)),
        list(recordings.read_utkinect(utkinect)),
    ]
    data = pretraining.sample_sequences(sources, False, sequences, seed=1 if initial else 0)
    validation = pretraining.sample_sequences(sources, True, 2048, seed=0)
    if compare:
        for seed in range(3):
            for head in "capsule", "convolution":
                network = pretraining.pretrain_network(data, head, steps, seed)
                print(head, seed, pretraining.validate_network(network, validation), flush=True)
        return
    base = load_activity_model(initial) if initial else None
    network = pretraining.pretrain_network(data, "convolution", steps, 0, base)
    card = ActivityCard(
        classes=ACTIVITY_LABELS,
        min_probability=0.6,  # real video is harder than the training data
        credits=pretraining.CREDITS,
        training={
            "labels": "rule-labeled or generated",
            "sequences": sequences,
            "steps": steps,
            "initial": base.card.training if base else None,
        },
        metrics={"validation_recall": {**pretraining.validate_network(network, validation)}},
    )
    model = ActivityModel(
        card, network.export_weights(), pretraining.embed_background(network, data)
    )
    write_file(out / "activity.safetensors", model.encode_file())


if __name__ == "__main__":
    cyclopts.run(train_classifier)
