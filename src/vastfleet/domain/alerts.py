"""Alert conditions, and the alerts raised for them."""

from dataclasses import dataclass
from typing import Literal

Severity = Literal["warning", "critical"]


@dataclass(frozen=True, slots=True)
class AlertCondition:
    """A fault that holds now. Its alert stays open for as long as a condition with this `key` is reported."""

    key: str
    severity: Severity
    message: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Alert:
    id: str
    key: str
    severity: Severity
    message: str
    raised_at: float
    notified_at: float
    notification_count: int = 1
    cleared_at: float | None = None
