"""The int8 graph file: a calibrated OpenVINO graph that refers to the tensors of a weights file.

It is a NumPy `.npz` archive without pickles:

    header           JSON, see `_Header`
    xml, bin         the graph in OpenVINO's IR; each quantized weight is a graph parameter
    scale/<name>     float32 [rows, 1, ...]: the parameter <name> is these times int8 values
    values/<name>    those values, unless the weights file has an int8 tensor of that name
"""

import io
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel

from capsight.errors import CapsightError
from capsight.weights.header import ModelName, open_weights

INT8_GRAPH_SUFFIX = ".int8.npz"


class _Header(BaseModel):
    format: Literal[1] = 1
    weights_checksum: int


@dataclass(frozen=True)
class Int8Graph:
    xml: bytes
    constants: bytes
    scales: dict[str, np.ndarray]
    values: dict[str, np.ndarray]
    weights_checksum: int  # of the tensors that it was calibrated for


def get_int8_graph_path(weights_path: Path) -> Path:
    return weights_path.with_suffix(INT8_GRAPH_SUFFIX)


def read_tensors(model: ModelName) -> dict[str, np.ndarray]:
    """Read the tensors of a weights file as they are stored."""
    with open_weights(model) as file:
        return {name: file.get_tensor(name) for name in file.offset_keys()}


def compute_weights_checksum(tensors: Mapping[str, np.ndarray]) -> int:
    """Return the CRC-32 of the tensors, in the order of their names."""
    checksum = 0
    for name in sorted(tensors):
        checksum = zlib.crc32(np.ascontiguousarray(tensors[name]), checksum)
    return checksum


def encode_int8_graph(graph: Int8Graph) -> bytes:
    header = _Header(weights_checksum=graph.weights_checksum).model_dump_json().encode()
    blobs = {"header": header, "xml": graph.xml, "bin": graph.constants}
    arrays = {name: np.frombuffer(blob, np.uint8) for name, blob in blobs.items()}
    arrays |= {f"scale/{name}": scale for name, scale in graph.scales.items()}
    arrays |= {f"values/{name}": values for name, values in graph.values.items()}
    np.savez_compressed(buffer := io.BytesIO(), allow_pickle=False, **arrays)
    return buffer.getvalue()


def read_int8_graph(path: Path) -> Int8Graph:
    try:
        with np.load(path) as archive:
            arrays = dict(archive)
        scales, values = (
            {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}
            for prefix in ("scale/", "values/")
        )
        header = _Header.model_validate_json(arrays["header"].tobytes())
        xml, constants = arrays["xml"].tobytes(), arrays["bin"].tobytes()
    except (ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise CapsightError(f"{path}: damaged, or not an int8 graph of format 1") from error
    return Int8Graph(xml, constants, scales, values, header.weights_checksum)
