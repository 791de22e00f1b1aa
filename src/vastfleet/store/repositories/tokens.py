"""Named tokens. Only their digests are stored, and lookups use memory, so they work during a database outage."""

import contextlib
from pathlib import Path

from pydantic import BaseModel

from vastfleet.policy.access import Role
from vastfleet.store.database import Database, StoreUnavailableError
from vastfleet.store.repositories.checkpoints import load_checkpoint, save_checkpoint
from vastfleet.store.repositories.revocations import RevocationFiles

_CHECKPOINT_ID = "tokens"


class TokenRecord(BaseModel):
    name: str
    role: Role
    created_at: float
    created_by: str


class _TokensRecord(BaseModel):
    tokens: dict[str, TokenRecord] = {}


class TokenRepository:
    def __init__(self, database: Database, revocation_directory: Path | None = None) -> None:
        self._database = database
        self._revocations = RevocationFiles(revocation_directory, "tokens")
        stored = (load_checkpoint(database, _CHECKPOINT_ID, _TokensRecord) or _TokensRecord()).tokens
        revoked_digests = self._revocations.list_names()
        self.tokens = {digest: token for digest, token in stored.items() if digest not in revoked_digests}
        self._has_unsaved_changes = self.tokens != stored

    def add_token(self, digest: str, token: TokenRecord) -> None:
        """Raise StoreUnavailableError rather than issue a token that a restart would lose."""
        self._save_tokens({**self.tokens, digest: token})
        self._revocations.create_directory()

    def remove_token(self, digest: str) -> None:
        del self.tokens[digest]
        self._revocations.add_revocation(digest)
        self._has_unsaved_changes = True
        self.save_changes()

    def save_changes(self) -> None:
        """While the database is unavailable, a revocation applies in memory, and a later call stores it."""
        if self._has_unsaved_changes:
            with contextlib.suppress(StoreUnavailableError):
                self._save_tokens(self.tokens)

    def _save_tokens(self, tokens: dict[str, TokenRecord]) -> None:
        save_checkpoint(self._database, _CHECKPOINT_ID, _TokensRecord(tokens=tokens))
        self.tokens, self._has_unsaved_changes = tokens, False
