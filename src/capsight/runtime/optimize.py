"""Inference copies of networks for the CPU, with batch norm folded and weights prepacked."""

import copy
import functools
import itertools
from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from capsight.convolution.geometry import Geometry
from capsight.convolution.packed import has_onednn, make_packed_convolution
from capsight.models.backbones.resnet import ResNet
from capsight.models.backbones.vit import Vit
from capsight.models.capsulepose.heads import QueryHeads
from capsight.models.videocapsulenet.encoders import VitEncoder
from capsight.runtime.int8_vit import quantize_encoder
from capsight.weights.stored_array import StoredArray

# oneDNN chooses a weight layout for an output of about this size; other sizes also work.
_TYPICAL_OUTPUT_SIDE = 32
_TYPICAL_TOKEN_COUNT = 1024


@torch.no_grad()
def optimize_for_inference[Module: nn.Module](
    network: Module, bfloat16: bool, int8_ranges: Mapping[str, StoredArray] | None = None
) -> Module:
    """Return a copy whose backbone has batch norm folded, and its weights cast and packed.

    A network without a backbone, or on a device without oneDNN, is returned unchanged. With
    `int8_ranges`, the blocks of a transformer are quantized.
    """
    dtype = torch.bfloat16 if bfloat16 else torch.float32
    weight = next(network.parameters())
    has_backbone = any(isinstance(module, ResNet | Vit) for module in network.modules())
    if not (has_backbone and weight.dtype == torch.float32 and has_onednn(weight.device, dtype)):
        return network
    shared_parameters = {id(tensor): tensor for tensor in network.parameters()}
    network = copy.deepcopy(network, shared_parameters)
    for module in list(network.modules()):
        if isinstance(module, VitEncoder) and int8_ranges:
            quantize_encoder(module, int8_ranges, dtype)
        if isinstance(module, ResNet | Vit | QueryHeads):
            # The dense layers of the heads regress coordinates, and stay in float32.
            root = module.merges if isinstance(module, QueryHeads) else module
            for parent in list(root.modules()):
                _pack_children(parent, dtype)
    return network


def _pack_children(parent: nn.Module, dtype: torch.dtype) -> None:
    children = [*parent.named_children(), ("", nn.Identity())]
    for (name, layer), (next_name, next_layer) in itertools.pairwise(children):
        if isinstance(layer, nn.Conv2d) and layer.groups == 1:
            if isinstance(next_layer, nn.BatchNorm2d):
                layer = fuse_conv_bn_eval(layer, next_layer)
                setattr(parent, next_name, nn.Identity())
            padding = tuple(map(int, layer.padding))
            geometry = Geometry(layer.kernel_size, layer.stride, padding, False)
            setattr(parent, name, PackedLayer(layer.weight.to(dtype), layer.bias, geometry))
        elif isinstance(layer, nn.Linear):
            setattr(parent, name, PackedLayer(layer.weight.to(dtype), layer.bias))


class PackedLayer(nn.Module):
    """A frozen convolution, or a linear layer if `geometry` is None, in the dtype of `weight`.

    On AMD processors, oneDNN's matrix products are over twice as fast as PyTorch's default ones.
    """

    def __init__(
        self, weight: Tensor, bias: Tensor | None, geometry: Geometry | None = None
    ) -> None:
        super().__init__()
        self.dtype, self.bias = weight.dtype, None if bias is None else bias.detach().to(weight)
        weight = weight.detach()
        self.operator: Callable[[Tensor, Tensor | None], Tensor]
        if geometry and geometry == Geometry((1, 1), geometry.stride, (0, 0)):
            # For some input sizes, oneDNN's 1x1 convolution reorders the weight at every call,
            # which takes 50 times as long as the convolution. A matrix product avoids that.
            linear = PackedLayer(weight.flatten(1), None).operator
            stride_y, stride_x = geometry.stride
            self.operator = lambda features, bias: linear(
                features.movedim(1, -1)[:, ::stride_y, ::stride_x].contiguous(), bias
            ).movedim(-1, 1)
        elif geometry:
            shape = 1, weight.shape[1], *(_TYPICAL_OUTPUT_SIDE * step for step in geometry.stride)
            self.operator = make_packed_convolution(geometry, weight, shape)
        else:
            weight = torch.ops.mkldnn._reorder_linear_weight(weight, _TYPICAL_TOKEN_COUNT)
            packed_linear = functools.partial(
                torch.ops.mkldnn._linear_pointwise, attr="none", scalars=[], algorithm=""
            )
            self.operator = lambda tokens, bias: packed_linear(tokens, weight, bias)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.operator(inputs.to(self.dtype), self.bias)
