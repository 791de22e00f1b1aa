"""Rule 12 for a manager without any history: instances that it finds may belong to a lost or a second manager."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from vastfleet.common.text import to_single_line
from vastfleet.config.identity import FleetIdentity
from vastfleet.domain.alerts import AlertCondition
from vastfleet.domain.provider import ProviderInstance
from vastfleet.domain.runtime_settings import RuntimeSettings
from vastfleet.domain.snapshot import FleetSnapshot

_LAUNCHED_LABEL = re.compile(r"(?P<name>[^:]+):(?P<fleet_id>[0-9a-f]+):[0-9a-f-]{36}")


def apply_first_listing(
    rows: Sequence[ProviderInstance], identity: FleetIdentity, snapshot: FleetSnapshot
) -> RuntimeSettings:
    """Return the runtime settings, paused if another manager launched any of `rows` with this fleet's id or name."""
    recorded_ids = {instance.launch_id for instance in snapshot.recent_instances}
    unrecorded = (row for row in rows if identity.parse_label(row.label) not in recorded_ids)
    labels = filter(None, (_LAUNCHED_LABEL.fullmatch(row.label) for row in unrecorded))
    name, own_id = snapshot.settings.fleet.name, identity.fleet_id
    fleet_ids = {label["fleet_id"] for label in labels if label["name"] == name or label["fleet_id"] == own_id}
    if not fleet_ids:
        return snapshot.runtime_settings
    former_ids = tuple(sorted(fleet_ids - {own_id}))
    return replace(snapshot.runtime_settings, is_paused=True, is_takeover_pending=True, former_fleet_ids=former_ids)


def exclude_rival_instances(snapshot: FleetSnapshot) -> FleetSnapshot:
    """Return what maintenance may act on. Only the operator's shutdown covers another manager's instances."""
    rival_ids = snapshot.account.rival_ids
    if not rival_ids or snapshot.runtime_settings.is_shutting_down:
        return snapshot
    return replace(snapshot, instances={key: each for key, each in snapshot.instances.items() if key not in rival_ids})


def get_fleet_id(row: ProviderInstance) -> str:
    return row.label.partition(":")[2].partition(":")[0]


def describe_former_instances(snapshot: FleetSnapshot) -> str | None:
    """Return None unless an instance from before this fleet's identity file still bills."""
    former_ids = snapshot.runtime_settings.former_fleet_ids
    rows = [row for row in snapshot.account.foreign_instances if get_fleet_id(row) in former_ids]
    return describe_unmanaged_instances(rows) if rows else None


def describe_unmanaged_instances(rows: Sequence[ProviderInstance]) -> str:
    names = _join_names(f"#{row.provider_instance_id}" for row in rows)
    options = " ".join(f"--fleet-id {to_single_line(each)}" for each in sorted(set(map(get_fleet_id, rows))))
    return (
        f"This fleet's name is on {names}, still billing under an identity file that is not here. "
        f"Restore that file, or destroy them with `vastfleet shutdown {options}`."
    )


def get_takeover_conditions(snapshot: FleetSnapshot) -> Iterator[AlertCondition]:
    if snapshot.runtime_settings.is_takeover_pending:
        message = "This manager has no records, and found instances with the fleet's id or name, so it neither rents "
        message += "nor scales down. If another `serve` manages them, stop this one. If not, run `vastfleet resume`."
        yield AlertCondition("takeover", "critical", message)
    if description := describe_former_instances(snapshot):
        yield AlertCondition("former_fleet", "critical", description)
    if rival_ids := snapshot.account.rival_ids:
        names = _join_names(each.name for each in snapshot.instances.values() if each.launch_id in rival_ids)
        message = f"Another `serve` with this identity file manages {names}. "
        message += "This one leaves them alone and rents nothing. Stop one of the two."
        yield AlertCondition("second_manager", "critical", message)


def _join_names(names: Iterable[str]) -> str:
    return to_single_line(", ".join(names))
