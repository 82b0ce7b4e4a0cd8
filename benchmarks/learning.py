"""How capsule classifiers learn, against a convolutional control with as many weights.

`python -m benchmarks.learning onset` counts the steps until each variant leaves chance,
`diagnose` prints statistics by layer during those steps, and `claims` tests generalization to
unseen viewpoints and from few samples. `recipe` counts the steps of the recipe `miniature-action`.
"""

import argparse
import itertools
import math
import statistics
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks.onset import count_recipe_onset_steps, find_onset
from benchmarks.polycubes import CLASS_COUNT, render_polycubes
from capsight.allocator import keep_freed_memory
from capsight.capsules import ClassCapsules, ConvCapsules, PrimaryCapsules, spread_loss
from capsight.models.configs import CapsuleLayer, RoutingConfig
from capsight.models.routed_layers import create_class_layer, create_convolutional_layer
from capsight.train.losses import compute_spread_margin

Samples = tuple[Tensor, Tensor]

# The options of both routing layers; None is the control.
VARIANTS: dict[str, dict[str, Any] | None] = {
    "Convolutions": None,
    "EM": {"normalise": True, "variance_floor": 0.1},
    "EM, paper": {},
    "EM, floor only": {"variance_floor": 0.1},
    "EM, normalization only": {"normalise": True},
    "EM, identity": {"initialization": "identity"},
    "VB": {"routing": "vb"},
}
_SEEN_AZIMUTHS, _UNSEEN_AZIMUTHS = (-60, 60), (60, 300)  # as in Hinton et al. (2018)
_TRAIN_COUNT, _FEW_COUNT, _TEST_COUNT = 4000, 100, 1000
_BATCH_SIZE, _LEARNING_RATE, _CLAIMS_LEARNING_RATE = 32, 0.003, 0.01
_ONSET_WINDOW, _MAX_ONSET_STEPS = 9, 80


def build_classifier(variant: str) -> nn.Sequential:
    layers = [nn.Conv2d(1, 32, 5, 2), nn.ReLU(), PrimaryCapsules(32, 4, (2, 2), 2, normalise=True)]
    if (options := VARIANTS[variant]) is None:
        config = RoutingConfig(routing="plain", coordinates=False)
        layers.append(create_convolutional_layer(config, 4, CapsuleLayer(types=8, kernel=(3, 3))))
        layers.append(create_class_layer(config, 8, CLASS_COUNT))
    else:
        layers += [ConvCapsules(4, 8, (3, 3), **options), ClassCapsules(8, CLASS_COUNT, **options)]
    return nn.Sequential(*layers)


def train_classifier(
    network: nn.Module, samples: Samples, step_count: int, learning_rate: float = _LEARNING_RATE
) -> Iterator[float]:
    """Yield each batch's accuracy, while its gradients are still in the parameters."""
    optimizer = torch.optim.Adam(network.parameters(), learning_rate, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, step_count)
    for step in range(step_count):
        indices = torch.randint(len(samples[0]), (_BATCH_SIZE,))
        activations, labels = network(samples[0][indices]).activation, samples[1][indices]
        optimizer.zero_grad()
        spread_loss(activations, labels, compute_spread_margin(step / step_count)).backward()
        yield (activations.argmax(-1) == labels).float().mean().item()
        optimizer.step()
        schedule.step()


def count_onset_steps(variant: str, seed: int, step_count: int) -> int | None:
    torch.manual_seed(seed)
    samples = render_polycubes(_TRAIN_COUNT, _SEEN_AZIMUTHS, seed)
    accuracies = train_classifier(build_classifier(variant), samples, step_count)
    return find_onset(itertools.islice(accuracies, _MAX_ONSET_STEPS), _ONSET_WINDOW)


def format_gradient_norm(layer: nn.Module) -> str:
    gradient = layer.get_parameter("weight").grad
    assert gradient is not None
    return f"{gradient.norm():.2g}"


@torch.no_grad()
def describe_layers(network: nn.Sequential, images: Tensor) -> Iterator[list[str]]:
    """One row for each routing layer, and for the first convolution its gradient norm."""
    yield ["convolution", "", "", "", format_gradient_norm(network[0])]
    children = network[:3](images)
    for layer in network[3:]:
        assert isinstance(layer, ConvCapsules | ClassCapsules)
        coefficients = nn.functional.normalize(layer.compute_coefficients(children), p=1, dim=-1)
        entropy = torch.special.entr(coefficients).sum(-1).mean() / math.log(layer.out_types)
        children = layer(children)
        spreads = children.activation.std(0).mean(), children.activation.mean(0).std(-1).mean()
        values = [f"{value:.3f}" for value in (*spreads, entropy)]
        yield [type(layer).__name__, *values, format_gradient_norm(layer)]


@torch.no_grad()
def compute_accuracy(network: nn.Module, samples: Samples) -> float:
    predictions = torch.cat([network(x).activation.argmax(-1) for x in samples[0].split(100)])
    return (predictions == samples[1]).float().mean().item()


def evaluate_claims(variant: str, seed: int, step_count: int) -> list[float]:
    """The accuracies on the training set, seen views and unseen views, for two training sizes."""
    test_sets = [render_polycubes(_TEST_COUNT, x, -1) for x in (_SEEN_AZIMUTHS, _UNSEEN_AZIMUTHS)]
    accuracies = []
    for count, steps in (_TRAIN_COUNT, step_count), (_FEW_COUNT, step_count // 4):
        torch.manual_seed(seed)
        network, samples = build_classifier(variant), render_polycubes(count, _SEEN_AZIMUTHS, seed)
        for _ in train_classifier(network, samples, steps, _CLAIMS_LEARNING_RATE):
            pass
        train_set = samples[0][:_TEST_COUNT], samples[1][:_TEST_COUNT]
        accuracies += [compute_accuracy(network.eval(), x) for x in (train_set, *test_sets)]
    return accuracies


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_onsets(variants: list[str], seed_count: int, step_count: int) -> None:
    print_row("Variant", *(f"Seed {seed}" for seed in range(seed_count)))
    for variant in variants:
        onsets = [count_onset_steps(variant, seed, step_count) for seed in range(seed_count)]
        print_row(variant, *(onset or f"over {_MAX_ONSET_STEPS}" for onset in onsets))


def print_diagnostics(variants: list[str], step_count: int) -> None:
    print_row("Variant", "Step", "Layer", "Across inputs", "Across parents", "Entropy", "Gradient")
    samples = render_polycubes(_TRAIN_COUNT, _SEEN_AZIMUTHS, 0)
    for variant in filter(lambda name: VARIANTS[name] is not None, variants):
        torch.manual_seed(0)
        network = build_classifier(variant)
        for step, _ in zip(range(51), train_classifier(network, samples, step_count), strict=False):
            if step % 50 == 0:
                for row in describe_layers(network, samples[0][:100]):
                    print_row(variant, step, *row)


def print_claims(variants: list[str], seed_count: int, step_count: int) -> None:
    splits = "training", "seen views", "unseen views"
    titles = [f"{count}: {split}" for count in (_TRAIN_COUNT, _FEW_COUNT) for split in splits]
    print_row("Variant", "Parameters", *titles)
    for variant in variants:
        runs = [evaluate_claims(variant, seed, step_count) for seed in range(seed_count)]
        cells = [
            f"{statistics.fmean(values):.3f}"
            + (f" ± {statistics.stdev(values):.3f}" if seed_count > 1 else "")
            for values in zip(*runs, strict=True)
        ]
        parameter_count = sum(x.numel() for x in build_classifier(variant).parameters())
        print_row(variant, f"{parameter_count:,}", *cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["onset", "diagnose", "claims", "recipe"])
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=[*VARIANTS])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=1200)
    options = parser.parse_args()
    keep_freed_memory()
    if options.table == "onset":
        print_onsets(options.variants, options.seeds, options.steps)
    elif options.table == "recipe":
        print_row("Seed", "Capsules", "Convolutions")
        for seed in range(options.seeds):
            print_row(seed, *count_recipe_onset_steps(seed))
    elif options.table == "diagnose":
        print_diagnostics(options.variants, options.steps)
    else:
        print_claims(options.variants, options.seeds, options.steps)


if __name__ == "__main__":
    main()
