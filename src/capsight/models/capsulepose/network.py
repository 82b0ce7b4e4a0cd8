"""CapsulePose: 2D joints, 3D joints and heatmaps from one image. Each joint is a capsule."""

from typing import NamedTuple

from torch import Tensor, nn

from capsight.capsules import Capsules, PrimaryCapsules
from capsight.models.capsulepose.encoders import create_image_encoder
from capsight.models.capsulepose.heads import DenseHeads, HeadOutput, QueryHeads
from capsight.models.configs import CapsulePoseConfig, DenseHeadsConfig
from capsight.models.routed_layers import create_class_layer, create_convolutional_layer


class PoseOutput(NamedTuple):
    joints_2d: Tensor  # [B, J, 2], x and y normalized to the image size
    joints_3d: Tensor  # [B, J, 3], from -1 to 1
    # [B, J, H', W']: log probabilities, from the query heads. A depth head gives [B, 1, H', W'].
    heatmaps: Tensor | None
    joint_scores: Tensor | None  # [B, J], from 0 to 1; None if `heatmaps` is None
    visibility: Tensor | None  # [B, J], logits; from query heads that read local features
    capsules: Capsules  # [B, J]


class CapsulePose(nn.Module):
    def __init__(self, config: CapsulePoseConfig) -> None:
        super().__init__()
        self.config = config
        self.encoder = create_image_encoder(config.encoder)
        channels, types = self.encoder.channels, config.primary.types
        self.primary = PrimaryCapsules(channels[-1], **config.primary.model_dump(), normalise=True)
        self.convolutional = nn.Sequential()
        for layer in config.convolutional:
            self.convolutional.append(create_convolutional_layer(config, types, layer))
            types = layer.types
        self.class_capsules = create_class_layer(config, types, config.joints)
        self.heads = (
            DenseHeads(config.joints, config.heads)
            if isinstance(config.heads, DenseHeadsConfig)
            else QueryHeads(config.joints, channels, config.heads)
        )

    def forward(self, images: Tensor, heatmaps: bool = False) -> PoseOutput:
        """Estimate the joints in images [B, 3, H, W] of one person each, with values from 0 to 1.

        In eval mode, heatmaps and joint scores are None unless `heatmaps` is true.
        """
        features = self.encoder(images)
        capsules = self.class_capsules(self.convolutional(self.primary(features[-1])))
        head_output: HeadOutput = self.heads(
            capsules.pose.flatten(2), features, heatmaps or self.training
        )
        return PoseOutput(*head_output, capsules)
