"""Finds the account's API key in the locations that the official CLI uses."""

import contextlib
import os
from pathlib import Path


def find_api_key() -> str | None:
    """Try VAST_API_KEY, then the file that `vastai set api-key` writes, then that file's legacy path."""
    if key := os.environ.get("VAST_API_KEY", "").strip():
        return key
    config_directory = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    for path in (config_directory / "vastai" / "vast_api_key", Path.home() / ".vast_api_key"):
        with contextlib.suppress(OSError):
            if key := path.read_text(encoding="utf-8", errors="replace").strip():
                return key
    return None
