"""A 3D convolution of stride 1, by a transform of square tiles of each frame. Inference only.

In the transformed space each component needs only a convolution along the frames. For each
output, a 3x3 kernel then takes 2.25 products instead of 9 (Winograd's algorithm; Lavin and Gray
2016), and a 9x9 kernel 6.6 instead of 81 (Fourier transform).
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from capsight.convolution.geometry import Geometry
from capsight.convolution.packed import make_packed_convolution

_MIN_CHANNELS = 128  # with fewer, the transforms cost more than they save
_WINOGRAD_POINT_COUNT = 6  # each further point about doubles the rounding error
# Larger tiles need fewer products, but the transformed weights grow with the tile's area.
_FOURIER_PERIODS: dict[tuple[int, ...], int] = {(3, 3): 9, (9, 9): 18}


class TileTransform(NamedTuple):
    """Each component multiplies every one of its input parts by every one of its filter parts."""

    inputs: Tensor  # [components, parts, input pixels of a tile]
    taps: Tensor  # [components, parts, kernel pixels]
    outputs: Tensor  # [components, input parts, filter parts, output pixels of a tile]


def select_transform(geometry: Geometry, features: Tensor, weight: Tensor) -> TileTransform | None:
    """The transform for this convolution, or None if tiling does not apply or is slower."""
    if geometry.stride != (1, 1, 1) or min(weight.shape[:2]) < _MIN_CHANNELS:
        return None
    # Winograd's transforms amplify rounding errors too much for bfloat16.
    if geometry.kernel == (3, 3, 3) and features.dtype == torch.float32:
        return _build_winograd_transform(_WINOGRAD_POINT_COUNT)
    period = _FOURIER_PERIODS.get(geometry.kernel[1:])
    # A small frame would be mostly padding, and one temporal tap cannot repay the transforms.
    if period is None or min(features.shape[3:]) < period or geometry.kernel[0] == 1:
        return None
    return _build_fourier_transform(period, geometry.kernel[1])


def make_tiled_convolution(
    geometry: Geometry, transform: TileTransform, weight: Tensor, example: Tensor
) -> Callable[..., Tensor]:
    """`geometry.convolve` for channels-last inputs with the dtype and space of `example`."""
    (depth, side, _), dtype = geometry.kernel, example.dtype
    frame_padding, top, left = geometry.padding
    inputs, taps, outputs = transform.inputs.flatten(0, 1), transform.taps, transform.outputs
    outputs, part_count = outputs.flatten(0, 2).T, taps.shape[1]
    window = math.isqrt(inputs.shape[1])
    step = window - side + 1
    if geometry.transposed:
        # The adjoint: disjoint input tiles give overlapping output tiles, which are summed.
        inputs, outputs = _transpose_transform(transform)
        weight, frame_padding = weight.transpose(0, 1).flip(2), depth - 1 - frame_padding
    inputs, outputs = inputs.to(dtype).contiguous(), outputs.to(dtype).contiguous()
    frame_count, height, width = geometry.compute_output_space(tuple(example.shape[2:]))
    tiled_space = example.shape[3:] if geometry.transposed else (height, width)
    row_count, column_count = (-(-length // step) for length in tiled_space)
    out_channels, in_channels = weight.shape[:2]
    filters = weight.permute(3, 4, 0, 2, 1).reshape(side * side, -1)
    line = Geometry((depth, 1), (1, 1), (frame_padding, 0))
    # Parts, clips and tiles form the rows of one image: oneDNN is slow on narrow images.
    image_width = part_count * len(example) * row_count * column_count
    shape = 1, in_channels, example.shape[2], image_width
    convolutions = [
        make_packed_convolution(
            line, (rows @ filters).view(-1, depth, 1, in_channels).movedim(-1, 1).to(dtype), shape
        )
        for rows in taps.float()
    ]

    def split_tiles(frames: Tensor) -> Tensor:
        """[B, F, H, W, C] to [F, y, x, B, rows, columns, C]."""
        size, (y, x) = (step, (0, 0)) if geometry.transposed else (window, (top, left))
        bottom = (row_count - 1) * step + size - y - frames.shape[2]
        right = (column_count - 1) * step + size - x - frames.shape[3]
        frames = functional.pad(frames, (0, 0, x, right, y, bottom))
        return frames.unfold(2, size, step).unfold(3, size, step).permute(1, 5, 6, 0, 2, 3, 4)

    def join_tiles(tiles: Tensor) -> Tensor:
        """[F, y, x, B, rows, columns, C] to [B, F, H, W, C]."""
        tiles = tiles.permute(3, 0, 4, 1, 5, 2, 6)
        if not geometry.transposed:
            return tiles.flatten(4, 5).flatten(2, 3)[:, :, :height, :width]
        size = row_count * step + side - 1, column_count * step + side - 1
        frames = tiles.new_zeros(*tiles.shape[:2], *size, out_channels)
        for row in range(row_count):
            for column in range(column_count):
                region = frames.narrow(2, row * step, window).narrow(3, column * step, window)
                region += tiles[:, :, row, :, column]
        return frames[:, :, top : top + height, left : left + width]

    def convolve_tiles(features: Tensor, bias: Tensor | None = None) -> Tensor:
        grid = len(features), row_count, column_count
        frames = _multiply_frames(inputs, split_tiles(features.movedim(1, -1)))
        components = [frame.view(len(convolutions), 1, -1, in_channels) for frame in frames]
        products = features.new_empty(
            frame_count, len(convolutions), part_count, part_count, math.prod(grid), out_channels
        )
        for index, convolve in enumerate(convolutions):
            image = torch.stack([frame[index] for frame in components], 1).movedim(-1, 1)
            product = convolve(image).movedim(1, -1)
            product = product.view(frame_count, part_count, -1, part_count, out_channels)
            products[:, index] = product.transpose(2, 3)
        tile_side = math.isqrt(len(outputs))
        tiles = torch.stack(_multiply_frames(outputs, products))
        result = join_tiles(tiles.view(-1, tile_side, tile_side, *grid, out_channels)).contiguous()
        return (result if bias is None else result.add_(bias)).movedim(-1, 1)

    return convolve_tiles


def _multiply_frames(matrix: Tensor, frames: Tensor) -> list[Tensor]:
    """`matrix` [M, K] times each frame, reshaped to K rows.

    In float32 `@` calls MKL, which takes twice as long as oneDNN on AMD processors.
    """
    frames = frames.reshape(len(frames), matrix.shape[1], -1)
    if matrix.dtype != torch.float32:
        return [matrix @ frame for frame in frames]
    multiply = torch.ops.mkldnn._linear_pointwise
    return [multiply(matrix, frame.T, None, "none", [], "") for frame in frames]


def _transpose_transform(transform: TileTransform) -> tuple[Tensor, Tensor]:
    """The input and output matrices of the transposed convolution."""
    inputs, _, outputs = transform
    if inputs.shape[1] == 1:
        return outputs.flatten(0, 2), inputs.flatten(0, 1).T
    (cos, sin), (out_cos, out_sin) = inputs.unbind(1), outputs[:, :, 0].unbind(1)
    products = torch.stack([cos, sin, sin, -cos], 1)
    return torch.stack([out_cos, out_sin], 1).flatten(0, 1), products.flatten(0, 1).T


def _build_winograd_transform(point_count: int) -> TileTransform:
    """For 3x3 kernels and tiles of side `point_count`, from the evaluation of polynomials.

    The points are evenly spaced on the projective line, which keeps rounding errors low.
    """
    angles = torch.arange(point_count, dtype=torch.float64)[:, None] * (math.pi / point_count)

    def build_vandermonde(count: int) -> Tensor:
        powers = torch.arange(count)
        return angles.sin() ** powers * angles.cos() ** powers.flip(0)

    inverse = build_vandermonde(point_count).inverse().T.contiguous()
    matrices = inverse, build_vandermonde(3), build_vandermonde(point_count - 2)
    inputs, taps, outputs = (torch.kron(x, x)[:, None] for x in matrices)
    return TileTransform(inputs, taps, outputs[:, None])


def _build_fourier_transform(period: int, kernel_side: int) -> TileTransform:
    """The parts are cosine and sine. Of two conjugate frequencies, one is kept and counts twice."""
    frequencies = torch.cartesian_prod(torch.arange(period), torch.arange(period))
    indices = torch.arange(period**2)
    conjugates = (-frequencies % period) @ torch.tensor([period, 1])
    is_kept = indices <= conjugates

    def build_basis(side: int) -> Tensor:
        pixels = torch.cartesian_prod(torch.arange(side), torch.arange(side))
        angles = (frequencies[is_kept] @ pixels.T).double() * (math.tau / period)
        return torch.stack([angles.cos(), angles.sin()], 1)

    scales = (1.0 + (indices < conjugates))[is_kept, None, None].double() / period**2
    cos, sin = (scales * build_basis(period - kernel_side + 1)).unbind(1)
    outputs = torch.stack([cos, -sin, sin, cos], 1).unflatten(1, (2, 2))
    return TileTransform(build_basis(period), build_basis(kernel_side), outputs)
