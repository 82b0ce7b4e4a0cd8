"""The lifter's training code, on generated motion."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from capsight.errors import CapsightError
from capsight.kinematics import features as layout
from capsight.kinematics.lifter import WEIGHTS_PATH, Lifter
from capsight.train.lifter import network
from capsight.train.lifter.__main__ import SHIPPED_ERRORS_PATH
from capsight.train.lifter.errors_2d import ErrorModel
from capsight.train.lifter.exercises import generate_exercise
from capsight.train.lifter.motions import VECTOR_COUNT, Clip, Motions, load_motions
from capsight.train.lifter.training import TrainingOptions, create_samplers, train_lifter


@pytest.fixture(scope="module")
def samplers():
    rng = np.random.default_rng(0)
    arms = Clip(rng.normal(0, 0.6, (9, VECTOR_COUNT, 3)), np.zeros((9, 3)), np.zeros((9, 2), bool))
    clips = {f"{subject}_1": generate_exercise(arms, rng) for subject in (1, 2, 3, 13)}
    error_model = ErrorModel.model_validate_json(SHIPPED_ERRORS_PATH.read_bytes())
    return create_samplers(Motions.from_clips(clips), error_model, exercise_count=1)


def test_subjects_are_split(samplers):
    training, validation = (sampler.motions.names.tolist() for sampler in samplers)
    assert (training, validation) == (["1_1", "2_1", "0_0"], ["3_1", "13_1"])


def test_numpy_network_equals_pytorch_on_the_shipped_weights(samplers):
    assert WEIGHTS_PATH.stat().st_size < 3_000_000
    features = samplers[0].sample_batch(3, np.random.default_rng(0)).features
    reference = network.Lifter(TrainingOptions.width, TrainingOptions.depth)
    reference.load_state_dict(load_file(WEIGHTS_PATH))
    expected = reference(torch.from_numpy(features)).detach().numpy()
    np.testing.assert_allclose(Lifter(WEIGHTS_PATH).run_network(features), expected, atol=1e-4)


def test_targets_project_onto_the_features(samplers):
    batch = samplers[0].sample_batch(64, np.random.default_rng(0))
    features, targets = batch.features[batch.is_valid], batch.targets[batch.is_valid]
    joints = targets[:, layout.JOINT_CHANNELS].reshape(-1, 17, 3)[:, layout.INPUT_JOINTS]
    root = targets[:, None, layout.ROOT_CHANNELS]
    projected = joints[..., :2] / np.exp(root[..., 2:]) + root[..., :2]
    points = features[:, : projected[0].size].reshape(projected.shape)
    assert np.median(np.linalg.norm(projected - points, axis=-1)) < 0.15


def test_error_model_recovers_the_deviation_at_each_score():
    rng = np.random.default_rng(0)
    scores = rng.choice((0.4, 0.95), (2000, len(layout.INPUT_JOINTS)))
    distances = rng.rayleigh(np.where(scores < 0.5, 0.08, 0.02))
    distances[:, 6] = np.nan
    model = ErrorModel.from_measurements(distances, scores)
    assert model.scores == [0.4, 0.95]
    assert model.errors == pytest.approx([0.08, 0.02], rel=0.03)
    assert model.joint_factors[5:7] == pytest.approx([1, 1.5], abs=0.06)


def test_interrupted_training_resumes_to_the_same_weights(samplers, tmp_path, monkeypatch):
    options = TrainingOptions(steps=4, batch_size=2, width=32, depth=1)
    monkeypatch.setattr("capsight.train.lifter.training._CHECKPOINT_INTERVAL", 2)
    monkeypatch.setattr("capsight.train.lifter.training._VALIDATION_WINDOW_COUNT", 2)
    train_lifter(samplers, tmp_path / "whole", options)

    def interrupt_training(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("capsight.train.lifter.training.compute_mpjpe", interrupt_training)
        with pytest.raises(KeyboardInterrupt):
            train_lifter(samplers, tmp_path / "resumed", options)
    train_lifter(samplers, tmp_path / "resumed", options)
    whole, resumed = (
        load_file(tmp_path / name / "lifter.safetensors") for name in ("whole", "resumed")
    )
    assert whole["head.weight"].any()
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)


def test_directory_without_clips_raises_capsight_error(tmp_path):
    with pytest.raises(CapsightError, match="found no BVH file"):
        load_motions(tmp_path, tmp_path / "motions.npz")
