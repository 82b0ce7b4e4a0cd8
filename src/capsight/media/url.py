"""Network addresses. Only the connection gets their credentials."""

import hashlib
import math
import os
import re
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from urllib.parse import unquote

from capsight.errors import CapsightError

SCHEMES = "http", "https", "rtsp", "rtsps"
DEFAULT_TIMEOUT_SECONDS = 10.0

_SCHEME = re.compile(r"([a-z][a-z0-9+.-]+)://", re.IGNORECASE)
# `Path` collapses the two slashes.
_COLLAPSED_SCHEME = re.compile(rf"({'|'.join(SCHEMES)}):[/\\](?![/\\])", re.IGNORECASE)
# Up to the last "@", because a password may contain any character unescaped.
_USER_INFO = re.compile(r"(?<=://)(?:[^/?#]*:.*|[^/?#]*)@", re.DOTALL)
# Some cameras take these parameters in the path.
_SECRET_VALUE = re.compile(
    r"((?:pass|pwd|psw|token|key|sig|auth|secret|cred)[\w-]*=)[^&]*", re.IGNORECASE
)
# Any query item may be a secret, except for a small number such as a channel.
_QUERY_ITEM = re.compile(r"(?<=[?&])([\w.-]+=)?(?![\w.-]+=)(?!\d{1,3}(?:&|$))[^&]+")
_MAX_NAME_LENGTH = 50


@dataclass(frozen=True, repr=False)
class Url:
    """An http, https, rtsp or rtsps input. `str` and `repr` omit its credentials.

    Args:
        address: The URL.
        timeout: Seconds to wait for a connection or for data.
    """

    address: str
    timeout: float = DEFAULT_TIMEOUT_SECONDS

    def __post_init__(self) -> None:
        if not (isinstance(self.timeout, Real) and 0 < self.timeout < math.inf):
            raise CapsightError(f"timeout is {self.timeout!r}, expected seconds above zero")

    def __str__(self) -> str:
        return _QUERY_ITEM.sub(r"\1***", self._remove_credentials())

    def __repr__(self) -> str:
        return f"Url({str(self)!r}, timeout={self.timeout})"

    @property
    def scheme(self) -> str:
        return self.address.partition(":")[0].lower()

    @property
    def name(self) -> str:
        """A file name: the last part of the path, or else the host."""
        last_part = re.split(r"[?#]", str(self))[0].rstrip("/").rpartition("/")[2]
        name = re.sub(r"[^\w.+ -]+", "_", unquote(last_part))[-_MAX_NAME_LENGTH:]
        return name.strip("._ ") or "stream"

    def compute_id(self) -> str:
        """A hash that distinguishes addresses, and cannot be used to guess a password."""
        return hashlib.sha256(os.fsencode(self._remove_credentials())).hexdigest()[:16]

    def _remove_credentials(self) -> str:
        return _SECRET_VALUE.sub(r"\1***", _USER_INFO.sub("", self.address, count=1))


def parse_location(
    source: str | os.PathLike[str] | Url, timeout: float = DEFAULT_TIMEOUT_SECONDS
) -> Path | Url:
    """Return a `Url` for text with a scheme, and a `Path` for a file, directory or camera."""
    if isinstance(source, Url):
        return source
    text = os.fspath(source)
    # Unlike the Path method, this is False for any invalid path.
    if (match := _COLLAPSED_SCHEME.match(text)) and not os.path.lexists(text):
        text = f"{match[1]}://{text[match.end() :]}"
    return Url(text, timeout) if _SCHEME.match(text) else Path(text)


def find_location(source: object) -> Path | Url | None:
    """As `parse_location`, but None for input in memory."""
    return parse_location(source) if isinstance(source, str | os.PathLike | Url) else None
