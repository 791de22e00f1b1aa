"""Creates and revokes named tokens, and resolves a token to its principal."""

import hashlib
import hmac
import secrets
from pathlib import Path

from vastfleet.common.errors import ConflictError, NotFoundError
from vastfleet.common.text import to_single_line
from vastfleet.control.state import FleetState
from vastfleet.domain.events import Actor, Event
from vastfleet.policy.access import Permission, Principal, Role, require_permission
from vastfleet.store.repositories.tokens import TokenRecord, TokenRepository

FLEET_PRINCIPAL = Principal(name="operator", role=Role.OPERATOR)
MAX_TOKEN_COUNT = 1000


class TokenService:
    """`fleet_token` is from VASTFLEET_TOKEN or the .token file. It is an operator's, and needs no database."""

    def __init__(self, state: FleetState, fleet_token: str, revocation_directory: Path | None = None) -> None:
        self._state = state
        self.fleet_token = fleet_token
        self.repository = TokenRepository(state.store.database, revocation_directory)

    def authenticate_token(self, token: str) -> Principal | None:
        if hmac.compare_digest(token.encode(), self.fleet_token.encode()):
            return FLEET_PRINCIPAL
        return self.find_principal(_compute_digest(token))

    def find_principal(self, token_id: str) -> Principal | None:
        """Return None once the token is revoked."""
        if token_id == FLEET_PRINCIPAL.token_id:
            return FLEET_PRINCIPAL
        record = self.repository.tokens.get(token_id)
        return Principal(name=record.name, role=record.role, token_id=token_id) if record else None

    def list_tokens(self) -> list[TokenRecord]:
        require_permission(Permission.WRITE)
        return list(self.repository.tokens.values())

    def create_token(self, name: str, role: Role) -> tuple[str, TokenRecord]:
        """Return the token, which cannot be retrieved later, and its record."""
        creator = require_permission(Permission.WRITE)
        if name.casefold() == FLEET_PRINCIPAL.name:
            raise ConflictError(f"the name {name} is reserved for the fleet's own token")
        if self._find_token_id(name):
            raise ConflictError(f"a token named {name} exists; revoke it first, or choose another name")
        if len(self.repository.tokens) >= MAX_TOKEN_COUNT:
            raise ConflictError(f"there are {MAX_TOKEN_COUNT} tokens; revoke some first")
        token = f"vf_{secrets.token_urlsafe(32)}"
        record = TokenRecord(name=name, role=role, created_at=self._state.clock.now(), created_by=creator.name)
        self.repository.add_token(_compute_digest(token), record)
        self._record_event("Created", record)
        return token, record

    def revoke_token(self, name: str) -> None:
        """Also ends the token's dashboard sessions and login links."""
        require_permission(Permission.WRITE)
        if name.casefold() == FLEET_PRINCIPAL.name:
            raise ConflictError("to replace the fleet's own token, change VASTFLEET_TOKEN or the .token file")
        if not (token_id := self._find_token_id(name)):
            raise NotFoundError(f"there is no token named {to_single_line(name)}; `vastfleet tokens list` lists them")
        record = self.repository.tokens[token_id]
        self.repository.remove_token(token_id)
        self._record_event("Revoked", record)

    def _find_token_id(self, name: str) -> str | None:
        tokens = self.repository.tokens.items()
        return next((token_id for token_id, each in tokens if each.name.casefold() == name.casefold()), None)

    def _record_event(self, verb: str, record: TokenRecord) -> None:
        message, data = f"{verb} the {record.role} token {record.name}", {"name": record.name, "is_untrusted": False}
        event = Event(at=self._state.clock.now(), kind="token", actor=Actor.OPERATOR, message=message, data=data)
        self._state.commit(event)


def _compute_digest(token: str) -> str:
    """A token has 256 random bits, so it needs no salt and no slow hash."""
    return hashlib.sha256(token.encode()).hexdigest()
