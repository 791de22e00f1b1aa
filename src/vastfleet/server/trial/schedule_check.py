"""Tests whether vast.ai accepts a scheduled start, without which the planner destroys instead of stopping."""

import contextlib
from typing import Literal, NamedTuple

from vastfleet.common.units import DAY
from vastfleet.domain.provider import Provider, ProviderError, ScheduleRefusedError
from vastfleet.domain.scheduled_job import ScheduledJob

ScheduleOutcome = Literal["accepted", "refused", "unknown"]


class ScheduleCheck(NamedTuple):
    outcome: ScheduleOutcome
    detail: str


NOT_CHECKED = ScheduleCheck("unknown", "the trial ended before the check")


async def check_scheduled_start(provider: Provider, provider_instance_id: int, now: float) -> ScheduleCheck:
    job_id = None
    try:
        job_id = await provider.save_scheduled_job(provider_instance_id, ScheduledJob(action="start", due_at=now + DAY))
    except ScheduleRefusedError as error:
        consequence = "The planner will destroy instead of stopping, unless planner.stop_without_schedule is set."
        return ScheduleCheck("refused", f"{error}. {consequence}")
    except ProviderError as error:
        check = ScheduleCheck("unknown", str(error))
    else:
        check = ScheduleCheck("accepted", "vast.ai stored the job; the trial does not wait for it to run")
    with contextlib.suppress(ProviderError):  # a job for a destroyed instance has no effect
        await provider.delete_scheduled_job(provider_instance_id, job_id)
    return check
