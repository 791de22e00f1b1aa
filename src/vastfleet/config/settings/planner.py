"""The planner's defaults that an operator can override."""

from vastfleet.config.settings.section import Section


class PlannerSettings(Section):
    bids: bool | None = None
    """Rent interruptible instances if they cost less. By default only in `relay` mode, where a retry is free."""
    always_benchmark: bool = False
    """Benchmark every unmeasured machine. By default, `relay` mode measures it on queued work instead."""
    stop_without_schedule: bool = False
    """Stop instances even if vast.ai refuses to schedule their start. If the manager dies, their disks keep billing."""
