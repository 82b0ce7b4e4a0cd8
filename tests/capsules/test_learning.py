"""The settings that make a capsule classifier learn early."""

import pytest
import torch

from benchmarks.learning import count_onset_steps
from capsight.capsules import Capsules, ClassCapsules


def test_normalized_layers_leave_chance_within_twice_the_steps_of_convolutions():
    control, capsules = (count_onset_steps(name, 0, 1200) for name in ("Convolutions", "EM"))
    assert capsules <= 2 * control


def test_default_em_layer_has_the_parameters_of_the_paper():
    layer = ClassCapsules(2, 3)
    assert layer.routing.variance_floor == 0
    assert set(layer.state_dict()) == {"weight", "routing.beta_v", "routing.beta_a"}


@pytest.mark.parametrize(("initialization", "is_soft"), [("identity", True), ("paper", False)])
def test_identity_initialization_starts_with_soft_assignments(initialization, is_soft):
    layer = ClassCapsules(4, 5, initialization=initialization)
    children = Capsules(torch.randn(2, 9, 4, 4, 4), torch.rand(2, 9, 4))
    assert (layer.compute_coefficients(children).amax(-1).mean() < 0.5) == is_soft


def test_unknown_initialization_raises():
    with pytest.raises(ValueError, match="got 'zeros'"):
        ClassCapsules(2, 3, initialization="zeros")
