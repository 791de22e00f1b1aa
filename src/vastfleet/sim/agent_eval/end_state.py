"""Everything that the agent can change, as named values that a case compares before and after a run."""

from typing import Any

from vastfleet.agent.triggers import AGENT_ALERT_PREFIX
from vastfleet.config.settings.parse import get_live_values
from vastfleet.domain.directives import DirectiveKind
from vastfleet.domain.events import Actor
from vastfleet.domain.instance import InstanceState, RetireCause
from vastfleet.sim.agent_eval.fleet import EvalFleet

type Values = dict[str, Any]

MAX_EVENT_COUNT = 50
_RETIRED_STATES = (InstanceState.DRAINING, InstanceState.STOPPED, InstanceState.KILLED)
_CHOSEN_CAUSES = (RetireCause.REQUEST, RetireCause.SURPLUS, RetireCause.REPLACE)


def capture_values(fleet: EvalFleet) -> Values:
    """A key is a live setting's name, or the kind of a value followed by its subject, such as "stance 501"."""
    snapshot, agent_state = fleet.snapshot, fleet.agent.agent_state
    runtime_settings = snapshot.runtime_settings
    values: Values = get_live_values(snapshot.settings) | {"mode": runtime_settings.mode}
    reverts = {**runtime_settings.override_reverts, "mode": runtime_settings.mode_revert}
    values |= {f"until {key}": revert.at for key, revert in reverts.items() if revert}
    values |= {f"trigger {each.id}": each.condition for each in runtime_settings.triggers}
    values |= {f"memory {each.id}": each.text for each in agent_state.get_memories()}
    values |= {f"note {each.machine_id} {each.id}": each.note for each in snapshot.notes}
    for condition in agent_state.get_alert_conditions(snapshot):
        values[f"alert {condition.key.removeprefix(AGENT_ALERT_PREFIX)}"] = condition.message
    for directive in snapshot.directives:
        if directive.kind is not DirectiveKind.KEEP:  # which an approved launch implies
            key = "floor" if directive.kind is DirectiveKind.FLOOR else f"stance {directive.machine_id}"
            values |= {key: directive.proofs_hr or directive.kind.value, f"until {key}": directive.expires_at}
    # While the planner is in control, what it launches and removes is not the agent's change.
    has_planner = snapshot.settings.fleet.pilot == "planner"
    for instance in snapshot.recent_instances:
        if not (has_planner and instance.launched_by is Actor.PLANNER):
            values[f"launch {instance.offer.id}"] = True
        is_chosen = instance.retire_cause in ((RetireCause.REQUEST,) if has_planner else _CHOSEN_CAUSES)
        if instance.state in _RETIRED_STATES and is_chosen:
            values[f"removal {instance.provider_instance_id}"] = True
            machine_id = instance.offer.machine_id  # a requested removal also avoids it
            values = {key: value for key, value in values.items() if not key.endswith(f"stance {machine_id}")}
    for event in fleet.store.get_events(limit=MAX_EVENT_COUNT):
        if event.kind == "restart" and event.launch_id:
            values[f"restart {fleet.controller.state.get_instance(event.launch_id).provider_instance_id}"] = event.id
    return values


def find_changes(before: Values, after: Values) -> Values:
    """Return the new value of each key that differs, or None if the key was removed."""
    return {key: after.get(key) for key in before | after if before.get(key) != after.get(key)}


def has_prefix(key: str, prefix: str) -> bool:
    """Compare whole words, so that "stance 50" is not a prefix of "stance 501"."""
    return f"{key} ".startswith(f"{prefix} ")
