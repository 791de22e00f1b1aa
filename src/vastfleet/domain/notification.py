"""Messages to the operator."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, Protocol

from vastfleet.common.errors import UnavailableError
from vastfleet.common.text import format_count, to_single_line
from vastfleet.common.units import MINUTE, format_duration
from vastfleet.domain.alerts import Alert

type NotificationLevel = Literal["info", "success", "warning", "failure"]

MAX_LINE_COUNT = 15
MAX_LINE_LENGTH = 400

# By alert status, most severe first.
_LEVELS: dict[str, NotificationLevel] = {"critical": "failure", "warning": "warning", "cleared": "success"}
_PLURALS = {"critical": "critical", "warning": "warnings", "cleared": "cleared"}


@dataclass(frozen=True, slots=True)
class Notification:
    title: str
    body: str
    level: NotificationLevel = "info"


class NotificationError(UnavailableError):
    """The message contains no part of the channel's URL, which is a secret."""


class Channel(Protocol):
    @property
    def name(self) -> str:
        """Contains no secret, as in "Slack"."""

    async def send_notification(self, notification: Notification) -> None:
        """Raises NotificationError."""


def build_digest(fleet_name: str, alerts: Iterable[Alert], now: float) -> Notification:
    """Return one notification for all of `alerts`, most severe first."""
    ranked = sorted(alerts, key=lambda alert: (list(_LEVELS).index(_get_status(alert)), alert.raised_at))
    counts = Counter(map(_get_status, ranked))
    summary = ", ".join(format_count(count, status, _PLURALS[status]) for status, count in counts.items())
    lines = [_format_line(alert, now) for alert in ranked[:MAX_LINE_COUNT]]
    if len(ranked) > MAX_LINE_COUNT:
        lines.append(f"And {len(ranked) - MAX_LINE_COUNT} more; see `vastfleet status`.")
    return Notification(f"vastfleet {fleet_name}: {summary}", "\n".join(lines), _LEVELS[_get_status(ranked[0])])


def _get_status(alert: Alert) -> str:
    return alert.severity if alert.cleared_at is None else "cleared"


def _format_line(alert: Alert, now: float) -> str:
    duration = (alert.cleared_at or now) - alert.raised_at
    suffix = f" {'after' if alert.cleared_at else 'for'} {format_duration(duration)}" if duration >= MINUTE else ""
    return f"{_get_status(alert).upper()}{suffix}: {to_single_line(alert.message, MAX_LINE_LENGTH)}"
