"""When open tabs are updated."""

import asyncio
import math

from tests.support.simulation import start_running_fleet
from vastfleet.ui.log_buffer import LogBuffer
from vastfleet.ui.rendering import frames


async def test_tabs_are_updated_only_after_heavy_worker_traffic(monkeypatch):
    monkeypatch.setattr(frames, "UPDATE_INTERVAL_S", 0.001)
    monkeypatch.setattr(frames, "MAX_DELAY_S", math.inf)
    monkeypatch.setattr(frames, "DELAY_PER_REQUEST_RATE_S", 1e6)
    async with start_running_fleet(1) as sim:
        provider, updated = frames.FrameProvider(sim.controller, sim.agent, LogBuffer(sim.clock)), asyncio.Event()
        provider.subscribers["tab"] = updated.set
        sim.controller.state.notify_change()
        launch_id, task = sim.running[0].launch_id, asyncio.create_task(provider.run_updates())
        async with sim.create_worker_client(launch_id) as http:
            for _ in range(30):
                await asyncio.sleep(0)  # one loop iteration, so that every interval has a request
                await http.post("/heartbeat", json={"uuid": launch_id, "busy": True, "completed": 0})
        was_updated_during_traffic = updated.is_set()
        await asyncio.wait_for(updated.wait(), 60)
        task.cancel()

        assert not was_updated_during_traffic
