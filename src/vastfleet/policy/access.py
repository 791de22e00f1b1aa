"""Roles, and the one check that enforces them for the API, the dashboard and MCP.

Each entry point runs its request under `act_as`, so that no service needs a parameter for the caller.
"""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, replace
from enum import StrEnum

from vastfleet.common.errors import ForbiddenError
from vastfleet.domain.actions import Decision
from vastfleet.domain.events import Actor, Event


class Role(StrEnum):
    VIEWER = "viewer"
    OPERATOR = "operator"
    METRICS = "metrics"


class Permission(StrEnum):
    """The values appear in messages."""

    SCRAPE = "read the metrics"
    READ = "read the fleet's state"
    WRITE = "make changes or manage access"


_PERMISSIONS = {
    Role.METRICS: {Permission.SCRAPE},
    Role.VIEWER: {Permission.SCRAPE, Permission.READ},
    Role.OPERATOR: set(Permission),
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Principal:
    name: str
    role: Role
    token_id: str = ""  # of a named token; unlike its name, never reused

    def has_permission(self, permission: Permission) -> bool:
        return permission in _PERMISSIONS[self.role]


_current_principal: ContextVar[Principal | None] = ContextVar("principal", default=None)


@contextlib.contextmanager
def act_as(principal: Principal | None) -> Iterator[None]:
    """Tasks that start in this context inherit `principal`."""
    with _current_principal.set(principal):
        yield


def get_principal() -> Principal | None:
    """Return None in the manager's own tasks and in a worker's request."""
    return _current_principal.get()


def require_permission(permission: Permission) -> Principal:
    """Return the current principal, or raise ForbiddenError if there is none or its role lacks `permission`."""
    if (principal := get_principal()) is None:
        raise ForbiddenError(f"a token is required to {permission}")
    if not principal.has_permission(permission):
        raise ForbiddenError(f"Refused: {principal.name} has the {principal.role} role, which cannot {permission}")
    return principal


def authorize_change[T](change: T) -> T:
    """Return `change`, with the current principal's name if it is a history record that the principal caused.

    Raise ForbiddenError if the principal may not write, even where an entry point has not checked.
    """
    if get_principal() is None:
        return change
    name = require_permission(Permission.WRITE).name
    if isinstance(change, Event) and change.actor is not Actor.MAINTENANCE:
        return replace(change, data={**change.data, "user": name})
    if isinstance(change, Decision) and change.outcome != "expired":
        return replace(change, user=name)
    return change
