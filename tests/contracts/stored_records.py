"""The contents of release 0.1.0's database, as domain objects.

Each field has a non-default value in some record, and any two fields of a class differ in some record.
Rename Python names here as the source does, but never change a value: the fixtures hold the same ones.
"""

import hashlib
from dataclasses import replace

from vastfleet.domain.actions import (
    Decision,
    EndDrain,
    Launch,
    MarkOutbid,
    Retire,
    RevokeDirective,
    SetDirective,
    Start,
)
from vastfleet.domain.alerts import Alert, AlertCondition
from vastfleet.domain.directives import Directive, DirectiveKind, Note
from vastfleet.domain.events import Actor, Event
from vastfleet.domain.instance import BilledUsage, HeartbeatStats, Instance, InstanceState, ProviderStatus, RetireCause
from vastfleet.domain.ledger import LedgerEntry
from vastfleet.domain.machine import Failure, Machine, Measurement
from vastfleet.domain.proof import Proof
from vastfleet.domain.provider import Offer
from vastfleet.domain.release import Release
from vastfleet.domain.runtime_settings import RuntimeSettings
from vastfleet.store.lease import LeaseCandidate
from vastfleet.store.owner import claim_database
from vastfleet.store.repositories.agent import AgentCheckpoint, AgentRepository, Memory, Message, Run
from vastfleet.store.repositories.alert_cursors import save_alert_cursor
from vastfleet.store.repositories.history import HistoryRepository, Sample
from vastfleet.store.repositories.logs import LogChunk
from vastfleet.store.repositories.proofs import ProofRepository

NOW = 1_798_761_600.0  # 2027-01-01 00:00 UTC
FLEET_ID = "0123456789ab"
BUNDLE = b"PK\x05\x06" + bytes(18)  # an empty zip file
BUNDLE_SHA256 = hashlib.sha256(BUNDLE).hexdigest()

OFFER = Offer(
    id=901,
    machine_id=902,
    gpu_name="RTX 4090",
    num_gpus=2,
    gpu_ram_mb=24_564.0,
    ram_mb=257_000.0,
    cores=32.0,
    disk_gb=1000.0,
    dlperf=98.5,
    down_mbps=950.0,
    reliability=0.99,
    gpu_dph=0.41,
    storage_cost=0.2,
    down_cost=0.003,
    up_cost=0.004,
    min_bid=0.25,
    host_id=903,
    verified=True,
    cuda=13.0,
    location="Québec, CA",
    ends_at=NOW + 9_000_000,
)


def make_launch_id(number):
    return f"00000000-0000-4000-8000-{number:012}"


def make_instance(number, state, **fields):
    """Build the instance on machine `number`. The simulated provider gives its nth instance the same id."""
    instance = Instance(
        launch_id=make_launch_id(number),
        state=state,
        state_since=NOW - 30,
        entered_at={state: NOW - 30, InstanceState.LOADING: NOW - 9000 + number},
        offer=replace(OFFER, id=100 + number, machine_id=number),
        gpu_dph=0.39,
        disk_gb=260.0,
        release=Release(image="example/job:1", worker_sha256=BUNDLE_SHA256),
        launched_by=Actor.PLANNER,
        expected_rate=38.5,
        usage=BilledUsage(until=NOW - 20, dollars=1.25, busy_s=5000.5, proofs=55, downloaded_gb=153.0),
        sent_at=NOW - 8900,
        provider_instance_id=70_000_000 + number,
    )
    return replace(instance, **fields)


def make_qualified_instance(number, state, **fields):
    entered = {
        InstanceState.LOADING: NOW - 9000 + number,
        InstanceState.REGISTERED: NOW - 8800,
        InstanceState.PARAMS_DONE: NOW - 8000,
        InstanceState.BENCH_DONE: NOW - 7000,
        InstanceState.RUNNING: NOW - 6000,
    }
    return make_instance(number, state, entered_at={state: NOW - 30, **entered}, runner_id=number, **fields)


HEARTBEAT = HeartbeatStats(
    at=NOW - 10,
    busy=True,
    busy_since=NOW - 5900,
    reported_count=17,
    proofs=57,
    last_proof_at=NOW - 45,
    busy_s=5010.5,
    measured_s=3600.0,
    measured_proofs=40.5,
)
RUNNING = make_qualified_instance(
    1, InstanceState.RUNNING, is_billing_gpu=True, heartbeat=HEARTBEAT, bench_rate=41.5, max_plausible_rate=115.5
)
DRAINING_TO_STOP = make_qualified_instance(
    2,
    InstanceState.DRAINING,
    is_billing_gpu=True,
    heartbeat=HEARTBEAT._replace(progress=0.75, drain_sent_at=NOW - 25),
    retire_cause=RetireCause.SURPLUS,
    retire_reason="demand has fallen",
    keep_disk=True,
)
DRAINING_TO_DESTROY = make_qualified_instance(
    3,
    InstanceState.DRAINING,
    is_billing_gpu=True,
    heartbeat=HEARTBEAT,
    retire_cause=RetireCause.REPLACE,
    retire_reason="a cheaper offer exists",
)
STOPPED = make_qualified_instance(
    4,
    InstanceState.STOPPED,
    retire_cause=RetireCause.IDLE,
    keep_disk=True,
    provider_status=ProviderStatus(status="exited", intended_status="stopped"),
)
INSTANCES = [
    RUNNING,
    DRAINING_TO_STOP,
    DRAINING_TO_DESTROY,
    STOPPED,
    make_instance(
        5,
        InstanceState.LOADING,
        is_orphan=True,
        launched_by=Actor.MAINTENANCE,
        provider_status=ProviderStatus(status=None),
    ),
    make_instance(6, InstanceState.REGISTERED, skip_benchmark=True, launched_by=Actor.AGENT),
    make_instance(
        7, InstanceState.PARAMS_DONE, launched_by=Actor.OPERATOR, provider_status=ProviderStatus(status="running")
    ),
    make_instance(
        8, InstanceState.BENCH_DONE, provider_status=ProviderStatus(status="gone", down_since=NOW - 15, down_readings=1)
    ),
    make_qualified_instance(
        9,
        InstanceState.OUTBID,
        is_bid=True,
        provider_status=ProviderStatus(
            status="exited",
            intended_status="stopped",
            status_text="success, running example/job:1",
            down_since=NOW - 90,
            down_readings=3,
            ssh="ssh -p 2222 root@192.0.2.1",
            gpu_util=97.5,
            gpu_temp=71.0,
        ),
    ),
    make_qualified_instance(10, InstanceState.STARTING, is_power_pending=True, start_rejected_at=NOW - 12),
    make_instance(
        11,
        InstanceState.KILLED,
        provider_instance_id=None,
        provider_status=ProviderStatus(status="unconfirmed", down_readings=3),
        retire_cause=RetireCause.FAULT,
        kill_reason="the create left no instance",
        destroyed_at=NOW - 28,
    ),
    *(
        make_qualified_instance(
            number, InstanceState.KILLED, retire_cause=cause, kill_reason="retired", destroyed_at=NOW - 27
        )
        for number, cause in enumerate(
            [RetireCause.REQUEST, RetireCause.EXPIRY, RetireCause.BUDGET, RetireCause.SHUTDOWN], start=12
        )
    ),
]
FAILED_LAUNCH = INSTANCES[10]

MACHINE = Machine(
    machine_id=902,
    gpu_name="RTX 4090",
    measurements=(
        Measurement(at=NOW - 7000, rate=41.5, source="benchmark", offer=OFFER, launch_id=make_launch_id(21)),
        Measurement(at=NOW - 3000, rate=39.5, source="delivered", offer=OFFER, launch_id=make_launch_id(22)),
    ),
    failures=(Failure(at=NOW - 2000, reason="its worker did not register", launch_id=make_launch_id(23)),),
    last_success_at=NOW - 6000,
)

DIRECTIVES = [
    Directive(
        id="directive-1",
        kind=DirectiveKind.FLOOR,
        author=Actor.AGENT,
        reason="a batch is due",
        at=NOW - 500,
        expires_at=NOW + 7200,
        proofs_hr=25.5,
    ),
    Directive(
        id="directive-2",
        kind=DirectiveKind.KEEP,
        author=Actor.OPERATOR,
        reason="warm",
        at=NOW - 490,
        launch_id=STOPPED.launch_id,
    ),
    Directive(
        id="directive-3", kind=DirectiveKind.AVOID, author=Actor.OPERATOR, reason="slow", at=NOW - 480, machine_id=911
    ),
    Directive(
        id="directive-4", kind=DirectiveKind.PREFER, author=Actor.OPERATOR, reason="fast", at=NOW - 470, machine_id=912
    ),
]

NOTES = [
    Note(id="note-1", machine_id=911, note="slow", author=Actor.OPERATOR, at=NOW - 480, stance="avoid"),
    Note(id="note-2", machine_id=912, note="fast", author=Actor.OPERATOR, at=NOW - 470, stance="prefer"),
    Note(id="note-3", machine_id=913, note="runs at 71 °C", author=Actor.AGENT, at=NOW - 460, stance="neutral"),
]

PAUSED = RuntimeSettings(
    is_paused=True,
    overrides={
        "pilot": "planner",
        "target_proofs_hr": 200.0,
        "max_wait": "10800s",
        "max_spend_per_hour": 50.0,
        "max_spend_per_day": 900.0,
        "max_spend_per_month": 20_000.0,
        "max_instances": 30,
        "max_cost_per_proof": 0.07,
    },
    last_runner_id=15,
)
SHUTTING_DOWN = replace(PAUSED, is_shutting_down=True)

ALERTS = [
    Alert(
        id="alert-1",
        key="low_credit",
        severity="critical",
        message="Credit is low.",
        raised_at=NOW - 4000,
        notified_at=NOW - 400,
        notification_count=3,
    ),
    Alert(
        id="alert-2",
        key="idle",
        severity="warning",
        message="An instance is idle.",
        raised_at=NOW - 5000,
        notified_at=NOW - 4990,
        cleared_at=NOW - 4500,
    ),
]

PENDING_DECISION = Decision(
    id="decision-1",
    at=NOW - 60,
    actor=Actor.AGENT,
    action=Retire(
        launch_id=RUNNING.launch_id, cause=RetireCause.REQUEST, reason="the operator asked for it", keep_disk=True
    ),
    summary="stop #70000001",
    outcome="pending",
    launch_id=RUNNING.launch_id,
)
DECISIONS = [
    PENDING_DECISION,
    *(
        Decision(
            id=f"decision-{number}",
            at=NOW - 60 * number,
            actor=actor,
            action=action,
            summary=f"summary {number}",
            outcome=outcome,
            detail=f"detail {number}",
        )
        for number, (actor, outcome, action) in enumerate(
            [
                (
                    Actor.PLANNER,
                    "done",
                    Launch(offer=OFFER, expected_rate=38.5, reason="cheapest", bid=0.3, skip_benchmark=True),
                ),
                (
                    Actor.AGENT,
                    "refused",
                    Retire(launch_id=RUNNING.launch_id, cause=RetireCause.REQUEST, reason="slow", force=True),
                ),
                (
                    Actor.MAINTENANCE,
                    "done",
                    Retire(launch_id=make_launch_id(23), cause=RetireCause.FAULT, reason="dead", penalize_machine=True),
                ),
                (Actor.AGENT, "declined", Start(launch_id=STOPPED.launch_id, reason="demand has risen")),
                (Actor.MAINTENANCE, "done", EndDrain(launch_id=STOPPED.launch_id, reason="drained")),
                (Actor.MAINTENANCE, "done", MarkOutbid(launch_id=make_launch_id(9), reason="a higher bid")),
                (Actor.AGENT, "expired", SetDirective(directive=DIRECTIVES[0], reason="capacity for the batch")),
                (Actor.OPERATOR, "done", RevokeDirective(directive_id="directive-5", reason="obsolete")),
            ],
            start=2,
        )
    ),
]

EVENTS = [
    Event(
        id=number,
        at=NOW - 900 + number,
        kind=kind,
        actor=actor,
        message=f"{kind}: text",
        launch_id=launch_id,
        data=data,
    )
    for number, (kind, actor, launch_id, data) in enumerate(
        [
            (
                "transition",
                Actor.PLANNER,
                RUNNING.launch_id,
                {"from": None, "to": "loading", "vast_id": None, "machine_id": 1},
            ),
            (
                "transition",
                Actor.WORKER,
                make_launch_id(12),
                {"from": "running", "to": "killed", "vast_id": 70_000_012, "machine_id": 12},
            ),
            ("destroyed", Actor.MAINTENANCE, make_launch_id(12), {}),
            ("reappeared", Actor.MAINTENANCE, make_launch_id(12), {}),
            ("doubt", Actor.MAINTENANCE, FAILED_LAUNCH.launch_id, {}),
            ("alert", Actor.MAINTENANCE, None, {"key": "low_credit", "severity": "critical", "announcements": 3}),
            ("alert_cleared", Actor.MAINTENANCE, None, {"key": "idle", "severity": "warning", "announcements": 1}),
            ("directive", Actor.OPERATOR, STOPPED.launch_id, {}),
            ("note", Actor.OPERATOR, None, {"machine_id": 911}),
            ("settings", Actor.OPERATOR, None, {}),
            ("memory", Actor.AGENT, None, {"id": 1, "run_id": 2}),
            ("proof_rejected", Actor.MAINTENANCE, RUNNING.launch_id, {"request_id": "porep-1000-12", "machine_id": 1}),
            ("proof_suspect", Actor.MAINTENANCE, RUNNING.launch_id, {"request_id": "snap-1000-13", "machine_id": 1}),
            ("approval", Actor.AGENT, None, {"id": "decision-1", "outcome": "pending"}),
        ],
        start=1,
    )
]

LEDGER_HOUR = int(NOW // 3600) - 1
LEDGER_ENTRIES = [
    LedgerEntry(
        hour=LEDGER_HOUR,
        launch_id=launch_id,
        machine_id=machine_id,
        warm_up=0.5,
        proving=0.25,
        idle=0.125,
        disk=0.0625,
        traffic=0.03125,
        proofs=proof_count,
    )
    for launch_id, machine_id, proof_count in [
        (RUNNING.launch_id, 1, 40.0),
        (FAILED_LAUNCH.launch_id, 11, 0.0),
        (f"dud:{make_launch_id(23)}", 23, 0.0),  # a failed launch whose instance record is pruned
    ]
]

PROOFS = [
    Proof(
        id=f"lease-{number}",
        at=NOW - 100 * number,
        launch_id=RUNNING.launch_id,
        machine_id=1,
        request_id=f"{kind}-1000-{10 + number}",
        kind=kind,
        market=kind == "porep",
        miner=1000,
        sector=10 + number,
        seconds=90.5,
        outcome=outcome,
        reason=f"reason {number}",
    )
    for number, (kind, outcome) in enumerate(
        [("porep", "delivered"), ("porep", "rejected"), ("snap", "suspect"), ("snap", "failed")], start=1
    )
]

SAMPLE = Sample(at=int(NOW) - 60, demand=31.5, target=32.5, capacity=33.5, projected=34.5, spend_rate=1.5, queued=7.0)
LOG_CHUNK = LogChunk(id=1, at=NOW - 45, source="run", text="proof 57 done ✓\n")
CHANNEL_NAME, CHANNEL_CURSOR = "tgram", NOW - 400
LEASE_CANDIDATE = LeaseCandidate(
    fleet_id=FLEET_ID, secrets_digest="5ec2e7", operator_address="192.0.2.10:1236", worker_address="192.0.2.10:1235"
)

MESSAGES = [
    Message(id=1, at=NOW - 800, role="user", text="Stop the first instance.", urgency="now"),
    Message(id=2, at=NOW - 799, role="event", text="A note was written.", topic="note", urgency="soon"),
    Message(id=3, at=NOW - 798, role="event", text="An instance is stopped.", topic="stopped", urgency="timer"),
    Message(id=4, at=NOW - 797, run_id=2, role="observation", text="The fleet is paused."),
    Message(id=5, at=NOW - 796, run_id=2, role="assistant", text="It awaits approval."),
    Message(id=6, at=NOW - 795, run_id=2, role="notice", text="The reply was truncated."),
    *(
        Message(
            id=number,
            at=NOW - 800 + number,
            run_id=2,
            role="tool",
            text=f"summary {number}",
            tool="remember",
            arguments={"text": "Batches arrive on Fridays."},
            result=f"result {number}",
            status=status,
        )
        for number, status in enumerate(["ok", "refused", "invalid"], start=7)
    ),
]
RUNS = [
    Run(
        id=number,
        at=NOW - 810 + number,
        trigger="operator",
        last_message_id=3,
        operator_text="Stop the first instance.",
        event_summary="1 note",
        outcome=outcome,
        reply="It awaits approval.",
        error="HTTP 500",
        request_count=14,
        input_tokens=5200,
        output_tokens=310,
        latency_s=8.5,
        tool_call_count=13,
        rejection_count=12,
        invalid_count=11,
    )
    for number, outcome in enumerate(
        ["running", "done", "cut_short", "nonsense", "unreachable", "capped", "interrupted"], start=1
    )
]
MEMORY = Memory(
    id=1,
    at=NOW - 793,
    text="Batches arrive on Fridays.",
    author=Actor.OPERATOR,
    run_id=2,
    sources=("notes", "logs"),
    expires_at=NOW + 86_400,
)
AGENT_CHECKPOINT = AgentCheckpoint(
    event_cursor=10,
    message_cursor=3,
    last_run_at=NOW - 808,
    fleet_summary="1 running",
    failure_count=2,
    failed_at=NOW - 700,
    last_error="HTTP 500",
    alerts=((NOW + 7000, AlertCondition(key="agent_slow_hosts", severity="warning", message="Two hosts are slow.")),),
)


def save_records(store):
    """Write every record above, except `SHUTTING_DOWN` and the lease, to the empty database of `store`."""
    claim_database(store.database, FLEET_ID)
    store.save_changes(
        [*INSTANCES, MACHINE, *DIRECTIVES, *NOTES, PAUSED, *ALERTS, *DECISIONS, *EVENTS, *LEDGER_ENTRIES]
    )
    store.save_bundle(BUNDLE_SHA256, BUNDLE)
    store.logs.append_chunk(RUNNING.launch_id, LOG_CHUNK.at, LOG_CHUNK.source, LOG_CHUNK.text)
    ProofRepository(store.database).add_proofs(PROOFS)
    HistoryRepository(store.database).add_sample(SAMPLE)
    save_alert_cursor(store.database, CHANNEL_NAME, CHANNEL_CURSOR)
    agent_repository = AgentRepository(store.database)
    for record in (*MESSAGES, *RUNS, MEMORY):
        agent_repository.add_entity(record)
    agent_repository.save_progress(checkpoint=AGENT_CHECKPOINT)
