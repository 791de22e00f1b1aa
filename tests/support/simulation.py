"""Small simulated fleets, with no faults except those that a test injects."""

from contextlib import asynccontextmanager
from dataclasses import replace

import httpx2

from vastfleet.common.units import HOUR
from vastfleet.control.services.tokens import TokenService
from vastfleet.domain.instance import InstanceState
from vastfleet.server.asgi import build_operator_api, build_worker_api
from vastfleet.sim.chaos.fakes import CrashingStore, InMemoryMarkerStore
from vastfleet.sim.simulation import Simulation, build_simulated_settings
from vastfleet.sim.world import FAULT_FREE, NO_ARRIVALS, World, create_endless_backlog, make_offer

TOKEN = "operator-token"
# For long simulations, whose run time is dominated by polls and heartbeats.
SLOW_POLLS = {"vast": {"poll": "10m"}, "demand": {"poll": "10m"}, "timeouts": {"heartbeat": "30m"}}
# The same, for a test that needs a reaction within minutes.
MODERATE_POLLS = {"vast": {"poll": "2m"}, "timeouts": {"heartbeat": "12m"}}
# The same downloads, but an instance is running after a few minutes instead of 45.
FAST_WARM_UP = replace(
    FAULT_FREE, boot_s=0, warm_up_s=0, max_benchmark_s=0, min_link_share=10, max_link_share=10, max_down_mbps=10_000
)
RATE = 40  # proofs per hour of every instance, close to the planner's estimate for `make_offer`


def make_offers(count=12, **fields):
    """Return offers that differ only in price, by one cent each. Offer N is on machine N."""
    return [make_offer(number, **{"dph_base": 0.39 + number / 100, **fields}) for number in range(1, count + 1)]


class SimulatedFleet(Simulation):
    @property
    def snapshot(self):
        return self.controller.state.take_snapshot()

    @property
    def running(self):
        return self.snapshot.get_instances(InstanceState.RUNNING)

    @property
    def alerts(self):
        return self.controller.alerts.open_alerts

    def get_instance(self, key):
        return self.controller.state.get_instance(key)

    def get_events(self, kind):
        return [event for event in self.store.get_events(limit=100_000) if event.kind == kind]

    async def run_until(self, condition, timeout_s=3 * HOUR, step_s=30):
        for _ in range(int(timeout_s / step_s)):
            if condition():
                return
            await self.run_for(step_s)
        raise AssertionError(f"condition is still false after {timeout_s} s; {self.controller.loop.plan.summary}")

    async def restart_manager(self, downtime_s=0):
        await self.crash_manager()
        await self.run_for(downtime_s)
        self.start()

    async def restore_database(self, backup=None):
        """Requires `build_restorable_options`. Without `backup`, the database is lost."""
        await self.crash_manager()
        self.store.restore_backup(backup or self.store.empty_backup)
        self.start()

    def create_operator_client(self):
        return _create_client(build_operator_api(self.application, TokenService(self.controller.state, TOKEN)), TOKEN)

    def create_worker_client(self, launch_id):
        return _create_client(build_worker_api(self.application), self.identity.create_token(launch_id))


def _create_client(app, token):
    headers = {"Authorization": f"Bearer {token}"}
    return httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://127.0.0.1", headers=headers)


def build_restorable_options():
    store = CrashingStore()
    return {"store": store, "options": {"markers": InMemoryMarkerStore(store)}}


def simulate_fleet(
    *,
    target=None,
    arrivals=None,
    snap_arrivals=NO_ARRIVALS,
    offers=None,
    credit=1e6,
    parameters=FAULT_FREE,
    store=None,
    options=(),
    **sections,
):
    """Build a fleet with a fixed `target`, or with a queue fed by `arrivals`. `options` are passed to Simulation."""
    world = World(
        offers or make_offers(),
        parameters=parameters,
        arrivals=arrivals or create_endless_backlog(),
        snap_arrivals=snap_arrivals,
        credit=credit,
    )
    for offer in world.offers.values():
        world.override_machine(offer.machine_id, rate=RATE)
    if target is not None:
        sections["demand"] = {"source": "fixed", "target_proofs_hr": target, **sections.get("demand", {})}
    return SimulatedFleet(world, build_simulated_settings(**sections), store=store, **dict(options))


@asynccontextmanager
async def start_running_fleet(instance_count=3, *, parameters=FAST_WARM_UP, **options):
    """Yield a fleet with a fixed target, once `instance_count` instances are running.

    Pass `parameters=FAULT_FREE` if the test depends on the duration of a later launch.
    """
    async with simulate_fleet(target=instance_count * RATE - 5, parameters=parameters, **options) as sim:
        await sim.run_until(lambda: len(sim.running) == instance_count == len(sim.world.instances))
        await sim.run_for(60)
        yield sim
