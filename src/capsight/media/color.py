"""YUV to RGB, including the matrices of ITU-T H.273 that FFmpeg's scaler lacks."""

from enum import IntEnum

import av
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorRange, ColorTrc, VideoReformatter

from capsight.errors import CapsightError
from capsight.structures.crop import Size


class ColorMatrix(IntEnum):
    """The MatrixCoefficients values of H.273 that need special handling."""

    BT709 = 1
    UNSPECIFIED = 2
    RESERVED = 3
    YCGCO = 8
    BT2020_NCL = 9
    BT2020_CL = 10
    SMPTE2085 = 11
    CHROMA_DERIVED_NCL = 12
    CHROMA_DERIVED_CL = 13
    ICTCP = 14
    IPT_C2 = 15
    YCGCO_RE = 16
    YCGCO_RO = 17


_MATRIX_BY_PRIMARIES = {
    (ColorMatrix.CHROMA_DERIVED_NCL, ColorPrimaries.BT709.value): ColorMatrix.BT709,
    (ColorMatrix.CHROMA_DERIVED_NCL, ColorPrimaries.BT2020.value): ColorMatrix.BT2020_NCL,
    (ColorMatrix.CHROMA_DERIVED_CL, ColorPrimaries.BT2020.value): ColorMatrix.BT2020_CL,
}
_HDR_TRANSFERS = ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67


def resolve_color_matrix(frame: av.VideoFrame, name: object) -> int:
    """Return the matrix for `convert_to_rgb`, or raise CapsightError if it is not supported."""
    matrix: int = frame.colorspace
    if matrix not in ColorMatrix:
        return matrix if matrix < max(ColorMatrix) else ColorMatrix.UNSPECIFIED
    matrix = _MATRIX_BY_PRIMARIES.get(
        (ColorMatrix(matrix), frame.color_primaries), ColorMatrix(matrix)
    )
    is_hdr_cl = matrix == ColorMatrix.BT2020_CL and frame.color_trc in _HDR_TRANSFERS
    if matrix > ColorMatrix.BT2020_CL or is_hdr_cl:
        raise CapsightError(
            f"{name}: the color matrix {matrix.name}{' with an HDR transfer' * is_hdr_cl} "
            "is not supported; convert the video to BT.709"
        )
    return ColorMatrix.UNSPECIFIED if matrix == ColorMatrix.RESERVED else matrix


def convert_to_rgb(
    reformatter: VideoReformatter,
    frame: av.VideoFrame,
    matrix: int,
    size: Size,
    interpolation: str = "BICUBIC",
) -> np.ndarray:
    """Return `frame` scaled to `size`, as uint8 [height, width, 3]."""
    is_yuv = not frame.format.is_rgb and len(frame.format.components) >= 3
    is_custom = matrix in (ColorMatrix.YCGCO, ColorMatrix.BT2020_CL)
    frame.colorspace = ColorMatrix.UNSPECIFIED if is_custom else matrix
    if not (is_custom and is_yuv):
        return reformatter.reformat(frame, *size, "rgb24", interpolation=interpolation).to_ndarray()
    is_full_range = frame.color_range == ColorRange.JPEG
    color_range = ColorRange.JPEG if is_full_range else ColorRange.MPEG
    planar = reformatter.reformat(
        frame,
        *size,
        "yuv444p16le",
        interpolation=interpolation,
        src_color_range=color_range,
        dst_color_range=color_range,
    )
    y, u, v = (
        np.frombuffer(plane, "<u2").reshape(size[1], -1)[:, : size[0]].astype(np.float32) / 256
        for plane in planar.planes
    )
    black, luma_range, chroma_range = (0, 255, 255) if is_full_range else (16, 219, 224)
    y, u, v = (y - black) / luma_range, u - 128, v - 128
    if matrix == ColorMatrix.YCGCO:  # its chroma has the range of luma
        channels = _decode_ycgco(y, u / luma_range, v / luma_range)
    else:
        channels = _decode_bt2020_cl(y, u / chroma_range, v / chroma_range)
    return (np.stack(channels, -1).clip(0, 1) * 255 + 0.5).astype(np.uint8)


def _decode_ycgco(y: np.ndarray, cg: np.ndarray, co: np.ndarray) -> list[np.ndarray]:
    return [y - cg + co, y + cg, y - cg - co]


def _decode_bt2020_cl(y: np.ndarray, cb: np.ndarray, cr: np.ndarray) -> list[np.ndarray]:
    """Constant luminance: red and blue are differences from luma, and green is solved linearly."""
    blue = y + np.where(cb <= 0, 1.9404 * cb, 1.5816 * cb)
    red = y + np.where(cr <= 0, 1.7184 * cr, 0.9936 * cr)
    green = (
        _linearize_transfer(y)
        - 0.2627 * _linearize_transfer(red)
        - 0.0593 * _linearize_transfer(blue)
    ) / 0.678
    green = green.clip(0, 1)
    return [red, np.where(green < 0.018, 4.5 * green, 1.099 * green**0.45 - 0.099), blue]


def _linearize_transfer(signal: np.ndarray) -> np.ndarray:
    """The inverse of BT.2020's transfer function."""
    signal = signal.clip(0, 1)
    return np.where(signal < 0.081, signal / 4.5, ((signal + 0.099) / 1.099) ** (1 / 0.45))
