"""VideoCapsuleNet (Duarte, Rawat and Shah 2018): an action class and its pixel mask."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from capsight.capsules import Capsules, PrimaryCapsules
from capsight.convolution import Convolution
from capsight.models.configs import DecoderStage, VideoCapsuleNetConfig
from capsight.models.resizing import resize_features
from capsight.models.routed_layers import create_class_layer, create_convolutional_layer
from capsight.models.videocapsulenet.actor_boxes import ActorMaps, BoxHead, compute_box_weights
from capsight.models.videocapsulenet.encoders import create_video_encoder

_MAX_CHUNK_PIXELS = 160_000


class Encoding(NamedTuple):
    """The mask decoder's inputs for a batch of clips."""

    classes: Capsules  # [B, K]
    secondary: Capsules  # [B, f, h, w, T], the inputs of the class capsules
    skips: dict[str | int, Tensor]  # each [B, C, F, H, W]
    volume: tuple[int, ...]  # the clips' F, H, W
    features: Tensor  # [B, C, F', H', W'], the encoder's last level


class Decoding(NamedTuple):
    mask_logits: Tensor  # [B, F, H, W]
    actors: ActorMaps | None  # from a network that has a box head


class ActionOutput(NamedTuple):
    activations: Tensor  # [B, K]; the largest is the predicted class
    poses: Tensor  # [B, K, 4, 4]
    mask_logits: Tensor  # [B, F, H, W]


class ClipPrediction(NamedTuple):
    """The outputs that prediction uses. The last five are None without a box head."""

    activations: Tensor  # [B, K]
    poses: Tensor  # [B, K, 4, 4]
    mask_logits: Tensor  # [B, F, H, W]
    centers: Tensor | None = None  # [B, F, h, w], the probability of an actor's center
    boxes: Tensor | None = None  # [B, F, h, w, 4], that actor's box, normalized to the frame
    child_poses: Tensor | None = None  # the secondary capsules, for `classify_actors`
    child_activations: Tensor | None = None
    features: Tensor | None = None  # [B, F', H', W', C], the encoder's last level


class VideoCapsuleNet(nn.Module):
    def __init__(self, config: VideoCapsuleNetConfig) -> None:
        super().__init__()
        self.config = config
        primary, secondary = config.primary, config.secondary
        self.encoder = create_video_encoder(config.encoder)
        self.dropout = nn.Dropout3d(config.dropout)
        self.primary = PrimaryCapsules(
            self.encoder.channels[-1],
            **primary.model_dump(),
            normalise=config.primary_norm,
            relu=config.primary_relu,
        )
        self.secondary = create_convolutional_layer(config, primary.types, secondary, config.pool)
        self.class_capsules = create_class_layer(config, secondary.types, config.classes)
        self.readout = nn.Parameter(torch.zeros(config.classes, 4, 4)) if config.readout else None

        widths: dict[str | int, int] = dict(enumerate(self.encoder.channels))
        widths |= {"primary": 16 * primary.types, "secondary": 16 * secondary.types}
        self.rough = nn.Linear(16 * config.classes, math.prod(config.coarse_grid))
        nn.init.xavier_uniform_(self.rough.weight)
        nn.init.zeros_(self.rough.bias)
        self.decoder = nn.ModuleList()
        channels = 1
        for index, stage in enumerate(config.get_decoder_stages()):
            skip_channels = 0 if stage.skip is None else widths[stage.skip]
            self.decoder.append(_DecoderBlock(channels, skip_channels, stage))
            channels = stage.channels * (2 if skip_channels else 1)
            if index == config.boxes:
                self.to_boxes = BoxHead(channels)
        self.to_mask = Convolution(channels, 1, (1, 3, 3), padding=(0, 1, 1))
        self.decoded_channels = channels

    def forward(self, clips: Tensor, classes: Tensor | int | None = None) -> ActionOutput:
        """Classify and mask clips [B, 3, F, H, W] with values from 0 to 1.

        Only one class's capsule reaches the mask decoder: that of `classes` ([B], or one for
        all), which in training are the ground truth, or else that of the predicted class.
        """
        if clips.is_cpu and not (self.training or torch.compiler.is_compiling()):
            # Batching gives no speedup on a CPU, and each of the paper's clips takes 0.2 GB.
            chunk_size = max(1, _MAX_CHUNK_PIXELS // clips[:1, 0].numel())
            if chunk_size < len(clips):
                return self._forward_in_chunks(clips, classes, chunk_size)
        encoding = self.encode(clips)
        poses, activations = encoding.classes
        if classes is None:
            classes = activations.argmax(-1)
        return ActionOutput(activations, poses, self.decode(encoding, classes).mask_logits)

    def _forward_in_chunks(
        self, clips: Tensor, classes: Tensor | int | None, chunk_size: int
    ) -> ActionOutput:
        chunks = [clips.split(chunk_size)]
        if classes is not None:
            chunks.append(torch.as_tensor(classes).expand(len(clips)).split(chunk_size))
        outputs = [self.forward(*arguments) for arguments in zip(*chunks, strict=True)]
        return ActionOutput(*map(torch.cat, zip(*outputs, strict=True)))

    def encode(self, clips: Tensor) -> Encoding:
        """Encode clips [B, 3, F, H, W] to class capsules and skip connections."""
        features = self.encoder(clips)
        primary = self.primary(self.dropout(features[-1]))
        secondary = self.secondary(primary)
        maps: dict[str | int, Tensor] = dict(enumerate(features))
        maps["primary"] = primary.pose.flatten(-3).movedim(-1, 1)
        maps["secondary"] = secondary.pose.flatten(-3).movedim(-1, 1)
        skips: dict[str | int, Tensor] = {
            stage.skip: maps[stage.skip]
            for stage in self.config.get_decoder_stages()
            if stage.skip in maps
        }
        classes = self._route_to_classes(secondary)
        return Encoding(classes, secondary, skips, clips.shape[2:], features[-1])

    def predict_clips(self, clips: Tensor, allowed: Tensor) -> ClipPrediction:
        """Run clips [B, 3, F, H, W], decoding the most active of the `allowed` [K] classes."""
        encoding = self.encode(clips)
        poses, activations = encoding.classes
        masks, actors = self.decode(encoding, activations.where(allowed, -1).argmax(-1))
        if actors is None:
            return ClipPrediction(activations, poses, masks)
        actor_outputs = actors.centers.sigmoid(), actors.boxes, *encoding.secondary
        features = encoding.features.movedim(1, -1)
        return ClipPrediction(activations, poses, masks, *actor_outputs, features)

    def classify_actors(
        self, child_poses: Tensor, child_activations: Tensor, boxes: Tensor
    ) -> Tensor:
        """Class activations [A, K] of actors, routed from the capsules in their boxes [A, F, 4].

        Boxes are normalized to the frame, or NaN. The secondary capsules are those of one clip, or
        of one clip per actor.
        """
        weights = compute_box_weights(boxes, child_activations.shape[1:4])
        weighted = child_activations * weights.unsqueeze(-1)
        return self._route_to_classes(
            Capsules(child_poses.expand(*weighted.shape, 4, 4), weighted)
        ).activation

    def _route_to_classes(self, secondary: Capsules) -> Capsules:
        pose, activation = self.class_capsules(secondary)
        if self.readout is not None:
            activation = (activation.logit(1e-6) + (pose * self.readout).sum((2, 3))).sigmoid()
        return Capsules(pose, activation)

    def decode(self, encoding: Encoding, classes: Tensor | int) -> Decoding:
        """Decode masks and actor maps from the capsules of `classes` ([B], or one for all)."""
        return self.decode_with_features(encoding, classes)[0]

    def decode_with_features(
        self, encoding: Encoding, classes: Tensor | int
    ) -> tuple[Decoding, Tensor]:
        """Like `decode`, but also return the last features [B, C, F', H', W']."""
        poses = encoding.classes.pose
        class_indices = torch.as_tensor(classes, device=poses.device)
        masked_poses = (
            poses * functional.one_hot(class_indices, self.config.classes)[..., None, None]
        )
        features = self.rough(masked_poses.flatten(1)).relu().view(-1, 1, *self.config.coarse_grid)
        actors, stages = None, self.config.get_decoder_stages()
        for index, (stage, layer) in enumerate(zip(stages, self.decoder, strict=True)):
            features = layer(features, None if stage.skip is None else encoding.skips[stage.skip])
            if index == self.config.boxes:
                actors = self.to_boxes(features)
        return Decoding(
            resize_features(self.to_mask(features), encoding.volume)[:, 0], actors
        ), features


def class_logits(activations: Tensor) -> Tensor:
    """Convert activations [..., K] to the logits of a softmax over the classes."""
    return 2 * activations.logit(1e-6)


class _DecoderBlock(nn.Module):
    def __init__(self, channels: int, skip_channels: int, stage: DecoderStage) -> None:
        super().__init__()
        self.stage = stage
        # What SAME trims from the start of each axis; an odd remainder is trimmed from the end.
        trimmed = [
            (size - step) // 2 for size, step in zip(stage.kernel, stage.stride, strict=True)
        ]
        shape = stage.kernel, stage.stride, trimmed if stage.padded else 0
        self.up = Convolution(channels, stage.channels, *shape, bias=False, transposed=True)
        if skip_channels:
            same_padding = [size // 2 for size in stage.skip_kernel]
            self.skip = Convolution(
                skip_channels, stage.channels, stage.skip_kernel, 1, same_padding, bias=False
            )

    def forward(self, features: Tensor, skip: Tensor | None) -> Tensor:
        upsampled = self.up(features)
        if self.stage.padded:
            frames, height, width = map(
                math.prod, zip(features.shape[2:], self.stage.stride, strict=True)
            )
            upsampled = upsampled[:, :, :frames, :height, :width]
        if skip is None:
            return upsampled.relu()
        skip = self.skip(skip)
        # At the paper's input size the shapes already match. Concatenate in channels-last format,
        # which the next convolution uses.
        parts = resize_features(upsampled.relu(), skip.shape[2:]).to(skip.dtype), skip.relu()
        return torch.cat([part.movedim(1, -1) for part in parts], -1).movedim(-1, 1)
