from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from capsight.errors import CapsightError
from capsight.predict.action.actor_head import ActorClassifier, ActorClip
from capsight.train.action_calibration.clips import select_samples
from capsight.train.action_calibration.examples import Example
from capsight.train.action_calibration.fit import fit_actor_head
from capsight.train.action_calibration.negatives import read_negatives
from capsight.weights.header import read_card


def create_examples(seed, count=90):
    """Two classes and negatives, in three clusters. The capsules give every actor class 0."""
    rng, times = np.random.default_rng(seed), np.linspace(0, 1, 4)
    boxes, examples = np.tile([0.2, 0.2, 0.6, 0.8], (4, 1)), []
    for index in range(count):
        is_possible = np.arange(3) == index % 3
        features = is_possible + rng.normal(0, 0.15, (4, 3))
        actor = ActorClip(times, boxes, np.full(4, 0.7), features, np.log([0.9, 0.1]))
        examples.append(Example(f"video {index}", actor, is_possible))
    return examples


def test_head_learns_the_classes_and_rejects_negatives():
    classifier = ActorClassifier(fit_actor_head(create_examples(0), create_examples(1)))
    actual = np.array([classifier(example.actor).argmax() for example in create_examples(2)])
    assert actual.reshape(-1, 3)[:, :2].tolist() == [[0, 1]] * 30
    assert (actual[2::3] == 2).mean() >= 0.85  # the threshold is near the validation maximum


def test_fit_needs_validation_negatives():
    positives = [example for example in create_examples(1) if not example.is_possible[-1]]
    with pytest.raises(CapsightError, match="validation examples need both"):
        fit_actor_head(create_examples(0), positives)


def test_samples_are_evenly_spaced_in_each_class():
    samples = [SimpleNamespace(label=label, index=index) for index, label in enumerate("aaaaaab")]
    assert [sample.index for sample in select_samples(samples, 2)] == [2, 5, 6]


def test_photo_becomes_a_clip_with_the_classes_of_its_directory(tmp_path):
    card = read_card("action")
    with pytest.raises(CapsightError, match="expected files in subdirectories"):
        list(read_negatives(tmp_path, card))
    (directory := tmp_path / "none+walk").mkdir()
    Image.linear_gradient("L").save(directory / "a.png")
    ((name, classes, frames),) = read_negatives(tmp_path, card)
    assert (name, classes, len(frames)) == ("a.png", ["none", "walk"], card.preprocessing.frames)
    directory.rename(tmp_path / "wlak")
    with pytest.raises(CapsightError, match="walk"):
        list(read_negatives(tmp_path, card))
