"""A real `serve` process with a fleet of any size already running, for benchmarks to time.

    with serve_fleet(1000) as fleet:
        fleet.deployment.http.get("/api/dashboard")  # or fleet.deployment.run_cli("status")

vast.ai is the emulator, on a thread of this process. It needs Linux, to read the CPU time of `serve`.
"""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from uuid import uuid4

from tests.support.asgi_server import serve_app
from tests.support.processes import Deployment
from tests.support.simulation import RATE
from vastfleet.common.system_clock import SystemClock
from vastfleet.common.units import DAY, HOUR
from vastfleet.config.directory import ConfigDirectory
from vastfleet.config.identity import FleetIdentity
from vastfleet.control.provisioning.create_request import build_listener_env
from vastfleet.control.provisioning.release import publish_release
from vastfleet.domain import ledger, lifecycle
from vastfleet.domain.demand import ARRIVAL_BIN_S
from vastfleet.domain.events import Actor
from vastfleet.domain.instance import WARM_UP_STATES, BilledUsage, HeartbeatStats, Instance, InstanceState
from vastfleet.domain.machine import Machine, Measurement
from vastfleet.domain.provider import derive_worker_port
from vastfleet.providers.vast.parsing import format_port_request
from vastfleet.sim.emulator import Emulator
from vastfleet.sim.world import INSTANT, World, make_offer
from vastfleet.store.database import resolve_database_url
from vastfleet.store.repositories.history import HistoryRepository, Sample
from vastfleet.store.store import Store

SPARE_OFFER_COUNT = 200  # more expensive than any instance of the fleet, so the planner replaces none
INSTANCE_AGE = DAY  # of each running instance, and so of the ledger and the charts


@dataclass(frozen=True)
class ServedFleet:
    deployment: Deployment
    process: subprocess.Popen
    identity: FleetIdentity
    running: list[Instance]
    loading: list[Instance]  # each can be taken from /register to /running

    @property
    def worker_url(self):
        return f"http://{self.deployment.sections['server']['worker_listen']}"

    def get_worker_headers(self, instance):
        return {"Authorization": f"Bearer {self.identity.create_token(instance.launch_id)}"}

    def read_cpu_time_s(self):
        return read_cpu_time_s(self.process.pid)


def read_cpu_time_s(pid):
    """Return the CPU time of a process, which does not depend on the machine's load as wall time does."""
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


@contextmanager
def serve_fleet(running, loading=0, **sections) -> Iterator[ServedFleet]:
    """No worker sends heartbeats, so the timeouts are longer than any benchmark."""
    count = running + loading
    prices = [0.3 + number % 20 / 100 for number in range(count)] + [0.6] * SPARE_OFFER_COUNT
    offers = [make_offer(number, dph_base=price) for number, price in enumerate(prices, start=1)]
    clock = SystemClock()
    emulator = Emulator(World(offers, parameters=INSTANT, start=clock.now() - INSTANCE_AGE), clock, rate_limits=False)
    with tempfile.TemporaryDirectory() as directory, serve_app(emulator.create_app()) as url, ExitStack() as stack:
        deployment = Deployment(Path(directory), emulator, url, stack, {})
        deployment.update_settings(
            vast={"poll": "30s"},
            demand={"target_proofs_hr": count * RATE - 5, "poll": "30s"},
            limits={"max_spend_per_hour": count + 10, "max_instances": count + 10},
            timeouts={"heartbeat": "1h", "boot": "1h"},
        )
        deployment.update_settings(**sections)
        config_directory = ConfigDirectory.from_file(deployment.config_path)
        identity = config_directory.create_identity()
        with closing(
            Store(resolve_database_url(config_directory.settings.fleet.database, config_directory.path)[0])
        ) as store:
            create_on_offer = partial(
                create_instance,
                deployment.world,
                config_directory.settings,
                identity,
                publish_release(config_directory.settings.workload, store),
            )
            old_instances = [create_on_offer(number) for number in range(1, running + 1)]
            deployment.world.advance_to(now := clock.now())
            new_instances = [create_on_offer(number) for number in range(running + 1, count + 1)]
            if not config_directory.settings.server.public_url:
                for instance in (*old_instances, *new_instances):
                    _map_worker_port(emulator, identity, instance)
            running_records = [
                build_running_records(instance, config_directory.settings, now) for instance in old_instances
            ]
            store.save_changes([*new_instances, *(record for records in running_records for record in records)])
            _write_history(store, now, old_instances)
        yield ServedFleet(
            deployment, deployment.start_manager(), identity, [records[0] for records in running_records], new_instances
        )


def describe_machine_load():
    return f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}"


def create_instance(world, settings, identity, release, offer_id, launch_id=None):
    """Bypass the emulator, which allows one create in 4.5 s."""
    launch_id, now, disk_gb = launch_id or str(uuid4()), world.now, settings.workload.disk_gb
    sim_instance = world.create_instance(offer_id, disk_gb, label=identity.build_label(settings.fleet.name, launch_id))
    sim_instance.is_accepting = False  # simulated proofs would use the benchmark's CPU
    return Instance(
        launch_id=launch_id,
        state=InstanceState.LOADING,
        state_since=now,
        entered_at={InstanceState.LOADING: now},
        offer=sim_instance.offer,
        gpu_dph=sim_instance.offer.gpu_dph,
        disk_gb=disk_gb,
        release=release,
        launched_by=Actor.PLANNER,
        expected_rate=RATE,
        usage=BilledUsage(now),
        sent_at=now,
        provider_instance_id=sim_instance.id,
        is_billing_gpu=True,
    )


def build_running_records(instance, settings, now):
    """Return `instance` after INSTANCE_AGE of proving, followed by its events, machine and ledger entries."""
    instance, started_at, events = replace(instance, bench_rate=RATE), instance.created_at, []
    for state in (*WARM_UP_STATES[1:], InstanceState.RUNNING):
        instance, event = lifecycle.change_state(
            instance, state, now=started_at, actor=Actor.WORKER, reason="reported by its worker"
        )
        events.append(event)
    heartbeat = HeartbeatStats(
        now,
        busy=True,
        busy_since=started_at,
        busy_s=INSTANCE_AGE,
        proofs=int(RATE * INSTANCE_AGE / HOUR),
        last_proof_at=now,
    )
    instance, entries = ledger.record_usage(
        instance, replace(instance, runner_id=instance.offer.id, heartbeat=heartbeat), settings.workload, now
    )
    measurement = Measurement(
        at=started_at, rate=RATE, source="benchmark", offer=instance.offer, launch_id=instance.launch_id
    )
    return [
        instance,
        *events,
        Machine(instance.offer.machine_id, instance.offer.gpu_name, (measurement,), last_success_at=started_at),
        *entries,
    ]


def _map_worker_port(emulator, identity, instance):
    container = emulator.containers[instance.provider_instance_id]
    port_request = format_port_request(derive_worker_port(instance.launch_id))
    container.instance.env = build_listener_env(identity, instance.launch_id) | {port_request: "1"}
    container.map_ports()


def _write_history(store, now, instances):
    history, rate, spend_rate = (
        HistoryRepository(store.database),
        RATE * len(instances),
        sum(instance.dph for instance in instances),
    )
    for at in range(int(now - INSTANCE_AGE), int(now), int(ARRIVAL_BIN_S)):
        history.add_sample(Sample(at, target=rate, capacity=rate, projected=rate, spend_rate=spend_rate))
