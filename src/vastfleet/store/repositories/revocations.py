"""One empty file for each revoked credential. It outlasts a failed database write and a restored backup."""

import contextlib
import logging
import time
from pathlib import Path

log = logging.getLogger(__name__)


class RevocationFiles:
    """Each `kind` of credential has a subdirectory. With no `directory`, nothing is recorded."""

    def __init__(self, directory: Path | None, kind: str) -> None:
        self._directory = directory / kind if directory else None

    def create_directory(self) -> None:
        """Call this in advance, because a full disk may still take an empty file."""
        if self._directory:
            with contextlib.suppress(OSError):
                self._directory.mkdir(0o700, parents=True, exist_ok=True)

    def add_revocation(self, name: str) -> None:
        if self._directory:
            self.create_directory()
            try:
                (self._directory / name).touch()
            except OSError as error:
                log.warning("Cannot record a revocation in %s: %s", self._directory, error.strerror)

    def list_names(self) -> set[str]:
        return {path.name for path in self._list_paths()}

    def prune_files(self, max_age_s: float) -> None:
        for path in self._list_paths():
            with contextlib.suppress(OSError):
                if path.stat().st_mtime < time.time() - max_age_s:
                    path.unlink()

    def _list_paths(self) -> list[Path]:
        return list(self._directory.glob("*")) if self._directory else []
