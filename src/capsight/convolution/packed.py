"""Weights in oneDNN's packed layout, cached until their values change."""

import functools
from collections.abc import Callable, Hashable, Iterable

import torch
from torch import Tensor

from capsight.allocator import suspend_memory_reuse
from capsight.convolution.geometry import Geometry

_MIN_TAP_CHANNELS = 128


def has_onednn(device: torch.device, dtype: torch.dtype) -> bool:
    if device.type != "cpu" or not (
        torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled
    ):
        return False
    supports_bfloat16 = dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return dtype == torch.float32 or supports_bfloat16


def make_packed_convolution(
    geometry: Geometry, weight: Tensor, shape: tuple[int, ...]
) -> Callable[..., Tensor]:
    """`geometry.convolve` for channels-last inputs of about `shape`, without gradients.

    PyTorch rearranges a weight at every call, which at batch 1 can take as long as the products.
    These are the operations with which `torch.compile` avoids that.
    """
    dilation, padding = [1] * len(geometry.kernel), list(geometry.padding)
    if geometry.transposed:
        if set(geometry.stride) != {1}:
            return lambda features, bias=None: geometry.convolve(features, weight, bias)
        weight = weight.transpose(0, 1).flip(list(range(2, weight.ndim)))
        padding = [size - 1 - pad for size, pad in zip(geometry.kernel, padding, strict=True)]
    if len(weight) == 1 and weight.shape[1] >= _MIN_TAP_CHANNELS and 1 < weight[0, 0].numel() <= 16:
        direct = Geometry(geometry.kernel, geometry.stride, tuple(padding))
        return _make_single_output_convolution(direct, weight, shape)
    settings = padding, list(geometry.stride), dilation, 1
    packed = torch.ops.mkldnn._reorder_convolution_weight(weight, *settings, shape)
    convolve_packed = torch.ops.mkldnn._convolution_pointwise
    return lambda features, bias=None: convolve_packed(
        features, packed, bias, *settings, "none", [], ""
    )


def _make_single_output_convolution(
    geometry: Geometry, weight: Tensor, shape: tuple[int, ...]
) -> Callable[..., Tensor]:
    """oneDNN computes 16 output channels at once, so give each tap its own and then sum them."""
    ones, tap_count = (1,) * len(geometry.kernel), weight[0, 0].numel()
    filters = weight.reshape(-1, tap_count).T.reshape(tap_count, -1, *ones)
    apply_taps = make_packed_convolution(Geometry(ones, ones, (0,) * len(ones)), filters, shape)
    selection = torch.eye(tap_count, dtype=weight.dtype).view(1, tap_count, *geometry.kernel)
    return lambda features, bias=None: geometry.convolve(apply_taps(features), selection, bias)


class WeightCache[T]:
    """One value derived from some weights. Copies and pickles of it are empty."""

    def __init__(self) -> None:
        self.entry: tuple[Hashable, Tensor, T] | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()

    def get_or_compute(
        self, weights: Iterable[Tensor], key: Hashable, compute: Callable[[], T]
    ) -> T:
        fingerprint, entry = (
            torch.cat([_compute_fingerprint(weight) for weight in weights]),
            self.entry,
        )
        if entry is None or entry[0] != key or not torch.equal(entry[1], fingerprint):
            self.entry = entry = None  # frees the old value before the new one is allocated
            with suspend_memory_reuse():
                self.entry = entry = key, fingerprint, compute()
        return entry[2]

    def clear(self) -> None:
        self.entry = None


def _compute_fingerprint(weight: Tensor) -> Tensor:
    """Each filter's product with a fixed random vector.

    Writes through `.data` do not increment a tensor's version, so only its values show a change.
    """
    filters = weight.detach().movedim(1, -1).reshape(len(weight), -1)
    return filters @ _get_random_vector(filters.shape[1])


@functools.lru_cache(maxsize=64)
def _get_random_vector(length: int) -> Tensor:
    generator = torch.Generator().manual_seed(0)
    return 1 + torch.rand(length, generator=generator, dtype=torch.float32, device="cpu")
