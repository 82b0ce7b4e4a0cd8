"""NumPy arrays and PyTorch tensors to Pillow images. PyTorch is never imported here."""

import sys
from typing import Any, Protocol, TypeGuard

import numpy as np
from PIL import Image

from capsight.errors import CapsightError

# Bicubic resizing overshoots [0, 1]; normalized images and those in [0, 255] exceed this.
_RANGE_TOLERANCE = 0.25


class Tensor(Protocol):
    """A `torch.Tensor`."""

    def detach(self) -> Any: ...


def is_tensor(value: object) -> TypeGuard[Tensor]:
    torch = sys.modules.get("torch")  # a caller who has a tensor has imported it
    return torch is not None and isinstance(value, torch.Tensor)


def split_batch(value: Any) -> Any:
    """Validate an array or tensor of one image or a batch, and return an iterable of images."""
    if not is_tensor(value):
        value = np.asarray(value)
    is_batch = len(np.shape(value)) == 4
    _check_layout(value, is_batch)
    return value if is_batch else [value]


def convert_array_to_image(value: Any) -> Image.Image:
    """Convert one image.

    Args:
        value: A uint8 array [height, width, 3], or a tensor [3, height, width] that is uint8 or
            floating point in [0, 1]. Either may instead be gray or have an alpha channel.
    """
    if not is_tensor(value):
        _check_layout(array := np.asarray(value), is_batch=False)
        return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)
    _check_layout(value, is_batch=False)
    tensor = value.detach().cpu()
    if tensor.is_floating_point():
        tensor = tensor.float()
        minimum, maximum = float(tensor.min()), float(tensor.max())
        if not (minimum >= -_RANGE_TOLERANCE and maximum <= 1 + _RANGE_TOLERANCE):
            raise CapsightError(
                f"a float image tensor has values in [{minimum:g}, {maximum:g}], expected [0, 1]"
            )
        tensor = tensor.clamp(0, 1).mul(255).round().byte()
    return convert_array_to_image((tensor.movedim(0, -1) if tensor.ndim == 3 else tensor).numpy())


def _check_layout(value: Any, is_batch: bool) -> None:
    full_shape, dtype = tuple(value.shape), str(value.dtype).removeprefix("torch.")
    shape = full_shape[is_batch:]
    if is_tensor(value):
        kind, channel_axis, is_valid_dtype = "tensor", 0, dtype == "uint8" or "float" in dtype
        expected = "a uint8 or float tensor of shape (3, H, W) or (N, 3, H, W)"
    else:
        kind, channel_axis, is_valid_dtype = "array", -1, dtype == "uint8"
        expected = "a uint8 array of shape (H, W, 3) or (N, H, W, 3)"
    is_valid_shape = len(shape) == 2 or (len(shape) == 3 and shape[channel_axis] in (1, 3, 4))
    if not (is_valid_dtype and is_valid_shape and all(full_shape)):
        raise CapsightError(
            f"the image {kind} has dtype {dtype} and shape {full_shape}, expected {expected}"
        )
