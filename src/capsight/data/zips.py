"""Size limits for zip members, which are streamed and never extracted to disk."""

import zipfile
from pathlib import Path

from capsight import limits
from capsight.errors import CapsightError

_RATIO_EXEMPT_BYTES = 2**24


def check_member(path: Path, member: zipfile.ZipInfo, max_bytes: int = limits.LABEL_BYTES) -> None:
    name = f"{path}: {member.filename}"
    # zipfile stops decompressing at the declared size only for these two methods.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise CapsightError(f"{name}: compressed by another method than Deflate; unzip it")
    limits.check_bytes(name, member.file_size, max_bytes)
    if member.file_size > max(_RATIO_EXEMPT_BYTES, limits.ZIP_RATIO * member.compress_size):
        raise CapsightError(
            f"{name}: it unpacks to over the limit of {limits.ZIP_RATIO} times its size"
        )
