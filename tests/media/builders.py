"""Writers of small media files with known content."""

import struct
import zlib
from fractions import Fraction

import av
import numpy as np


def make_gray_frames(count, size=(64, 48)):
    """Frame `i` is filled with the value 20 + 8 i."""
    return [np.full((size[1], size[0], 3), 20 + 8 * index, np.uint8) for index in range(count)]


def write_video(path, images, ticks=None, codec="libx264", container_format=None, aspect=None):
    """Encode at 25 fps with B-frames; `ticks` are the timestamps in units of 1/25 s."""
    x264_options = {"bf": "2", "x264-params": "b-adapt=0:scenecut=0"}
    options = {"libx264": x264_options, "mjpeg": {}}.get(codec, {"bf": "2"})
    with av.open(path, "w", container_format) as container:
        stream = container.add_stream(codec, 25, options)
        stream.codec_context.height, stream.codec_context.width = images[0].shape[:2]
        stream.codec_context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        if aspect:
            stream.codec_context.sample_aspect_ratio = aspect
        for tick, image in zip(ticks or range(len(images)), images, strict=True):
            frame = av.VideoFrame.from_ndarray(image)
            frame.pts, frame.time_base = tick, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def concatenate_files(path, *parts):
    path.write_bytes(b"".join(part.read_bytes() for part in parts))
    return path


def encode_png_chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def write_16_bit_png(path, samples):
    """`samples` is [height, width] or [height, width, 2 to 4]."""
    samples = np.atleast_3d(samples).astype(">u2")
    height, width, channel_count = samples.shape
    header = struct.pack(">IIBBBBB", width, height, 16, (0, 4, 2, 6)[channel_count - 1], 0, 0, 0)
    data = zlib.compress(b"".join(b"\x00" + row.tobytes() for row in samples))
    chunks = (b"IHDR", header), (b"IDAT", data), (b"IEND", b"")
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(encode_png_chunk(*chunk) for chunk in chunks))
    return path


def write_16_bit_tiff(path, pages, order="<", compressed=False, planar=False, extra_tags=None):
    """`pages` are [height, width, 3] arrays; `order` is the byte order in struct's notation."""
    content = bytearray((b"II" if order == "<" else b"MM") + struct.pack(order + "HI", 42, 0))
    link_offset = 4
    for page in pages:
        offsets, byte_counts = [], []
        for plane in np.moveaxis(page, -1, 0) if planar else [page]:
            data = plane.astype(order + "u2").tobytes()
            data = zlib.compress(data) if compressed else data
            offsets.append(len(content))
            byte_counts.append(len(data))
            content += data + bytes(len(data) % 2)
        tags = {
            256: [page.shape[1]], 257: [page.shape[0]], 258: [16] * 3,
            259: [8 if compressed else 1], 262: [2], 273: offsets, 277: [3], 278: [page.shape[0]],
            279: byte_counts, 284: [2 if planar else 1], **(extra_tags or {}),
        }  # fmt: skip
        entries = b""
        for tag, values in sorted(tags.items()):
            value = values[0] if len(values) == 1 else len(content)
            content += struct.pack(f"{order}{len(values)}I", *values)
            entries += struct.pack(order + "HHII", tag, 4, len(values), value)
        struct.pack_into(order + "I", content, link_offset, len(content))
        content += struct.pack(order + "H", len(tags)) + entries + bytes(4)
        link_offset = len(content) - 4
    path.write_bytes(content)
    return path
