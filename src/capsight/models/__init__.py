"""The networks, their configs and their presets.

Shape letters: B batch, F frames, C channels, H height, W width, K classes, J joints.
Exports are imported on first use, so that `capsight.models.configs` does not import PyTorch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from capsight.models.capsulepose.network import CapsulePose as CapsulePose
    from capsight.models.configs import CapsulePoseConfig as CapsulePoseConfig
    from capsight.models.configs import VideoCapsuleNetConfig as VideoCapsuleNetConfig
    from capsight.models.presets import PRESETS as PRESETS
    from capsight.models.presets import build as build
    from capsight.models.videocapsulenet.network import VideoCapsuleNet as VideoCapsuleNet

_MODULE_BY_EXPORT = {
    "PRESETS": "presets",
    "CapsulePose": "capsulepose.network",
    "CapsulePoseConfig": "configs",
    "VideoCapsuleNet": "videocapsulenet.network",
    "VideoCapsuleNetConfig": "configs",
    "build": "presets",
}
__all__ = list(_MODULE_BY_EXPORT)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_EXPORT:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_BY_EXPORT[name]}"), name)
