"""Dashboard sessions and login links. Each belongs to a token, and ends when that token is revoked."""

import asyncio
import hmac
import secrets
import time

from vastfleet.common.units import HOUR
from vastfleet.control.services.tokens import TokenService
from vastfleet.policy.access import Principal
from vastfleet.store.repositories.sessions import SessionRepository

SAVE_RETRY_INTERVAL_S = 5
LINK_LIFETIME_S = HOUR


class SessionManager:
    """A session is stored as its HMAC under the fleet's token, so every session ends when that token changes."""

    def __init__(self, tokens: TokenService, repository: SessionRepository) -> None:
        self.tokens = tokens
        self._repository = repository
        self._codes: dict[str, tuple[str, float]] = {}  # the token id and expiry time of each login code
        # Cookies ignore the port, and two fleets may share a hostname.
        self.cookie_name = f"vastfleet-{self._compute_signature('cookie')[:8]}"

    def create_login_link(self, principal: Principal) -> str:
        """Return a single-use login path."""
        now, code = time.time(), secrets.token_urlsafe(24)
        self._codes = {each: (token_id, at) for each, (token_id, at) in self._codes.items() if at > now}
        self._codes[code] = principal.token_id, now + LINK_LIFETIME_S
        return f"/login?code={code}"

    def redeem_code(self, code: str) -> Principal | None:
        token_id, expires_at = self._codes.pop(code, ("", 0))
        return self.tokens.find_principal(token_id) if expires_at > time.time() else None

    def create_session(self, principal: Principal) -> str:
        session = f"{principal.token_id}.{secrets.token_urlsafe(32)}"
        self._repository.add_session(self._compute_signature(session))
        return session

    def revoke_session(self, session: str) -> None:
        self._repository.remove_session(self._compute_signature(session))

    def find_principal(self, session: str) -> Principal | None:
        """The signature covers the token id in `session`, so a client cannot change it."""
        is_open = self._repository.has_session(self._compute_signature(session))
        return self.tokens.find_principal(session.rpartition(".")[0]) if is_open else None

    async def retry_saves_forever(self) -> None:
        """Store the logins, logouts and revocations that happened while the database was unavailable."""
        while True:
            self._repository.save_changes()
            self.tokens.repository.save_changes()
            await asyncio.sleep(SAVE_RETRY_INTERVAL_S)

    def _compute_signature(self, payload: str) -> str:
        return hmac.new(self.tokens.fleet_token.encode(), f"dashboard:{payload}".encode(), "sha256").hexdigest()
