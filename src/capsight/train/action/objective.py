"""VideoCapsuleNet's loss."""

from torch import Tensor, nn

from capsight.convolution import Convolution
from capsight.models import VideoCapsuleNet
from capsight.runtime.device import to_network_input
from capsight.train import losses
from capsight.train.action import actor_losses
from capsight.train.action.sampler import NO_ACTION
from capsight.train.recipe import ActionRecipe

_CENTER_WEIGHT, _BOX_WEIGHT = 0.5, 3.0


class ActionObjective(nn.Module):
    """Spread loss with a rising margin, plus the mask loss of the ground-truth class.

    A network with a box head also learns each actor's center, box and class. The reconstruction
    head is only a regularizer, so it is not part of the network. The keys of the returned terms
    are columns of log.csv.
    """

    def __init__(self, recipe: ActionRecipe, network: VideoCapsuleNet) -> None:
        super().__init__()
        self.recipe, self.network = recipe, network
        if recipe.reconstruction_weight:
            self.to_clip = Convolution(network.decoded_channels, 3, (1, 3, 3), padding=(0, 1, 1))

    def forward(self, batch: dict[str, Tensor], progress: float) -> dict[str, Tensor]:
        recipe, network, labeled = self.recipe, self.network, batch["labelled"]
        clips = to_network_input(batch["pixels"], labeled.device)
        encoding = network.encode(clips)
        activations, has_action = encoding.classes.activation, batch["classes"] != NO_ACTION
        # Without an action the decoder gets the class that prediction would give it.
        classes = batch["classes"].where(has_action, activations.argmax(-1))
        (mask_logits, actors), features = network.decode_with_features(encoding, classes)

        margin = losses.compute_spread_margin(progress, *recipe.margin)
        spread = losses.spread_loss(activations, classes, margin, has_action)
        total = spread + recipe.softmax_weight * losses.softmax_loss(
            activations, classes, has_action
        )
        total = recipe.class_weight * total
        masks, terms = batch["masks"] / 255, {"spread": spread}
        if actors is None:
            terms["mask"] = losses.mask_loss(mask_logits, masks, labeled)
        else:
            terms["mask"] = actor_losses.partial_mask_loss(mask_logits, masks, labeled)
            centers, boxes = actor_losses.detection_losses(actors, batch["boxes"], labeled)
            activations = network.classify_actors(*encoding.secondary, batch["boxes"][:, 0])
            actor_loss = losses.softmax_loss(activations, classes, has_action)
            total = total + _CENTER_WEIGHT * centers + _BOX_WEIGHT * boxes
            total = total + recipe.class_weight * actor_loss
            terms |= {"centres": centers, "boxes": boxes, "actor": actor_loss}
        if recipe.reconstruction_weight:
            terms["reconstruction"] = losses.reconstruction_loss(self.to_clip(features), clips)
            total = total + recipe.reconstruction_weight * terms["reconstruction"]
        accuracy = losses.weighted_mean((activations.argmax(-1) == classes).float(), has_action)
        return {"loss": total + recipe.mask_weight * terms["mask"], **terms, "accuracy": accuracy}
