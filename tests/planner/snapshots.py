"""Factories for snapshots, to test the planner without a simulation."""

from dataclasses import replace

from vastfleet.common.units import DAY, HOUR
from vastfleet.domain.demand import ARRIVAL_BIN_S, Batch, Demand, DemandReading
from vastfleet.domain.directives import Directive
from vastfleet.domain.events import Actor
from vastfleet.domain.instance import WARM_UP_STATES, BilledUsage, HeartbeatStats, Instance, InstanceState
from vastfleet.domain.machine import Machine, Measurement
from vastfleet.domain.release import Release
from vastfleet.domain.snapshot import Account, FleetSnapshot
from vastfleet.sim.clock import START_TIME
from vastfleet.sim.simulation import build_simulated_settings
from vastfleet.sim.world import make_offer
from vastfleet.sim.world.market import parse_offer

NOW = START_TIME + 10 * DAY
RELEASE = Release("image", "worker")
DEFAULT_RATE = 40  # proofs per hour; about what the planner estimates for the default offer


def build_offer(number, **changes):
    """Return an offer on machine `number`, at $0.40/h and with no minimum bid."""
    default_offer = parse_offer(make_offer(number, host_id=number, end_date=NOW + 90 * DAY, min_bid=None))
    return replace(default_offer, **changes)


def build_offers(count, first_id=100, **changes):
    return [build_offer(first_id + number, **changes) for number in range(count)]


def build_instance(number, state=InstanceState.RUNNING, *, rate=DEFAULT_RATE, state_age_s=HOUR, **offer_changes):
    instance_offer = build_offer(number, **offer_changes)
    entered_states = (
        WARM_UP_STATES[: WARM_UP_STATES.index(state) + 1]
        if state in WARM_UP_STATES
        else (*WARM_UP_STATES, InstanceState.RUNNING)
    )
    heard_at = NOW - state_age_s if state in (InstanceState.STOPPED, InstanceState.OUTBID) else NOW
    return Instance(
        launch_id=f"instance-{number}",
        state=state,
        state_since=NOW - state_age_s,
        entered_at=dict.fromkeys(entered_states, NOW - state_age_s - HOUR),
        offer=instance_offer,
        gpu_dph=instance_offer.gpu_dph,
        disk_gb=250,
        release=RELEASE,
        launched_by=Actor.PLANNER,
        expected_rate=rate,
        bench_rate=None if state in WARM_UP_STATES else rate,
        usage=BilledUsage(NOW),
        sent_at=NOW - state_age_s,
        provider_instance_id=number,
        is_billing_gpu=state not in (InstanceState.STOPPED, InstanceState.OUTBID),
        heartbeat=HeartbeatStats(heard_at, proofs=0 if state in WARM_UP_STATES else 10),
    )


def build_measured_machine(measured_offer, rate):
    measurement = Measurement(at=NOW - HOUR, rate=rate, source="benchmark", offer=measured_offer, launch_id="earlier")
    return Machine(measured_offer.machine_id, measured_offer.gpu_name, (measurement,), last_success_at=NOW - HOUR)


def build_directive(kind, **fields):
    return Directive(id=str(kind), kind=kind, author=Actor.OPERATOR, reason="operator request", at=NOW, **fields)


def build_demand(queued=0, *, waited_s=0.0, hourly_rates=(), **reading):
    """Return `queued` proofs that arrived evenly over the last `waited_s`, after a history of `hourly_rates`."""
    batch_count = 1 + int(waited_s / ARRIVAL_BIN_S)
    backlog = [
        Batch(queued / batch_count, NOW - waited_s + index * ARRIVAL_BIN_S) for index in range(batch_count) if queued
    ]
    return Demand(
        reading=DemandReading(queued=queued, **reading),
        read_at=NOW,
        backlog=tuple(backlog),
        arrivals=(
            *(rate * ARRIVAL_BIN_S / HOUR for rate in hourly_rates for _ in range(int(HOUR / ARRIVAL_BIN_S))),
            0.0,
        ),
    )


def build_steady_demand(rate, waited_s=2 * HOUR):
    return build_demand(int(rate * waited_s / HOUR), waited_s=waited_s, hourly_rates=[rate] * 48)


def build_snapshot(
    instances=(), market=(), *, demand_state=None, target_rate=None, machines=(), directives=(), **settings
):
    if target_rate is not None:
        settings["demand"] = {"source": "fixed", "target_proofs_hr": target_rate}
    return FleetSnapshot(
        now=NOW,
        settings=build_simulated_settings(**settings),
        release=RELEASE,
        listening_since=START_TIME,
        instances={instance.launch_id: instance for instance in instances},
        machines={machine.machine_id: machine for machine in machines},
        directives=directives,
        demand=demand_state or build_demand(),
        account=Account(listed_at=NOW, offers=list(market), offers_at=NOW),
    )
