import asyncio
from copy import replace
from unittest.mock import Mock

from tests.support.simulation import start_running_fleet
from vastfleet.control.tasks import ledger
from vastfleet.domain.instance import MIN_MEASUREMENT_S
from vastfleet.domain.machine import Failure


async def test_ledger_update_takes_one_snapshot_and_keeps_changes_made_between_batches(monkeypatch):
    async with start_running_fleet(3) as sim:
        state = sim.controller.state
        await sim.crash_manager()  # stops the controller's tasks, which also take snapshots
        await sim.run_for(1)
        *_, instance = state.instances.values()
        machine_id = instance.offer.machine_id
        failure = Failure(at=state.clock.now(), reason="bad proof", launch_id=instance.launch_id)
        monkeypatch.setattr(ledger, "BATCH_SIZE", 1)
        monkeypatch.setattr(state, "take_snapshot", Mock(wraps=state.take_snapshot))
        monkeypatch.setattr(state, "clock", Mock(now=state.clock.now, sleep=lambda _: asyncio.sleep(0)))

        update = asyncio.create_task(ledger.LedgerTask(state).run_once())
        await asyncio.sleep(0)  # runs the first batch
        state.update_in_memory(
            instance.with_heartbeat(replace(instance.heartbeat, measured_s=MIN_MEASUREMENT_S, measured_proofs=30))
        )
        state.commit(state.machines[machine_id].with_failure(failure))
        await update

        assert state.take_snapshot.call_count == 1
        assert {each.usage.until for each in state.instances.values()} == {state.clock.now()}
        assert state.instances[instance.launch_id].delivered_rate == 60
        assert state.machines[machine_id].latest_measurement.rate == 60
        assert state.machines[machine_id].failures == (failure,)
