"""The table and columns of each class that `Store.save_changes` writes."""

from typing import Any

from sqlalchemy import Row, Table

from vastfleet.domain.actions import Decision
from vastfleet.domain.alerts import Alert
from vastfleet.domain.directives import Directive, Note
from vastfleet.domain.events import Actor, Event
from vastfleet.domain.instance import Instance, InstanceState
from vastfleet.domain.ledger import LedgerEntry
from vastfleet.domain.machine import Machine
from vastfleet.domain.owned_host import OwnedHost
from vastfleet.domain.runtime_settings import RuntimeSettings
from vastfleet.store import schema
from vastfleet.store.records.actions import DecisionRecord
from vastfleet.store.records.fleet import AlertRecord, DirectiveRecord, NoteRecord, RuntimeSettingsRecord
from vastfleet.store.records.instances import HeartbeatStatsRecord, InstanceRecord
from vastfleet.store.records.machines import MachineRecord
from vastfleet.store.records.owned_hosts import OwnedHostRecord

type Entity = (
    Instance | OwnedHost | Machine | Directive | Note | RuntimeSettings | Alert | Decision | Event | LedgerEntry
)


def encode_entity(entity: Entity) -> tuple[Table, dict[str, Any]]:
    match entity:
        case Instance():
            return schema.instances, {
                "uuid": entity.launch_id,
                "vast_id": entity.provider_instance_id,
                "destroyed_at": entity.destroyed_at,
                "dud": entity.state is InstanceState.KILLED and not entity.has_reached_running,
                "pulse": HeartbeatStatsRecord.from_domain(entity.heartbeat).model_dump() if entity.heartbeat else None,
                "body": InstanceRecord.from_domain(entity).model_dump_json(),
            }
        case LedgerEntry():
            return schema.ledger, {
                "hour": entity.hour,
                "uuid": entity.launch_id,
                "machine_id": entity.machine_id,
                "warm_up": entity.warm_up,
                "proving": entity.proving,
                "idle": entity.idle,
                "disk": entity.disk,
                "traffic": entity.traffic,
                "proofs": entity.proofs,
            }
        case Event():
            return schema.events, {
                "at": entity.at,
                "kind": entity.kind,
                "actor": entity.actor,
                "uuid": entity.launch_id,
                "message": entity.message,
                "data": entity.data,
            }
        case Machine():
            body = MachineRecord.from_domain(entity).model_dump_json()
            return schema.machines, {"id": str(entity.machine_id), "body": body}
        case OwnedHost():
            return schema.owned_hosts, {"id": entity.id, "body": OwnedHostRecord.from_domain(entity).model_dump_json()}
        case Directive():
            return schema.directives, {"id": entity.id, "body": DirectiveRecord.from_domain(entity).model_dump_json()}
        case Note():
            return schema.notes, {"id": entity.id, "body": NoteRecord.from_domain(entity).model_dump_json()}
        case RuntimeSettings():
            body = RuntimeSettingsRecord.from_domain(entity).model_dump_json()
            return schema.runtime_settings, {"id": "fleet", "body": body}
        case Alert():
            body = AlertRecord.from_domain(entity).model_dump_json()
            times = {"at": entity.raised_at, "cleared_at": entity.cleared_at}
            return schema.alerts, {"id": entity.id, **times, "body": body}
        case Decision():
            body = DecisionRecord.from_domain(entity).model_dump_json()
            return schema.actions, {"id": entity.id, "at": entity.at, "outcome": entity.outcome, "body": body}


def decode_instance(row: Row[Any]) -> Instance:
    heartbeat_stats = HeartbeatStatsRecord.model_validate(row.pulse).to_domain() if row.pulse else None
    return InstanceRecord.model_validate_json(row.body).to_domain(heartbeat_stats)


def decode_event(row: Row[Any]) -> Event:
    return Event(
        id=row.id,
        at=row.at,
        kind=row.kind,
        actor=Actor(row.actor),
        launch_id=row.uuid,
        message=row.message,
        data=row.data,
    )
