"""Matrix-capsule layers with EM and variational-Bayes routing, on any number of space axes.

Shape letters used throughout this package:

    B  batch                       N  routing problems: batch times output positions
    T  input capsule types         I  children in one routing problem
    J  parents (output types)      P  positions that share a weight
"""

from capsight.capsules.layers import (
    Capsules,
    ClassCapsules,
    ConvCapsules,
    PrimaryCapsules,
    compile_routing,
    set_routing_backend,
)
from capsight.capsules.losses import spread_loss
from capsight.capsules.routing import EMRouting, Routed, VBRouting

__all__ = [
    "Capsules",
    "ClassCapsules",
    "ConvCapsules",
    "EMRouting",
    "PrimaryCapsules",
    "Routed",
    "VBRouting",
    "compile_routing",
    "set_routing_backend",
    "spread_loss",
]
