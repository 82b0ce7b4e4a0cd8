"""A vision transformer's linear layers in int8, with oneDNN on the CPU.

A few of DINOv2's channels have ten times the range of the others, and are not centered on 0. Each
input channel therefore has its own offset and step, which are folded into the weights and the bias
(SmoothQuant, Xiao et al. 2023). Attention and the residual stream stay in floating point.
"""

import contextlib
import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from capsight.convolution.packed import has_onednn
from capsight.cpu.transformer import exponentiate_rows, quantize_heads, quantize_layer_norm
from capsight.models.backbones.vit import HEAD_WIDTH
from capsight.models.videocapsulenet.encoders import ADAPTER_EPSILON, ADAPTER_GAIN, VitEncoder
from capsight.runtime.backend import is_x86_64
from capsight.weights.stored_array import StoredArray

_MAX_UINT8, _MAX_INT8 = 255, 127
_MIGRATION_STRENGTH = 0.7  # SmoothQuant's alpha
_RANGE_QUANTILE = 0.9  # over the calibration inputs, of a channel's extreme value
_MIN_RANGE = 1e-4
_TYPICAL_TOKEN_COUNT = 1024


@functools.cache
def supports_int8_linear() -> bool:
    """Whether this is an x86-64 CPU on which sums of 8-bit products do not saturate (VNNI)."""
    if not (is_x86_64() and has_onednn(torch.device("cpu"), torch.float32)):
        return False
    width = 64
    layer = _Int8Linear(torch.ones(width, width), torch.zeros(width), torch.ones(1), torch.zeros(1))
    actual = layer.apply_to(torch.full((width, width), _MAX_UINT8, dtype=torch.uint8))
    return torch.allclose(actual, torch.tensor(float(_MAX_UINT8 * width)), rtol=0.01)


@torch.no_grad()
def measure_int8_ranges(encoder: VitEncoder, clips: Iterable[Tensor]) -> dict[str, StoredArray]:
    """Run `encoder` on each of `clips`, and return the card's `int8_ranges`."""
    layers = {
        name: [block.get_submodule(name) for block in encoder.vit.blocks]
        for name in ("qkv", "mix", "widen", "narrow")
    }
    if encoder.adapters:
        layers["adapter"] = [adapter.get_submodule("narrow") for adapter in encoder.adapters]
    extrema = defaultdict[nn.Module, list[np.ndarray]](list)

    def record_extrema(layer: nn.Module, arguments: tuple[Tensor]) -> None:
        extrema[layer].append(torch.stack(arguments[0].flatten(0, 1).aminmax(dim=0)).numpy())

    with contextlib.ExitStack() as hooks:
        for layer in itertools.chain(*layers.values()):
            hooks.enter_context(layer.register_forward_pre_hook(record_extrema))
        for clip in clips:
            encoder(clip)
    ranges = {}
    for name, group in layers.items():
        low, high = np.moveaxis(np.array([extrema[layer] for layer in group]), 2, 0)
        if name == "narrow":  # oneDNN quantizes the output of the GELU with a single step
            low, high = low.min(-1, keepdims=True), high.max(-1, keepdims=True)
        bounds = np.quantile(low, 1 - _RANGE_QUANTILE, 1), np.quantile(high, _RANGE_QUANTILE, 1)
        ranges[name] = StoredArray.encode_array(np.stack(bounds, 1))
    return ranges


def quantize_encoder(
    encoder: VitEncoder, ranges: Mapping[str, StoredArray], dtype: torch.dtype
) -> None:
    """Replace the blocks and adapters of `encoder`, for inference. Attention runs in `dtype`."""
    tensors = {name: torch.as_tensor(array.decode_array()) for name, array in ranges.items()}
    for index, block in enumerate(encoder.vit.blocks):
        block_ranges = {name: tensor[index] for name, tensor in tensors.items()}
        encoder.vit.blocks[index] = _Int8Block(block, block_ranges, dtype)
    for index, adapter in enumerate(encoder.adapters):
        encoder.adapters[index] = _Int8Adapter(adapter, tensors["adapter"][index])


class _Int8Linear:
    """`gain * (weight @ x + bias)`, for uint8 inputs `x / step + offset`."""

    def __init__(
        self, weight: Tensor, bias: Tensor, step: Tensor, offset: Tensor, gain: Tensor | float = 1.0
    ) -> None:
        scaled = weight * step
        row_scales = scaled.abs().amax(1).clamp_min(1e-20) / _MAX_INT8
        values = scaled.div_(row_scales[:, None]).round_()
        self._scales = gain * row_scales
        self._bias = gain * bias - self._scales * values.mv(offset.expand(weight.shape[1]))
        self._zero_points = torch.zeros(len(weight), dtype=torch.long)
        input_shape = [_TYPICAL_TOKEN_COUNT, weight.shape[1]]
        self._weight = torch.ops.onednn.qlinear_prepack(values.to(torch.int8), input_shape)

    def apply_to(self, inputs: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        return self._call_operator(inputs, 1.0, 0, dtype, "none", [], "")

    def apply_with_gelu(self, inputs: Tensor, step: float, offset: int) -> Tensor:
        """Return uint8 outputs `gelu(y) / step + offset`."""
        return self._call_operator(inputs, step, offset, None, "gelu", [], "none")

    def _call_operator(self, inputs: Tensor, *output_arguments: Any) -> Tensor:
        weight_arguments = self._weight, self._scales, self._zero_points, self._bias
        return torch.ops.onednn.qlinear_pointwise(
            inputs, 1.0, 0, *weight_arguments, *output_arguments
        )


class _Int8Block(nn.Module):
    def __init__(self, block: Any, ranges: Mapping[str, Tensor], dtype: torch.dtype) -> None:
        super().__init__()
        self._dtype, self._epsilon = dtype, block.norm1.eps
        low, high = ranges["narrow"][:, 0].tolist()
        self._gelu_step = max(high - min(low, 0), _MIN_RANGE) / _MAX_UINT8
        self._gelu_offset = round(-min(low, 0) / self._gelu_step)
        qkv, mix, widen = (
            _choose_steps(block.get_submodule(name).weight, *ranges[name])
            for name in ("qkv", "mix", "widen")
        )
        narrow = torch.tensor([self._gelu_step]), torch.tensor([float(self._gelu_offset)])
        qkv_scale = torch.ones_like(block.qkv.bias)
        qkv_scale[: len(block.scale1)] = HEAD_WIDTH**-0.5 / math.log(2)  # scores in base 2
        self._qkv, self._mix, self._widen, self._narrow = (
            _Int8Linear(layer.weight, layer.bias, *steps, scale)
            for layer, scale, steps in [
                (block.qkv, qkv_scale, qkv),
                (block.mix, block.scale1, mix),
                (block.widen, 1.0, widen),
                (block.narrow, block.scale2, narrow),
            ]
        )
        # Affine maps to uint8 levels. The 0.5 makes the truncating cast round.
        self._norm1, self._norm2 = (
            (norm.weight / step, norm.bias / step + offset + 0.5)
            for norm, (step, offset) in [(block.norm1, qkv), (block.norm2, widen)]
        )
        self._attention_map = 1 / mix[0], mix[1] + 0.5

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = tokens.float().contiguous()
        levels = quantize_layer_norm(tokens, *self._norm1, self._epsilon)
        tokens = self._mix.apply_to(self._compute_attention(levels)).add_(tokens)
        levels = quantize_layer_norm(tokens, *self._norm2, self._epsilon)
        hidden = self._widen.apply_with_gelu(levels, self._gelu_step, self._gelu_offset)
        return self._narrow.apply_to(hidden).add_(tokens)

    def _compute_attention(self, levels: Tensor) -> Tensor:
        """Map the uint8 inputs of `qkv` to those of `mix`."""
        heads = self._qkv.apply_to(levels, self._dtype).unflatten(2, (3, -1, HEAD_WIDTH))
        queries, keys, values = heads.permute(2, 0, 3, 1, 4).contiguous()
        gain, offset = self._attention_map
        if self._dtype == torch.bfloat16:
            sums = exponentiate_rows(scores := queries @ keys.mT)
            return quantize_heads(scores @ values, sums, gain, offset)
        attended = functional.scaled_dot_product_attention(queries, keys, values, scale=math.log(2))
        levels = torch.addcmul(offset, attended.transpose(1, 2).flatten(2), gain)
        return levels.clamp_(0, _MAX_UINT8).to(torch.uint8)


class _Int8Adapter(nn.Module):
    """Its first layer is in int8, and the other two are fused float32 matrix products."""

    def __init__(self, adapter: Any, input_range: Tensor) -> None:
        super().__init__()
        step, offset = _choose_steps(adapter.narrow.weight, *input_range)
        self._norm = 1 / step, offset + 0.5, ADAPTER_EPSILON
        self._narrow = _Int8Linear(adapter.narrow.weight, adapter.narrow.bias, step, offset)
        self._mix_bias = adapter.mix.bias.detach()
        self._mix, self._widen = (
            torch.ops.mkldnn._reorder_linear_weight(weight, _TYPICAL_TOKEN_COUNT)
            for weight in (
                adapter.mix.weight.transpose(1, 2).flatten(1),
                ADAPTER_GAIN * adapter.widen.weight,
            )
        )

    def forward(self, tokens: Tensor, frame_count: int) -> Tensor:
        tokens, apply_linear = tokens.float().contiguous(), torch.ops.mkldnn._linear_pointwise
        hidden = self._narrow.apply_to(quantize_layer_norm(tokens, *self._norm))
        padded = functional.pad(hidden.unflatten(0, (-1, frame_count)), (0, 0, 0, 0, 1, 1))
        windows = torch.cat([padded[:, :-2], padded[:, 1:-1], padded[:, 2:]], -1).flatten(0, 1)
        mixed = apply_linear(windows, self._mix, self._mix_bias, "gelu", [], "none")
        return apply_linear(mixed, self._widen, None, "none", [], "").add_(tokens)


def _choose_steps(weight: Tensor, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
    """Return each input channel's step and offset, which fit `low` to `high` into uint8."""
    extent, weight_norm = (high - low).clamp_min(_MIN_RANGE), weight.square().sum(0).sqrt() + 1e-6
    relative_step = extent**_MIGRATION_STRENGTH / weight_norm ** (1 - _MIGRATION_STRENGTH)
    step = relative_step * (extent / relative_step).max() / _MAX_UINT8
    return step, (_MAX_UINT8 - (low + high) / step) / 2
