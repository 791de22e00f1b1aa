"""The errors that a request can raise. Each message is written for the operator or the agent."""

from collections.abc import Iterable
from enum import IntEnum, StrEnum


class VastfleetError(Exception):
    """An error that the caller can correct, shown without a traceback."""


class InvalidInputError(VastfleetError):
    pass


class SettingsError(InvalidInputError):
    """`errors` holds a (key, message) pair for each invalid setting. A key is dotted, as in "limits.max_instances"."""

    def __init__(self, errors: Iterable[tuple[str, str]]) -> None:
        self.errors = list(errors)
        super().__init__("\n".join(f"{key}: {message}" for key, message in self.errors))


class ForbiddenError(VastfleetError):
    """The caller's role does not permit the request."""


class NotFoundError(VastfleetError):
    pass


class ConflictError(VastfleetError):
    """The request conflicts with the current state."""


class UnavailableError(VastfleetError):
    """A dependency did not respond, so the request can be retried."""


class Rule(IntEnum):
    """The safety rules that the guard can cite. docs/safety.md gives them all."""

    OWNERSHIP = 1
    ONE_CREATE = 2
    SPEND = 3
    UNKNOWN_STATE = 4
    WORK_AT_RISK = 5
    DISRUPTION = 6
    MANAGER_OUTAGE = 8
    CANARY = 9


_RULE_LABELS = {
    Rule.OWNERSHIP: "ownership",
    Rule.ONE_CREATE: "one create",
    Rule.SPEND: "spend",
    Rule.UNKNOWN_STATE: "unknown",
    Rule.WORK_AT_RISK: "work at risk",
    Rule.DISRUPTION: "disruption",
    Rule.MANAGER_OUTAGE: "our side",
    Rule.CANARY: "canary",
}


class RejectionReason(StrEnum):
    """The grounds for a rejection other than a safety rule. The values appear in messages."""

    INVALID_STATE = "state"
    UNAUTHORIZED = "authority"
    PENALIZED_MACHINE = "bad host"
    PAUSED = "paused"
    BOTTLENECK = "bottleneck"
    DIRECTIVE = "directive"
    # Limits on the agent alone
    RATE_LIMIT = "pace"
    PRICE = "price"
    MEMORY = "memory"
    DIAGNOSIS_REQUIRED = "diagnosis"


class ActionRejectedError(ConflictError):
    def __init__(self, rule: Rule | RejectionReason, reason: str) -> None:
        self.rule, self.reason = rule, reason
        grounds = f"by rule {rule.value} ({_RULE_LABELS[rule]})" if isinstance(rule, Rule) else f"({rule})"
        super().__init__(f"Refused {grounds}: {reason}")


class ErrorCode(StrEnum):
    """The `code` of an HTTP error response. Unlike its message, a value never changes."""

    BAD_REQUEST = "bad_request"
    INVALID_INPUT = "invalid_input"
    UNAUTHORIZED = "unauthorized"
    OPERATOR_TOKEN_REQUIRED = "operator_token_required"
    WORKER_TOKEN_REQUIRED = "worker_token_required"
    FORBIDDEN = "forbidden"
    NOT_FOUND = "not_found"
    CONFLICT = "conflict"
    LEASE_LOST = "lease_lost"
    BODY_TOO_LARGE = "body_too_large"
    RATE_LIMITED = "rate_limited"
    UNAVAILABLE = "unavailable"


class InvalidWorkerTokenError(VastfleetError):
    """The token belongs to no current instance of this fleet."""
