"""The convolution layer, which selects the fastest exact algorithm."""

import functools
from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor, nn

from capsight.convolution import spectral, tiled
from capsight.convolution.geometry import Geometry
from capsight.convolution.packed import WeightCache, has_onednn, make_packed_convolution

Sizes = int | Sequence[int]


class Convolution(nn.Module):
    """[B, in_channels, *space] to [B, out_channels, *space'], on as many axes as `kernel` has.

    Its parameters are those of PyTorch's own layers, with Xavier uniform initialization.
    On a CPU it may use a Fourier or Winograd form; without gradients it caches packed weights.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel: Sequence[int],
        stride: Sizes = 1,
        padding: Sizes = 0,
        *,
        bias: bool = True,
        transposed: bool = False,
    ) -> None:
        super().__init__()
        stride, padding = expand_per_axis(stride, kernel), expand_per_axis(padding, kernel)
        self.geometry = Geometry(tuple(kernel), stride, padding, transposed)
        rows, columns = (in_channels, out_channels) if transposed else (out_channels, in_channels)
        weight = torch.empty(rows, *kernel, columns).movedim(-1, 1)
        self.weight = nn.Parameter(nn.init.xavier_uniform_(weight))
        self.bias = nn.Parameter(torch.zeros(out_channels)) if bias else None
        self.weight_cache = WeightCache[Callable[..., Tensor]]()

    def get_filters(self) -> Tensor:
        """The weight to convolve with. A subclass may derive it from its `sources`."""
        return self.weight

    def get_filter_parameters(self) -> list[Tensor]:
        return [self.weight]

    def extra_repr(self) -> str:
        geometry, (rows, columns) = self.geometry, self.weight.shape[:2]
        channels = f"{rows}, {columns}" if geometry.transposed else f"{columns}, {rows}"
        text = f"{channels}, kernel={geometry.kernel}, stride={geometry.stride}"
        text += f", padding={geometry.padding}" * any(geometry.padding)
        return (
            text + ", bias=False" * (self.bias is None) + ", transposed=True" * geometry.transposed
        )

    def forward(self, features: Tensor) -> Tensor:
        dtype = self._select_onednn_dtype(features)
        if dtype is None:
            return self.geometry.convolve(features, self.get_filters(), self.bias)
        layout = torch.channels_last if features.ndim == 4 else torch.channels_last_3d
        features = features.to(dtype).contiguous(memory_format=layout)
        bias = None if self.bias is None else self.bias.to(dtype)
        with torch.autocast("cpu", enabled=False):
            inputs = features, *self.parameters()
            if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs):
                self.weight_cache.clear()
                return self._prepare_convolution(features, training=True)(features, bias)
            prepare_convolution = functools.partial(
                self._prepare_convolution, features, training=False
            )
            key = dtype, features.shape[1:]
            return self.weight_cache.get_or_compute(
                self.get_filter_parameters(), key, prepare_convolution
            )(features, bias)

    def _select_onednn_dtype(self, features: Tensor) -> torch.dtype | None:
        """The precision to compute in, or None if oneDNN does not apply."""
        if (
            torch.compiler.is_compiling()
            or torch.jit.is_tracing()
            or torch._C._are_functorch_transforms_active()
            or self.weight.dtype != torch.float32
            or features.ndim not in (4, 5)
            or features.ndim != self.weight.ndim
            or features.shape[1] != self.weight.shape[int(not self.geometry.transposed)]
            or min(len(features), *self.geometry.compute_output_space(features.shape[2:])) < 1
        ):
            return None
        is_autocast = torch.is_autocast_enabled("cpu")
        dtype = torch.get_autocast_dtype("cpu") if is_autocast else features.dtype
        is_supported = (is_autocast or dtype == torch.float32) and has_onednn(
            features.device, dtype
        )
        return dtype if is_supported else None

    def _prepare_convolution(self, features: Tensor, training: bool) -> Callable[..., Tensor]:
        """The convolution of inputs like `features`, as a function of input and bias."""
        shape, dtype, filters = features.shape, features.dtype, self.get_filters()

        def bind_weight(geometry: Geometry, weight: Tensor, shape: tuple[int, ...]) -> Callable:
            if training:
                return lambda inputs, bias=None: geometry.convolve(inputs, weight, bias)
            return make_packed_convolution(geometry, weight.detach().to(dtype), shape)

        if not training and _prefers_winograd(self.geometry, features, filters):
            from capsight.convolution.winograd import make_winograd_convolution  # loads Numba

            return make_winograd_convolution(filters.detach())
        if not training and (transform := tiled.select_transform(self.geometry, features, filters)):
            return tiled.make_tiled_convolution(
                self.geometry, transform, filters.detach(), features
            )
        axis = spectral.select_axis(self.geometry, features, filters, training)
        if axis is None:
            return bind_weight(self.geometry, filters.to(dtype), shape)
        matrices = spectral.build_transform(self.geometry, axis, shape[axis + 2])
        plane, plane_shape = self.geometry.drop_axis(axis), shape[: axis + 2] + shape[axis + 3 :]
        if training:
            weights: Iterable[Tensor] = spectral.transform_axis(matrices.taps, filters, axis, dtype)
        else:  # one at a time, since all together can take a gigabyte
            weights = (
                spectral.compute_component(row, filters.detach(), axis) for row in matrices.taps
            )
        convolutions = [bind_weight(plane, weight, plane_shape) for weight in weights]

        def convolve_spectrally(inputs: Tensor, bias: Tensor | None) -> Tensor:
            result = spectral.convolve(inputs, matrices, axis, convolutions)
            return result if bias is None else result.add_(bias.view(-1, 1, 1, 1))

        return convolve_spectrally


def _prefers_winograd(geometry: Geometry, features: Tensor, weight: Tensor) -> bool:
    """Whether the kernel in `winograd` supports this convolution and is faster than oneDNN."""
    return (
        geometry == Geometry((9, 9), (2, 2), (4, 4))
        and features.dtype == torch.float32
        and weight.shape[0] % 64 == weight.shape[1] % 16 == 0
        # It needs 32 vector registers, and 32x32 input pixels for each thread.
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
        and features[0, 0].numel() >= 1024 * torch.get_num_threads()
    )


def expand_per_axis(sizes: Sizes, kernel: Sequence[int]) -> tuple[int, ...]:
    """A stride or a padding, with one entry for each of the kernel's axes."""
    if isinstance(kernel, int):
        raise TypeError(
            f"expected one kernel size for each space axis, such as {(kernel, kernel)}, "
            f"got {kernel}"
        )
    expanded = (sizes,) * len(kernel) if isinstance(sizes, int) else tuple(sizes)
    if len(expanded) != len(kernel):
        raise ValueError(
            f"expected one size for each axis of kernel {[*kernel]}, got {[*expanded]}"
        )
    return expanded
