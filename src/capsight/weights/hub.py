"""Pretrained weights from Hugging Face, fetched anonymously at pinned revisions.

`hf_hub_download` is avoided: it reports the environment in its User-Agent and makes a request to
identify it, and only process-wide settings turn that off.
"""

import re
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
from torch import Tensor

from capsight.errors import CapsightError, is_disk_full
from capsight.files.atomic import atomic_write
from capsight.files.hashing import hash_file
from capsight.files.staging import remove_partial_files


class Revision(NamedTuple):
    name: str  # a commit, branch or tag
    sha256: str | None = None  # of model.safetensors


PINNED_REVISIONS = {
    "facebook/dinov2-base": Revision(
        "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
        "d73036b56966966d07975d696bde331762f37297e2f095de8cea0040c3aa0841",
    ),
    "facebook/dinov2-small": Revision(
        "ed25f3a31f01632728cabb09d1542f84ab7b0056",
        "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
    ),
    "facebook/sam2.1-hiera-tiny": Revision(
        "de431c4043854a71d8101e17995dfe596bf101a5",
        "48c14467e5cf9e51870511feb72c89688e82dd74523142c0538b663e193ac2a7",
    ),
    "timm/mobilenetv4_conv_small.e2400_r224_in1k": Revision(
        "331fb803779522b685cf942e15f914fb6741c1eb",
        "7a7102ec18f62bbfb555b6fe829bbb5af749516b84174926c29ffdfdfc03aec4",
    ),
    "timm/resnet18.a1_in1k": Revision(
        "491b427b45c94c7fb0e78b5474cc919aff584bbf",
        "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
    ),
    "timm/resnet18.tv_in1k": Revision(
        "bbd144b3e5565108aad885f145491d11bc6ce807",
        "694f673df6520a3158624e8a89af086f59923ee4cd7436fe5bc3bc71d295ad81",
    ),
}
_FILE_NAME = "model.safetensors"
# `owner/name` could be a mistyped relative path, so any other repository needs this scheme.
_REPOSITORY_URI = re.compile(r"hf://(\w[\w.-]*/\w[\w.-]*)(?:@(\w[\w.-]*))?", re.ASCII)


def fetch_weights(name: str, advice: str) -> dict[str, Tensor]:
    """Load the tensors of a local safetensors file, or of a model that is downloaded once.

    Args:
        name: A path, a key of `PINNED_REVISIONS`, or `hf://owner/name[@revision]`.
        advice: The end of the error message if the weights are unavailable.
    """
    try:
        return safetensors.torch.load_file(_resolve_path(name, advice))
    except safetensors.SafetensorError as error:
        raise CapsightError(f"{name}: damaged, or not a safetensors file ({error})") from error


def _resolve_path(name: str, advice: str) -> Path:
    if Path(name).is_file():
        return Path(name)
    if not (
        match := _REPOSITORY_URI.fullmatch(f"hf://{name}" if name in PINNED_REVISIONS else name)
    ):
        raise CapsightError(
            f"{name}: no such file; name a model on Hugging Face as hf://owner/name, {advice}"
        )
    repository, revision_name = match.groups()
    default_revision = PINNED_REVISIONS.get(repository, Revision("main"))
    try:
        return _fetch_revision(
            repository, Revision(revision_name) if revision_name else default_revision
        )
    except Exception as error:  # the HTTP client's errors have no common base class
        if isinstance(error, CapsightError) or is_disk_full(error):
            raise
        raise CapsightError(
            f"cannot fetch {name} from huggingface.co ({type(error).__name__}); check the name "
            f"and the connection, {advice}"
        ) from error


def _fetch_revision(repository: str, revision: Revision) -> Path:
    """Return a verified copy from the Hugging Face cache or our own, downloading it if needed."""
    from huggingface_hub import cached_assets_path, hf_hub_url, try_to_load_from_cache
    from huggingface_hub.file_download import http_get

    cached = try_to_load_from_cache(repository, _FILE_NAME, revision=revision.name)
    if isinstance(cached, str) and _has_checksum(Path(cached), revision.sha256):
        return Path(cached)
    path = cached_assets_path("capsight", repository, revision.name) / _FILE_NAME
    if path.is_file() and _has_checksum(path, revision.sha256):
        return path
    remove_partial_files(path.parent)
    url = hf_hub_url(repository, _FILE_NAME, revision=revision.name)
    with atomic_write(path) as temporary_path:
        with temporary_path.open("wb") as file:
            http_get(url, file, headers={"user-agent": "capsight"}, displayed_filename=repository)
        if not _has_checksum(temporary_path, revision.sha256):
            raise CapsightError(f"{url}: the download does not have SHA-256 {revision.sha256}")
    return path


def _has_checksum(path: Path, sha256: str | None) -> bool:
    return sha256 is None or hash_file(path) == sha256
