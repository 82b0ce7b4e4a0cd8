"""Recipes and experiments: a shipped one by name, or a file by path."""

import json
import os
import tomllib
from pathlib import Path
from typing import Any

from capsight import limits
from capsight.errors import CapsightError, create_unknown_name_error, format_error


def list_settings_names(shipped_directory: Path) -> list[str]:
    return sorted(path.stem for path in shipped_directory.glob("*.toml"))


def read_settings(kind: str, name: str, shipped_directory: Path) -> dict[str, Any]:
    """Read a TOML file, or a run's recipe.json. `kind` names the settings in errors."""
    path = (
        shipped_directory / f"{name}.toml"
        if name in list_settings_names(shipped_directory)
        else Path(name)
    )
    if not os.path.isfile(path):  # noqa: PTH113  # False for an invalid path too
        raise create_unknown_name_error(kind, name, list_settings_names(shipped_directory))
    try:
        text = limits.check_file_size(path, limits.SETTINGS_BYTES).read_text("utf-8-sig")
        return {**json.loads(text)} if path.suffix == ".json" else tomllib.loads(text)
    except (ValueError, TypeError, RecursionError) as error:
        expected = "a JSON object" if path.suffix == ".json" else "TOML"
        raise CapsightError(f"{name}: not {expected} in UTF-8: {error}") from error
    except OSError as error:
        raise CapsightError(format_error(error)) from error
