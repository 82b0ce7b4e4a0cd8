"""The routing layers of the networks, without encoders or decoders."""

from torch import nn

from capsight.capsules import ClassCapsules, ConvCapsules


def build_pose_layers() -> nn.Module:
    """As in the CapsulePose paper."""
    return nn.Sequential(
        ConvCapsules(8, 16, (3, 3), 2, routing="vb"),
        ConvCapsules(16, 16, (3, 3), routing="vb"),
        ClassCapsules(16, 17, routing="vb"),
    )


def build_small_pose_layers() -> nn.Module:
    """As in the preset `capsulepose-resnet18`."""
    return nn.Sequential(
        ConvCapsules(8, 16, (3, 3), routing="vb"), ClassCapsules(16, 17, routing="vb")
    )


def build_video_layers() -> nn.Module:
    """As in the VideoCapsuleNet paper."""
    return nn.Sequential(
        ConvCapsules(32, 32, (3, 5, 5), (1, 2, 2), pool=True), ClassCapsules(32, 24)
    )
