"""The dashboard's open sessions. Only a stored session is valid, so a lost database revives none."""

import contextlib
import time
from pathlib import Path

from pydantic import BaseModel

from vastfleet.common.units import DAY
from vastfleet.store.database import Database, StoreUnavailableError
from vastfleet.store.repositories.checkpoints import load_checkpoint, save_checkpoint
from vastfleet.store.repositories.revocations import RevocationFiles

SESSION_LIFETIME_S = int(7 * DAY)
MAX_SESSIONS = 1000
_CHECKPOINT_ID = "dashboard_sessions"


class _SessionsRecord(BaseModel):
    expiry_times: dict[str, float]  # by the session's digest, oldest first


class SessionRepository:
    def __init__(self, database: Database, revocation_directory: Path | None = None) -> None:
        self._database = database
        self._revocations = RevocationFiles(revocation_directory, "sessions")
        self._expiry_times: dict[str, float] = {}
        self._has_unsaved_changes = False
        with contextlib.suppress(StoreUnavailableError):
            if record := load_checkpoint(database, _CHECKPOINT_ID, _SessionsRecord):
                self._expiry_times = record.expiry_times
        for digest in self._revocations.list_names() & self._expiry_times.keys():
            del self._expiry_times[digest]
            self._has_unsaved_changes = True
        self._revocations.prune_files(SESSION_LIFETIME_S)

    def has_session(self, digest: str) -> bool:
        return self._expiry_times.get(digest, 0) > time.time()

    def add_session(self, digest: str) -> None:
        unexpired = [(each, at) for each, at in self._expiry_times.items() if self.has_session(each)]
        self._expiry_times = dict([*unexpired, (digest, time.time() + SESSION_LIFETIME_S)][-MAX_SESSIONS:])
        self._has_unsaved_changes = True
        self.save_changes()
        self._revocations.create_directory()

    def remove_session(self, digest: str) -> None:
        self._expiry_times.pop(digest, None)
        self._has_unsaved_changes = True
        self.save_changes()
        self._revocations.add_revocation(digest)

    def save_changes(self) -> None:
        """While the database is unavailable, changes apply in memory, and a later call stores them."""
        if self._has_unsaved_changes:
            with contextlib.suppress(StoreUnavailableError):
                save_checkpoint(self._database, _CHECKPOINT_ID, _SessionsRecord(expiry_times=self._expiry_times))
                self._has_unsaved_changes = False
