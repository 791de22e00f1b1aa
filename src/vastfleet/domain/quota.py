"""The proofs that an instance must deliver for the time that work was available to it."""

from enum import IntEnum
from typing import NamedTuple

from vastfleet.common.units import MINUTE

QUOTA_PERIOD = 25 * MINUTE  # of available work; with the polls, an unproductive instance is destroyed within 30


class WorkSupply(IntEnum):
    """The work that is available to one instance."""

    NONE = 0
    PARTIAL = 1  # enough to deliver some proofs
    FULL = 2  # so much that its proofs measure its rate


class QuotaProgress(NamedTuple):
    """Starts again whenever the quota is met. A tuple for speed, since every heartbeat creates one."""

    work_s: float = 0.0  # time with work available
    proofs: float = 0.0  # in PoReps
    met_at: float | None = None
    is_missed: bool = False
