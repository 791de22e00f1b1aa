"""The workers of the world's owned hosts. They report to the real OwnedHostService, without HTTP."""

import contextlib
from collections.abc import Iterator

from vastfleet.common.errors import VastfleetError
from vastfleet.sim.simulation import Simulation
from vastfleet.sim.world.owned_host import SimOwnedHost


@contextlib.contextmanager
def connect_owned_hosts(simulation: Simulation, dph: float = 0.0) -> Iterator[None]:
    """Add each host to the running `simulation` as already benchmarked, and send its heartbeats."""
    service, hosts = simulation.controller.hosts, {}
    for number, host in enumerate(simulation.world.owned_hosts, 1):
        host_id = service.add_host(f"gpu{number}", dph).id
        service.record_prepared(host_id)
        service.record_benchmark(host_id, host.rate)
        hosts[host_id] = host
    _send_heartbeats(simulation, hosts)

    async def send_heartbeats_forever() -> None:
        while hosts:
            await simulation.clock.sleep(simulation.settings.timeouts.heartbeat_interval)
            _send_heartbeats(simulation, hosts)

    task = simulation.clock.create_task(send_heartbeats_forever())
    try:
        yield
    finally:
        task.cancel()


def _send_heartbeats(simulation: Simulation, hosts: dict[str, SimOwnedHost]) -> None:
    simulation.world.advance_to(simulation.clock.now())
    for host_id, host in hosts.items():
        if simulation.is_up and host.is_up:
            with contextlib.suppress(VastfleetError):
                record = simulation.controller.hosts.record_heartbeat(
                    host_id,
                    busy=host.proof is not None,
                    completed=host.completed,
                    proof_kind=host.proof_kind if host.is_ready else None,
                )
                host.assign_kind(record.proof_kind)
