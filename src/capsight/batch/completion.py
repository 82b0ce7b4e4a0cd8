"""Records of finished jobs, from which `skip_existing` decides."""

import hashlib
import importlib.metadata
import json
import os
from collections.abc import Mapping
from pathlib import Path

from capsight.batch.job import Options
from capsight.files.atomic import write_file
from capsight.files.hashing import hash_file
from capsight.files.outputs import RECORD_DIRECTORY
from capsight.formats.source_info import hash_content, hash_path
from capsight.weights.header import SHIPPED_MODELS, get_weights_path


def compute_fingerprint(options: Options) -> str:
    """A hash of the options, of the files that they name, and of Capsight's version."""
    models = (
        get_weights_path(name) if name in SHIPPED_MODELS else Path(name)
        for name in options.list_models()
    )
    # A missing file is reported when the task is created.
    digests = [hash_file(path) for path in (*models, *options.list_files()) if path.is_file()]
    versions = [each.version for each in importlib.metadata.distributions(name="capsight")]
    description = ascii((versions, options, digests))
    return hashlib.sha256(description.encode()).hexdigest()


class CompletionRecord:
    """What the last job on `source` read, and what it wrote into `directory`."""

    def __init__(self, directory: Path, source: Path, fingerprint: str) -> None:
        self._directory, self._source, self._fingerprint = directory, source, fingerprint
        # Links to one file are separate inputs if their names differ.
        key = hashlib.sha256(os.fsencode(f"{hash_path(source)}{source.name}")).hexdigest()[:32]
        self._path = directory / RECORD_DIRECTORY / f"job-{key}"

    def write(self, source_sha256: str, result_name: str, digests: Mapping[str, str]) -> None:
        """`digests` has the SHA-256 of each output, by name."""
        content = {
            "fingerprint": self._fingerprint,
            "source_sha256": source_sha256,
            "result": result_name,
            "files": dict(digests),
        }
        write_file(self._path, json.dumps(content).encode())

    def find_result(self) -> Path | None:
        """The JSON result, if the fingerprint, the input and every output are unchanged."""
        try:
            content, directory = json.loads(self._path.read_bytes()), self._directory
            is_complete = (
                content["fingerprint"] == self._fingerprint
                and all(
                    hash_file(directory / name) == sha for name, sha in content["files"].items()
                )
                and hash_content(self._source) == content["source_sha256"]
            )
            return directory / content["result"] if is_complete else None
        except OSError, ValueError, LookupError, TypeError, AttributeError:
            return None
