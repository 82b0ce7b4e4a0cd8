"""Fitting and calibration of the actor head, on examples from the frozen network."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import scipy

from capsight.errors import CapsightError
from capsight.predict.action.actor_head import compute_descriptor
from capsight.train.action_calibration.examples import Example
from capsight.weights.card import ActorHead
from capsight.weights.stored_array import StoredArray

_PART_NORMS = 1.3, 0.7, 0.7, 0.5  # to which each part of the descriptor is scaled
_WEIGHT_DECAY = 3e-4
_BIAS_INPUT = 3.0  # a larger constant input lowers the weight decay of the bias
_MAX_ITERATIONS = 100
_SCALE_BOUNDS = 0.05, 4.0
# Of validation negatives, and of validation actions for which only one wrong class is allowed.
_FALSE_POSITIVE_RATE = 0.01
_SAFETY_MARGIN = 0.7  # in logits, since the validation negatives cover few scenes


def fit_actor_head(training: Sequence[Example], validation: Sequence[Example]) -> ActorHead:
    """Fit a multinomial logistic regression on `training`, and calibrate it on `validation`.

    The network has memorized its training videos, so its class capsules are only used with
    `validation`, which must consist of videos that it was not trained on.
    """
    for name, examples in ("training", training), ("validation", validation):
        if len({bool(example.is_possible[-1]) for example in examples}) < 2:
            raise CapsightError(f"the {name} examples need both actions and negatives")
    weight, bias = _fit_classifier(training)
    head_logits = _stack_descriptors(validation) @ weight.T + bias
    capsule_logits = np.array([np.append(item.actor.log_probabilities, 0) for item in validation])
    is_possible = np.array([example.is_possible for example in validation])
    is_negative = is_possible[:, -1]

    def combine_logits(scales: np.ndarray) -> np.ndarray:
        return scales[0] * head_logits + scales[1] * capsule_logits

    def compute_class_loss(scales: np.ndarray) -> float:
        log_probabilities = scipy.special.log_softmax(combine_logits(scales)[:, :-1], 1)
        return -log_probabilities[is_possible[:, :-1] & ~is_negative[:, None]].mean()

    scales = scipy.optimize.minimize(compute_class_loss, [1, 0.5], bounds=[_SCALE_BOUNDS] * 2).x
    logits, bias = combine_logits(scales), scales[0] * bias
    # Shift no action until it outscores the wrong labels of nearly all negatives.
    margins = logits[:, :-1] - logits[:, -1:]
    is_wrong = ~is_possible[np.arange(len(margins)), margins.argmax(1)]
    if not (is_wrong & is_negative).any():
        raise CapsightError("no validation negative gets a wrong label, so none sets a threshold")
    offset = np.quantile(margins.max(1)[is_wrong & is_negative], 1 - _FALSE_POSITIVE_RATE)
    offset += _SAFETY_MARGIN
    logits[:, -1] += offset
    bias[-1] += offset
    wrong_probabilities = scipy.special.softmax(logits, 1)[:, :-1][
        ~is_possible[:, :-1] & ~is_negative[:, None]
    ]
    return ActorHead(
        weight=StoredArray.encode_array(scales[0] * weight),
        bias=tuple(bias.round(4).tolist()),
        capsule_weight=round(scales[1], 4),
        min_probability=round(np.quantile(wrong_probabilities, 1 - _FALSE_POSITIVE_RATE), 4),
    )


def _fit_classifier(examples: Sequence[Example]) -> tuple[np.ndarray, np.ndarray]:
    """Maximize the total probability of each example's possible classes.

    Returns:
        The weight [K + 1, D] and bias [K + 1], for descriptors that are not standardized.
    """
    descriptors = _stack_descriptors(examples)
    part_sizes = [len(part) for part in compute_descriptor(examples[0].actor)]
    gains = np.repeat(_PART_NORMS / np.sqrt(part_sizes), part_sizes) / (descriptors.std(0) + 1e-3)
    mean = descriptors.mean(0)
    inputs = np.column_stack([(descriptors - mean) * gains, np.full(len(examples), _BIAS_INPUT)])
    is_possible = np.array([example.is_possible for example in examples])
    example_weights = _compute_example_weights(examples)
    shape = is_possible.shape[1], inputs.shape[1]

    def compute_loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        probabilities = scipy.special.softmax(inputs @ parameters.reshape(shape).T, 1)
        likelihoods = (probabilities * is_possible).sum(1, keepdims=True)
        errors = probabilities * (1 - is_possible / likelihoods) * example_weights[:, None]
        penalty = _WEIGHT_DECAY / 2 * parameters @ parameters
        loss = penalty - example_weights @ np.log(likelihoods[:, 0])
        return loss, (errors.T @ inputs).ravel() + _WEIGHT_DECAY * parameters

    parameters = scipy.optimize.minimize(
        compute_loss_and_gradient,
        np.zeros(shape).ravel(),
        jac=True,
        method="L-BFGS-B",
        options={"maxiter": _MAX_ITERATIONS},
    ).x.reshape(shape)
    weight = parameters[:, :-1] * gains
    return weight, _BIAS_INPUT * parameters[:, -1] - weight @ mean


def _compute_example_weights(examples: Sequence[Example]) -> np.ndarray:
    """Down-weight videos with many examples, and give every action class the same total weight."""
    source_counts = Counter(example.source for example in examples)
    weights = np.array([source_counts[example.source] ** -0.5 for example in examples])
    is_action = np.array([not example.is_possible[-1] for example in examples])
    classes = np.array([example.is_possible.argmax() for example in examples])[is_action]
    class_totals = np.bincount(classes, weights[is_action])
    weights[is_action] *= class_totals.max() / class_totals[classes]
    return weights / weights.sum()


def _stack_descriptors(examples: Sequence[Example]) -> np.ndarray:
    return np.array([np.concatenate(compute_descriptor(example.actor)) for example in examples])
