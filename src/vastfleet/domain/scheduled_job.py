"""A call that the provider makes by itself later, so that a stopped instance ends even without the manager."""

from dataclasses import dataclass
from typing import Literal

type JobAction = Literal["start", "destroy"]


@dataclass(frozen=True, slots=True, kw_only=True)
class ScheduledJob:
    action: JobAction
    due_at: float
    is_confirmed: bool = False  # a job is stored before its request, whose response may be lost
    provider_job_id: int | None = None
