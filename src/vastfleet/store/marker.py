"""The marker: a copy of the runtime settings and owned hosts outside the database, so that they survive its loss."""

import contextlib
import logging
import os
from pathlib import Path
from typing import Protocol

from pydantic import BaseModel

from vastfleet.store.records.fleet import RuntimeSettingsRecord

log = logging.getLogger(__name__)


class MarkedHost(BaseModel):
    """What `hosts add` decided. The rest of an owned host's record is rebuilt from its worker's reports."""

    id: str
    name: str
    machine_id: int
    dph: float


class Marker(BaseModel):
    fleet_id: str = ""
    settings: RuntimeSettingsRecord = RuntimeSettingsRecord()
    hosts: list[MarkedHost] = []
    last_event_id: int = 0  # a database that has not reached it is new, or an older copy
    lost_at: float | None = None  # when such a database was last found
    is_ledger_incomplete: bool = False  # the database lacks spend, as during its outage
    ledger_rebuild_s: float = 0.0  # so that a restart does not extend the wait for charges


class MarkerStore(Protocol):
    def load_marker(self) -> Marker | None: ...

    def save_marker(self, marker: Marker) -> bool:
        """Return False if a pause or shutdown in `marker` could not be saved."""


class MarkerFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        # A full disk usually still accepts an empty file, so these stand in for a marker that cannot be written.
        self._pause_flag, self._shutdown_flag = path.with_suffix(".paused"), path.with_suffix(".shutdown")
        self._is_failing = False

    def load_marker(self) -> Marker | None:
        marker = None
        try:
            marker = Marker.model_validate_json(self._path.read_bytes())
        except FileNotFoundError:
            pass
        except OSError, ValueError:
            log.warning("%s cannot be read and is ignored", self._path)
        for flag in (self._pause_flag, self._shutdown_flag):
            if flag.exists():
                marker = marker or Marker()
                marker.settings.paused, marker.settings.mode_revert = True, None
                marker.settings.shutting_down |= flag is self._shutdown_flag
                marker.settings.pause_changed_at = max(marker.settings.pause_changed_at, flag.stat().st_mtime)
        return marker

    def save_marker(self, marker: Marker) -> bool:
        try:
            self._write_atomically(marker.model_dump_json())
            self._is_failing = False
        except OSError as error:
            if not self._is_failing:
                log.warning("%s cannot be written: %s", self._path, error.strerror)
            self._is_failing = True
        with contextlib.suppress(OSError):
            settings = marker.settings
            for flag, is_set in ((self._pause_flag, settings.paused), (self._shutdown_flag, settings.shutting_down)):
                if is_set and self._is_failing:
                    flag.touch()
                    os.utime(flag, (settings.pause_changed_at, settings.pause_changed_at))
                else:
                    flag.unlink(missing_ok=True)
            return True
        return not self._is_failing

    def _write_atomically(self, text: str) -> None:
        draft = self._path.with_suffix(f".{os.getpid()}.draft")
        try:
            with draft.open("w") as file:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self._path)
        finally:
            draft.unlink(missing_ok=True)
