"""Rule 10 for a container that is not running: which job the provider must hold, and when a stop may go without."""

from vastfleet.common.units import HOUR
from vastfleet.config.settings import Settings
from vastfleet.domain.instance import INACTIVE_STATES, WORKING_STATES, Instance
from vastfleet.domain.scheduled_job import JobAction, ScheduledJob
from vastfleet.domain.snapshot import FleetSnapshot

JOB_DELAY = HOUR  # after `timeouts.stopped`, so that a live manager destroys the instance first


def find_missing_job(instance: Instance, settings: Settings) -> ScheduledJob | None:
    """Return the job to create or move, unless the provider has refused one since the last change of state."""
    if instance.state not in INACTIVE_STATES or _is_job_refused(instance):
        return None
    # A started worker destroys its own instance if it is abandoned, but a bid may never win its machine again.
    action: JobAction = "destroy" if instance.is_bid else "start"
    current = instance.scheduled_job
    due_at = instance.state_since + settings.timeouts.stopped + JOB_DELAY
    if current and current.is_confirmed and (current.action, current.due_at) == (action, due_at):
        return None
    return ScheduledJob(action=action, due_at=due_at, provider_job_id=current.provider_job_id if current else None)


def has_obsolete_job(instance: Instance) -> bool:
    """A job stays during a restart, which may fail, and until the provider confirms a destroy."""
    return instance.scheduled_job is not None and (
        instance.state in WORKING_STATES or instance.destroyed_at is not None
    )


def can_stop_without_job(instance: Instance, settings: Settings) -> bool:
    return settings.planner.stop_without_schedule or instance.is_retired_by_operator


def lacks_required_job(instance: Instance, settings: Settings) -> bool:
    """Return True if `instance` must be destroyed, because only the manager would ever end it."""
    is_required = instance.state in INACTIVE_STATES and not can_stop_without_job(instance, settings)
    return is_required and _is_job_refused(instance)


def _is_job_refused(instance: Instance) -> bool:
    return (instance.schedule_refused_at or 0.0) >= instance.state_since


def can_plan_stops(snapshot: FleetSnapshot) -> bool:
    """False for about a day after a refusal, for as long as the refused instance is in `snapshot`."""
    has_refusal = any(each.schedule_refused_at for each in snapshot.recent_instances)
    return snapshot.settings.planner.stop_without_schedule or not has_refusal
