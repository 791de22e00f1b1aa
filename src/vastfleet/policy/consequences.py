"""Previews what a change would do, by running the guard, the effects and maintenance on a copy of the snapshot."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from vastfleet.common.errors import ActionRejectedError
from vastfleet.config.settings import Settings
from vastfleet.domain.actions import Action, Retire
from vastfleet.domain.changes import Removal
from vastfleet.domain.daily_budget import record_hourly_limit
from vastfleet.domain.directives import Directive
from vastfleet.domain.events import Actor
from vastfleet.domain.instance import Instance
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.policy.effects import compute_effects
from vastfleet.policy.fleet_diff import FleetDiff
from vastfleet.policy.guard import find_rejection
from vastfleet.policy.maintenance import plan_maintenance
from vastfleet.policy.takeover import exclude_rival_instances

MAX_MAINTENANCE_PASSES = 3  # overcharges, then limits, then the other checks


@dataclass(frozen=True, slots=True, kw_only=True)
class Consequences:
    lines: Sequence[str]  # one sentence for each consequence
    destroyed_ids: frozenset[str] = frozenset()  # the launch ids that are destroyed, immediately or after a drain
    interrupted_ids: frozenset[str] = frozenset()  # the launch ids that lose their work in progress
    blocked_machine_ids: frozenset[int] = frozenset()  # that are used despite their block
    capacity_change: float = 0.0  # proofs per hour, including instances that are warming up
    spend_change_dph: float = 0.0  # once every drain has ended
    rejections: Sequence[ActionRejectedError] = ()  # the other fields exclude the rejected actions

    @property
    def text(self) -> str:
        return " ".join([*(f"{rejection}." for rejection in self.rejections), *self.lines])

    def is_within(self, shown: Consequences) -> bool:
        """Return True if a confirmation of `shown` covers these consequences. Rates and totals may have drifted."""
        return (
            self.destroyed_ids <= shown.destroyed_ids
            and self.interrupted_ids <= shown.interrupted_ids
            and self.blocked_machine_ids <= shown.blocked_machine_ids
            and len(self.rejections) >= len(shown.rejections)
        )


_NO_REMOVAL = Consequences(lines=("No instance is destroyed to meet a limit.",))


def preview_actions(actions: Iterable[Action], actor: Actor, snapshot: FleetSnapshot) -> Consequences:
    """Each action is validated against the state that the earlier ones leave, as when they are submitted in turn."""
    after, rejections = snapshot, []
    for step, action in enumerate(actions):
        if rejection := find_rejection(action, actor, after):
            rejections.append(rejection)
        else:
            after = _apply_actions([action], actor, after, step)
    return replace(_build_consequences(FleetDiff(snapshot, after)), rejections=rejections)


def preview_settings(settings: Settings, snapshot: FleetSnapshot) -> Consequences:
    """Return what maintenance would do because of `settings`, beyond what it does under the current ones."""
    if settings.limits == snapshot.settings.limits:  # no other live setting makes maintenance remove an instance
        return _NO_REMOVAL
    before, after = _run_maintenance(snapshot), _run_maintenance(apply_settings(settings, snapshot))
    consequences = _build_consequences(FleetDiff(before, after))
    if not consequences.destroyed_ids:
        return replace(consequences, lines=_NO_REMOVAL.lines)
    example = after.instances[min(consequences.destroyed_ids)]
    return replace(
        consequences, lines=[*consequences.lines, f"The reason for {example.name}: {example.retire_reason}."]
    )


def preview_shutdown(snapshot: FleetSnapshot) -> Consequences:
    runtime_settings = replace(snapshot.runtime_settings, is_paused=True, is_shutting_down=True)
    consequences = _build_consequences(
        FleetDiff(snapshot, _run_maintenance(replace(snapshot, runtime_settings=runtime_settings)))
    )
    if not snapshot.demand.reading.keep_warm:
        return consequences
    warning = (
        "Queued Snark market jobs miss their time limit, at 50 unpaid proofs each."
        " To avoid that, first disable the market in Curio and wait for its jobs to finish."
    )
    return replace(consequences, lines=[*consequences.lines, warning])


def apply_settings(settings: Settings, snapshot: FleetSnapshot) -> FleetSnapshot:
    """Return `snapshot` as it would be just after a change to `settings`."""
    runtime_settings, workload = snapshot.runtime_settings, settings.workload
    history = record_hourly_limit(runtime_settings.hourly_limits, settings.limits.max_spend_per_hour, snapshot.now)
    offers = [each for each in snapshot.account.offers if each.matches_filters(workload.gpu_names, workload.countries)]
    return replace(
        snapshot,
        settings=settings,
        runtime_settings=replace(runtime_settings, hourly_limits=history),
        account=replace(snapshot.account, offers=offers),
    )


def _build_consequences(diff: FleetDiff) -> Consequences:
    return Consequences(
        lines=diff.describe_changes(),
        destroyed_ids=frozenset(instance.launch_id for instance in diff.destroyed),
        interrupted_ids=frozenset(instance.launch_id for instance in diff.interrupted),
        blocked_machine_ids=frozenset(each for each in diff.added_machine_ids if each in diff.after.avoid_directives),
        capacity_change=diff.after.projected_capacity - diff.before.projected_capacity,
        spend_change_dph=diff.spend_change_dph,
    )


def _run_maintenance(snapshot: FleetSnapshot) -> FleetSnapshot:
    """Apply maintenance's removals without the guard, which only delays those that are voluntary."""
    for _ in range(MAX_MAINTENANCE_PASSES):
        removals = [each for each in plan_maintenance(exclude_rival_instances(snapshot)) if isinstance(each, Retire)]
        if not removals:
            break
        snapshot = _apply_actions(removals, Actor.MAINTENANCE, snapshot)
    return snapshot


def _apply_actions(actions: Sequence[Action], actor: Actor, snapshot: FleetSnapshot, step: int = 0) -> FleetSnapshot:
    """`actions` must not depend on each other. `step` makes the id of a new instance or directive unique."""
    instances, directives = dict(snapshot.instances), {directive.id: directive for directive in snapshot.directives}
    for action in actions:
        for change in compute_effects(action, actor, snapshot, f"preview-{step}"):
            match change:
                case Instance():
                    instances[change.launch_id] = change
                case Directive():
                    directives[change.id] = change
                case Removal():
                    directives.pop(change.record.id, None)
    return replace(snapshot, instances=instances, directives=list(directives.values()))
