"""Rule 12: stopping spend never depends on the store."""

from contextlib import contextmanager
from unittest.mock import Mock, patch

import pytest

from tests.support.simulation import start_running_fleet
from vastfleet.common.units import HOUR, MINUTE
from vastfleet.control.services.proofs import ProofService
from vastfleet.domain.events import Actor, Event
from vastfleet.domain.instance import InstanceState
from vastfleet.domain.proof import Proof
from vastfleet.store import backlog
from vastfleet.store.engines import StoreUnavailableError
from vastfleet.store.repositories.proofs import ProofRepository


@contextmanager
def fail_database(sim):
    """Fail every read and write."""
    with patch.object(sim.store.database, "_open_transaction", side_effect=StoreUnavailableError("the disk is full")):
        yield


class RecordingChannel:
    name = "recording"

    def __init__(self):
        self.notifications = []

    async def send_notification(self, notification):
        self.notifications.append(notification)


async def test_dead_and_overpriced_instances_are_destroyed_and_recorded_on_recovery():
    channel = RecordingChannel()
    async with start_running_fleet(3, limits={"max_spend_per_hour": 5}, options={"channels": [channel]}) as sim:
        overpriced_id, dead_id, healthy_id = sim.world.instances
        with fail_database(sim):
            sim.world.instances[overpriced_id].change_prices(gpu_dph=20)
            sim.workers.disconnected_ids.add(dead_id)
            await sim.run_for(HOUR)

            assert list(sim.world.instances) == [healthy_id]
            assert len(sim.world.all_instances) == 3
            assert "the disk is full" in sim.alerts["store_unavailable"].message
            assert "the disk is full" in channel.notifications[0].body
        await sim.run_for(MINUTE)

        assert "store_unavailable" not in sim.alerts
        assert len(sim.world.instances) == 3
        destroyed = [sim.store.find_instance(key).launch_id for key in (overpriced_id, dead_id)]
        assert [event.launch_id for event in sim.get_events("destroyed")] == destroyed
        times = [event.at for event in sim.store.get_events(limit=1000)]
        assert times == sorted(times)
        (stored_costs,) = sim.store.ledger.get_costs("all")
        assert stored_costs.dollars == pytest.approx(sum(sim.snapshot.spent_by_hour.values()))


async def test_only_commands_that_reduce_spend_work_during_outage():
    async with start_running_fleet(2) as sim, sim.create_operator_client() as client:
        stopped, running = sim.running
        sim.controller.commands.change_settings({"pilot": "operator"})
        sim.controller.commands.retire_instance(stopped.launch_id, keep_disk=True, force=True)
        await sim.run_for(MINUTE)
        with fail_database(sim):
            refused = [
                await client.post("/api/deploy", json={"offer_id": 9}),
                await client.post("/api/start", json={"vast_id": stopped.provider_instance_id}),
                await client.patch("/api/settings", json={"max_instances": 151}),
            ]
            accepted = [
                await client.patch("/api/settings", json={"max_instances": 3}),
                await client.post("/api/kill", json={"vast_id": running.provider_instance_id, "force": True}),
                await client.post("/api/pause"),
                await client.post("/api/shutdown"),
            ]
            refused.append(await client.post("/api/resume"))
            await sim.run_for(MINUTE)

            assert [response.status_code for response in refused] == [503] * 4
            assert [response.status_code for response in accepted] == [200] * 4
            assert (await client.get("/api/summary")).json()["shut_down"]
            assert "store_unavailable" in [alert["key"] for alert in (await client.get("/api/alerts")).json()]
        await sim.run_for(MINUTE)
        await sim.restart_manager()
        await sim.run_for(10 * MINUTE)

        assert (len(sim.world.instances), len(sim.world.all_instances)) == (0, 2)
        assert sim.snapshot.settings.limits.max_instances == 3


async def test_orphan_is_adopted_during_outage():
    async with start_running_fleet(1) as sim:
        (launch_id,) = sim.controller.state.instances
        with fail_database(sim):
            del sim.controller.state.instances[launch_id]
            await sim.run_for(HOUR)

            assert [(each.launch_id, each.launched_by) for each in sim.running] == [(launch_id, Actor.MAINTENANCE)]


async def test_proof_count_never_decreases_after_outage():
    async with start_running_fleet(1) as sim:
        launch_id = sim.running[0].launch_id
        service = ProofService(sim.controller.state, sim.controller.actions, ProofRepository(sim.store.database))
        fields = {"launch_id": launch_id, "machine_id": 1, "kind": "porep", "market": False, "miner": 1, "sector": 1}
        proof = Proof(id="lease", at=1, request_id="request", seconds=90, outcome="delivered", **fields)
        service.record_proofs([proof])
        assert service.count_delivered_proofs(launch_id) == 1
        with fail_database(sim):
            await sim.run_for(MINUTE)
            service.record_proofs([proof])  # a relay that restarts repeats it
            outage_count = service.count_delivered_proofs(launch_id)
        await sim.run_for(MINUTE)

        assert service.count_delivered_proofs(launch_id) >= outage_count


async def test_proofs_are_counted_and_judged_during_outage():
    async with start_running_fleet(1) as sim:
        (instance,), repository = sim.running, ProofRepository(sim.store.database)
        service = ProofService(sim.controller.state, sim.controller.actions, repository)
        assert service.count_delivered_proofs(instance.launch_id) == 0
        fields = {"launch_id": instance.launch_id, "machine_id": 1, "kind": "porep", "market": False, "miner": 1}
        proofs = [
            Proof(id=f"lease{index}", at=1, request_id="request", sector=index, seconds=90, outcome=outcome, **fields)
            for index, outcome in enumerate(["delivered", "delivered", "rejected", "rejected"])
        ]
        with fail_database(sim):
            for proof_count in (2, 3, 3):  # the relay repeats a proof until the manager acknowledges it
                service.record_proofs(proofs[:proof_count])
            assert service.count_delivered_proofs(instance.launch_id) == 2
            assert sim.running

            service.record_proofs(proofs)
            assert sim.get_instance(instance.launch_id).state is InstanceState.KILLED
        await sim.run_for(MINUTE)

        assert len(repository.find_proofs(10)) == 4


async def test_backlog_drops_oldest_history_and_invalid_rows_but_no_state(monkeypatch):
    monkeypatch.setattr(backlog, "MAX_HISTORY_LENGTH", 20)
    async with start_running_fleet(1) as sim:
        with fail_database(sim):
            sim.controller.commands.pause_launches()
            for message in [*map(str, range(100)), None, "last"]:
                sim.controller.state.commit(Event(at=1, kind="test", actor=Actor.OPERATOR, message=message))
        await sim.run_for(MINUTE)

        messages = [event.message for event in sim.get_events("test")]
        assert len(messages) < 20
        assert messages[-2:] == ["99", "last"]
        assert sim.store.get_runtime_settings().is_paused


async def test_workers_destroy_themselves_if_manager_cannot_enforce_limits(monkeypatch):
    async with start_running_fleet(1) as sim:
        monkeypatch.setattr("vastfleet.control.tasks.loop.plan_maintenance", Mock(side_effect=StoreUnavailableError))
        await sim.run_for(sim.settings.timeouts.abandoned + 10 * MINUTE)

        assert not sim.world.instances
