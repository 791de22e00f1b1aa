"""Settings and fleet modes with an end time."""

import pytest

from tests.support.simulation import SLOW_POLLS, simulate_fleet, start_running_fleet
from vastfleet.common.local_time import to_local_time
from vastfleet.common.units import HOUR


async def test_timed_pause_and_settings_end_after_restart_without_model():
    async with simulate_fleet(target=0, **SLOW_POLLS) as sim:
        async with sim.create_operator_client() as http:
            await http.patch("/api/settings", json={"max_instances": 7})
            await http.patch("/api/settings?until=1h", json={"max_instances": 8, "max_wait": "8h", "gpu_names": "A100"})
            await http.patch("/api/settings?until=2h", json={"max_instances": 9})
            await http.patch("/api/settings", json={"gpu_names": "4090"})
            until = (await http.post("/api/pause", json={"until": "06:00"})).json()["mode_until"]
        assert f"{to_local_time(until):%H:%M}" == "06:00"
        await sim.restart_manager(downtime_s=1.5 * HOUR)
        await sim.run_for(1)
        assert sim.snapshot.runtime_settings.overrides == {"max_instances": 9, "gpu_names": ["RTX 4090"]}
        await sim.restart_manager(downtime_s=max(HOUR, until - sim.clock.now()))
        await sim.run_for(1)
        assert (sim.snapshot.runtime_settings.mode, sim.snapshot.settings.limits.max_instances) == ("running", 7)


@pytest.mark.parametrize(
    ("requests", "expected_mode"),
    [
        ([("pause", "1h"), ("pause", None)], "paused"),
        ([("pause", "1h"), ("shutdown", None)], "shutdown"),
        ([("shutdown", "1h")], "running"),
        ([("pause", None), ("resume", "1h")], "paused"),
        ([("pause", None), ("pause", "yesterday"), ("resume", "2001-01-01")], "paused"),
    ],
)
async def test_latest_valid_request_decides_the_final_mode(requests, expected_mode):
    async with simulate_fleet(target=0, **SLOW_POLLS) as sim, sim.create_operator_client() as http:
        for route, until in requests:
            await http.post(f"/api/{route}", json={"until": until})
        await sim.run_for(2 * HOUR)
        assert sim.snapshot.runtime_settings.mode == expected_mode


async def test_restart_sends_drain_and_then_run():
    async with start_running_fleet(1) as sim:
        (instance,) = sim.running
        async with sim.create_operator_client() as http, sim.create_worker_client(instance.launch_id) as worker:
            assert (await http.post("/api/restart", json={"vast_id": instance.provider_instance_id})).is_success
            body = {"uuid": instance.launch_id, "busy": True, "completed": 0}
            commands = [(await worker.post("/heartbeat", json=body)).json()["command"] for _ in range(3)]
        assert (commands, len(sim.running)) == (["drain", "drain", "run"], 1)
