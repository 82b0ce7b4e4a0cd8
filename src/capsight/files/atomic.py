"""Atomic file replacement, with no ownership check. User-visible outputs use `outputs`."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from PIL import Image

from capsight.errors import is_disk_full


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a hidden temporary path, which replaces `path` if the block raises no error."""
    partial = path.with_name(f".{os.getpid()}-{hash(path.name):x}.partial{path.suffix}")
    try:
        yield partial
        partial.replace(path)
    except OSError as error:  # report `path`, not the temporary name
        file_names = f"{error.filename} {error.filename2}"
        if partial.name in file_names or (is_disk_full(error) and not error.filename):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_file(path: Path, content: bytes) -> None:
    with atomic_write(path) as partial:
        partial.write_bytes(content)


def encode_image(image: Image.Image, suffix: str, **options: Any) -> bytes:
    """Encode as PNG or JPEG, by `suffix`. `Image.save` to a path can miss a full disk."""
    image.save(buffer := io.BytesIO(), "PNG" if suffix.lower() == ".png" else "JPEG", **options)
    return buffer.getvalue()
