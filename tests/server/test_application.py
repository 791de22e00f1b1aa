"""The simulator runs the same application as `serve`, with whichever adapters it is given."""

import logging
import subprocess
import sys
from dataclasses import replace
from itertools import cycle
from unittest import mock

import httpx2

from tests.support.simulation import simulate_fleet, start_running_fleet
from vastfleet.common.errors import UnavailableError
from vastfleet.common.units import HOUR, MINUTE
from vastfleet.control.tasks.dispatch import RelayAdapter
from vastfleet.domain.instance import KindChange
from vastfleet.relay.messages import SyncResponse


class FakeRelayClient:
    is_down = False
    last_request = None

    async def sync_state(self, request):
        if self.is_down:
            raise UnavailableError("connection refused")
        self.last_request = request
        return SyncResponse(run_id="first")

    async def acquire_lease(self, worker, wait_s, *, is_encoded):
        self.last_leasing_worker = worker
        return httpx2.Response(204)


async def test_relay_adapter_enables_dispatcher_proof_counter_and_alert():
    client = FakeRelayClient()
    async with start_running_fleet(1, options={"relay": RelayAdapter(client)}) as sim:
        await sim.run_for(5 * MINUTE)
        (instance,) = sim.running
        assert [worker.launch_id for worker in client.last_request.workers] == [instance.launch_id]
        assert sim.controller.workers.record_heartbeat(instance.launch_id, busy=True, completed=3).heartbeat.proofs == 0
        client.is_down = True
        await sim.run_for(MINUTE)
        assert "relay_down" in sim.alerts


async def test_worker_that_names_no_proof_kind_leases_both_and_ends_its_change():
    client = FakeRelayClient()
    async with start_running_fleet(1, options={"relay": RelayAdapter(client)}) as sim:
        (instance,) = sim.running
        change = KindChange(started_at=sim.snapshot.now, earlier_download_gb=0)
        sim.controller.state.commit(replace(instance, proof_kind="snap", kind_change=change))
        async with sim.create_worker_client(instance.launch_id) as worker:
            await worker.post("/work/lease", json={"uuid": instance.launch_id})

        assert (client.last_leasing_worker.proof_kind, client.last_leasing_worker.is_accepting) == (None, True)
        assert not sim.get_instance(instance.launch_id).is_changing_kind


async def test_consecutive_planner_failures_are_logged_once(monkeypatch):
    failing_planner = mock.Mock(side_effect=cycle([KeyError, ValueError]))
    logger = mock.Mock(spec=logging.Logger)
    monkeypatch.setattr("vastfleet.control.tasks.loop.log", logger)
    async with simulate_fleet(target=0) as sim:
        for expected_count in (1, 2):
            with mock.patch("vastfleet.control.tasks.loop.build_plan", failing_planner):
                await sim.run_for(HOUR)
            assert logger.exception.call_count == expected_count
            await sim.run_for(HOUR)


def test_simulator_imports_no_unused_heavy_library():
    script = "import sys, vastfleet.sim.evaluation; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "vastfleet.server.application" in modules
    assert {"nicegui", "pydantic_ai", "psycopg", "fastapi", "grpc", "apprise"}.isdisjoint(modules)


def test_serve_imports_no_library_of_an_optional_feature():
    script = "import sys, vastfleet.server.serve; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "vastfleet.notify.channels" in modules
    assert {"nicegui", "pydantic_ai", "psycopg", "apprise"}.isdisjoint(modules)
