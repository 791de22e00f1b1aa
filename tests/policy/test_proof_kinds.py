"""Which kind an instance gets, when it changes, and how it is judged meanwhile."""

from dataclasses import replace

import pytest

from tests.domain.factories import NOW, make_instance, make_offer, make_settings, make_snapshot
from vastfleet.common.errors import RejectionReason, Rule
from vastfleet.common.units import HOUR, MINUTE
from vastfleet.config.settings.parse import parse_settings
from vastfleet.domain.actions import ChangeProofKind, Launch, Retire
from vastfleet.domain.demand import Batch, Demand, DemandReading, apply_reading
from vastfleet.domain.events import Actor
from vastfleet.domain.instance import BilledUsage, HeartbeatStats, InstanceState, KindChange, RetireCause
from vastfleet.domain.ledger import record_usage
from vastfleet.policy import effects, guard
from vastfleet.policy.alert_conditions import get_alert_conditions
from vastfleet.policy.maintenance import plan_maintenance
from vastfleet.store.records.instances import InstanceRecord

BUSY = HeartbeatStats(NOW, busy=True, proofs=100, last_proof_at=NOW)
TO_SNAP = ChangeProofKind(launch_id="00000001", proof_kind="snap", reason="test")


def make_prover(index, kind, *, idle_s=None, **fields):
    heartbeat = BUSY if idle_s is None else HeartbeatStats(NOW, proofs=100, busy_since=NOW - idle_s)
    return make_instance(index, **{"state_age": 9 * HOUR, "proof_kind": kind, "heartbeat": heartbeat} | fields)


def make_mixed_demand(poreps=(0, 0), snaps=(0, 0)):
    """Each argument is a proof count and the age of those proofs in hours. `max_wait` is 4 hours."""
    porep, snap = ((Batch(1.0, NOW - age_h * HOUR),) * count for count, age_h in (poreps, snaps))
    reading = DemandReading(queued=len(porep + snap), porep_backlog=porep, snap_backlog=snap)
    return Demand(reading=reading, read_at=NOW, backlog=porep + snap, queued_since=NOW - 9 * HOUR)


def make_change(age_s, **fields):
    return KindChange(started_at=NOW - age_s, earlier_download_gb=100, **fields)


def get_changes(*instances, **proofs):
    actions = plan_maintenance(make_snapshot(*instances, demand=make_mixed_demand(**proofs)))
    return [(int(action.launch_id), action.proof_kind) for action in actions]


def launch_instance(snapshot):
    launch = Launch(offer=make_offer(9), expected_rate=50, reason="test")
    return effects.compute_effects(launch, Actor.OPERATOR, snapshot, "new")[0]


@pytest.mark.parametrize(
    ("proofs", "expected_kind"),
    [
        ({}, "porep"),
        ({"snaps": (1, 0)}, "snap"),
        ({"poreps": (100, 0), "snaps": (1, 0)}, "porep"),
        ({"poreps": (100, 0), "snaps": (20, 4)}, "snap"),
    ],
)
def test_launch_gets_kind_under_more_pressure(proofs, expected_kind):
    instance = launch_instance(make_snapshot(demand=make_mixed_demand(**proofs)))

    assert (instance.proof_kind, instance.skip_benchmark) == (expected_kind, expected_kind == "snap")


def test_launch_without_backlog_gets_kind_that_fleet_has_proved():
    assert launch_instance(make_snapshot(make_prover(1, "snap"))).proof_kind == "snap"


def test_launch_outside_relay_mode_has_no_kind():
    sections = {"limits": {"max_spend_per_hour": 9}, "demand": {"source": "fixed"}, "workload": {"mode": "node"}}

    assert launch_instance(make_snapshot(settings=parse_settings(sections))).proof_kind is None


def test_lone_snap_waits_until_its_deadline_needs_a_change():
    assert get_changes(make_prover(1, "porep"), poreps=(100, 1), snaps=(1, 1)) == []
    assert get_changes(make_prover(1, "porep"), poreps=(100, 1), snaps=(1, 3)) == [(1, "snap")]


def test_busy_instance_keeps_its_new_kind_for_cooldown():
    instance = make_prover(1, "snap", kind_change=make_change(HOUR, finished_at=NOW - 30 * MINUTE))

    assert get_changes(instance, poreps=(100, 5), snaps=(100, 5)) == []
    assert get_changes(instance, poreps=(100, 5)) == [(1, "porep")]


def test_idle_instance_changes_only_for_backlog_that_repays_it():
    instances = make_prover(1, "snap", idle_s=10 * MINUTE), make_prover(2, "porep")

    assert get_changes(*instances, poreps=(40, 0)) == []
    assert get_changes(*instances, poreps=(120, 0)) == [(1, "porep")]


def test_instance_without_kind_serves_snap_and_never_changes():
    assert get_changes(make_prover(1, None), make_prover(2, "porep"), poreps=(10, 0), snaps=(1, 3)) == []
    assert guard.find_rejection(TO_SNAP, Actor.MAINTENANCE, make_snapshot(make_prover(1, None)))


def test_only_maintenance_changes_kind():
    snapshot = make_snapshot(make_prover(1, "porep"))

    assert guard.find_rejection(TO_SNAP, Actor.MAINTENANCE, snapshot) is None
    assert guard.find_rejection(TO_SNAP, Actor.AGENT, snapshot).rule is RejectionReason.UNAUTHORIZED


def test_change_is_rejected_and_alerted_if_its_download_exceeds_spend_limit():
    instance = make_prover(1, "porep", offer=make_offer(down_cost=0.02))
    snapshot = make_snapshot(
        instance, settings=make_settings(max_spend_per_hour=2), demand=make_mixed_demand(snaps=(1, 5))
    )

    assert guard.find_rejection(TO_SNAP, Actor.MAINTENANCE, snapshot).rule is Rule.SPEND
    assert "kind_unserved" in [condition.key for condition in get_alert_conditions(snapshot)]


def test_download_of_change_is_reserved_and_then_recorded():
    instance = make_prover(1, "porep", offer=make_offer(down_cost=0.02), usage=BilledUsage(NOW, 0, 0, 100, 100))
    snapshot = effects.preview_action(TO_SNAP, Actor.MAINTENANCE, make_snapshot(instance))
    (changing,) = snapshot.instances.values()
    ready = replace(changing, kind_change=replace(changing.kind_change, finished_at=NOW + MINUTE))

    ready, entries = record_usage(changing, ready, snapshot.settings.workload, NOW + MINUTE)

    assert snapshot.budget.pending_download_cost == pytest.approx(1.8)
    assert sum(entry.traffic for entry in entries) == pytest.approx(1.8)
    assert make_snapshot(ready, now=NOW + HOUR).budget.last_hour_download_cost == pytest.approx(1.8)
    assert make_snapshot(ready, now=NOW + 2 * HOUR).budget.last_hour_download_cost == 0


@pytest.mark.parametrize("state", [InstanceState.RUNNING, InstanceState.STARTING])
@pytest.mark.parametrize(("age_s", "expected_causes"), [(90 * MINUTE, []), (90 * MINUTE + 1, [RetireCause.FAULT])])
def test_change_has_params_timeout(state, age_s, expected_causes):
    changing = make_prover(1, "snap", state=state, idle_s=age_s, kind_change=make_change(age_s))
    snapshot = make_snapshot(changing, make_prover(2, "snap"), demand=make_mixed_demand(snaps=(50, 2)))

    assert [action.cause for action in plan_maintenance(snapshot)] == expected_causes


def test_only_instance_for_urgent_snap_is_not_removed():
    instances = make_prover(1, "snap"), make_prover(2, "porep")
    retire = Retire(launch_id="00000001", cause=RetireCause.SURPLUS, reason="test")
    recent, urgent = (make_snapshot(*instances, demand=make_mixed_demand(snaps=(1, age_h))) for age_h in (0, 3))

    assert guard.find_rejection(retire, Actor.PLANNER, recent) is None
    assert guard.find_rejection(retire, Actor.PLANNER, urgent).rule is Rule.WORK_AT_RISK


def test_snap_counts_as_more_work_than_porep():
    reading = make_mixed_demand(poreps=(10, 0), snaps=(10, 0)).reading

    demand = apply_reading(Demand(read_at=NOW - 1, arrivals=(0.0,)), reading, NOW, delivered_count=0)

    assert sum(demand.arrivals) == pytest.approx(26)
    assert sum(work for _, work in make_snapshot(demand=demand).deadlines) == pytest.approx(26)


def test_change_in_progress_is_stored():
    instance = make_prover(1, "snap", kind_change=make_change(MINUTE))

    assert (
        InstanceRecord.model_validate_json(InstanceRecord.from_domain(instance).model_dump_json()).to_domain(BUSY)
        == instance
    )
