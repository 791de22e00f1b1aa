"""Rule 12: lost state never starts spending."""

import uuid
from unittest.mock import AsyncMock, patch

import pytest

from tests.support.simulation import simulate_fleet, start_running_fleet
from vastfleet.common.units import HOUR, MINUTE
from vastfleet.config.directory import generate_identity
from vastfleet.domain.instance import InstanceState
from vastfleet.store.database_copy import copy_database
from vastfleet.store.engines import IN_MEMORY, build_sqlite_url
from vastfleet.store.marker import Marker, MarkerFile
from vastfleet.store.records.fleet import RuntimeSettingsRecord
from vastfleet.store.store import Store


@pytest.fixture
def options(tmp_path):
    return {"markers": MarkerFile(tmp_path / "prover.marker")}


async def replace_database(sim, url=IN_MEMORY):
    await sim.crash_manager()
    sim.store.close()
    sim.store = Store(url)
    sim.start()


@pytest.mark.parametrize("has_backup", [False, True])
async def test_shutdown_and_live_limit_survive_lost_or_older_database(tmp_path, options, has_backup):
    url, backup_url = (build_sqlite_url(tmp_path / name) for name in ("fleet.db", "backup.db"))
    async with start_running_fleet(1, store=Store(url), options=options) as sim:
        await sim.restart_manager()
        await sim.run_for(MINUTE)
        assert not sim.alerts
        if has_backup:
            copy_database(url, backup_url)
        sim.controller.commands.change_settings({"max_spend_per_hour": 2})
        sim.controller.commands.shut_down_fleet()
        await sim.run_until(sim.controller.is_shut_down)

        await replace_database(sim, backup_url)
        await sim.run_for(10 * MINUTE)

        assert len(sim.world.all_instances) == 1
        assert sim.snapshot.settings.limits.max_spend_per_hour == 2
        assert "database_lost" in sim.alerts
        sim.controller.commands.resume_launches()
        await sim.restart_manager()
        await sim.run_until(lambda: sim.world.instances)


@pytest.mark.parametrize("state", [InstanceState.LOADING, InstanceState.REGISTERED, InstanceState.PARAMS_DONE])
async def test_shutdown_drains_working_instance_whose_restored_record_shows_warm_up(tmp_path, state):
    url, backup_url = (build_sqlite_url(tmp_path / name) for name in ("fleet.db", "backup.db"))
    async with simulate_fleet(target=10, store=Store(url)) as sim:
        instances = sim.controller.state.instances.values()
        await sim.run_until(lambda: any(each.state is state and each.provider_instance_id for each in instances))
        copy_database(url, backup_url)
        await sim.run_until(lambda: sim.running and sim.running[0].is_busy)

        await replace_database(sim, backup_url)
        sim.controller.commands.shut_down_fleet()
        await sim.run_for(1)

        assert [instance.state for instance in sim.snapshot.instances.values()] == [InstanceState.DRAINING]
        await sim.run_until(sim.controller.is_shut_down, 30 * MINUTE)


async def test_newer_pause_in_marker_keeps_live_limit_in_database(options):
    async with start_running_fleet(1, options=options) as sim:
        sim.controller.commands.change_settings({"max_spend_per_hour": 2})
        await sim.crash_manager()
        settings = RuntimeSettingsRecord(paused=True, pause_changed_at=sim.clock.now() + 1)
        options["markers"].save_marker(Marker(settings=settings))  # as by `shutdown` on a new replica
        sim.start()

        assert sim.snapshot.runtime_settings.is_paused
        assert sim.snapshot.settings.limits.max_spend_per_hour == 2


async def test_pause_survives_crash_on_full_disk(options):
    async with start_running_fleet(1, options=options) as sim:
        with patch("os.fsync", side_effect=OSError(28, "No space left on device")):
            sim.controller.commands.pause_launches()
            await replace_database(sim)

        assert sim.snapshot.runtime_settings.is_paused


async def test_instances_of_lost_identity_block_launches_and_shutdown_success(options):
    async with start_running_fleet(1, options=options) as sim:
        old_id, sim.identity = sim.identity.fleet_id, generate_identity()
        await replace_database(sim)
        await sim.run_for(MINUTE)
        await sim.restart_manager()
        await sim.run_for(5 * MINUTE)

        assert len(sim.world.all_instances) == 1
        assert f"--fleet-id {old_id}" in sim.alerts["former_fleet"].message
        sim.controller.commands.resume_launches()
        await sim.run_until(lambda: len(sim.world.all_instances) == 2)
        sim.controller.commands.shut_down_fleet()
        await sim.run_until(sim.controller.is_shut_down)
        async with sim.create_operator_client() as client:
            summary = (await client.get("/api/summary")).json()
        assert not summary["shut_down"]
        assert f"--fleet-id {old_id}" in summary["shutdown_blocked_by"]


async def test_manager_without_history_adopts_instances_but_scales_down_only_after_resume(tmp_path, options):
    async with start_running_fleet(1, options=options) as sim:
        (tmp_path / "prover.marker").unlink()
        await replace_database(sim)
        await sim.run_for(1)
        sim.controller.commands.change_settings({"target_proofs_hr": 0})
        await sim.run_for(HOUR)

        assert len(sim.running) == 1
        assert "takeover" in sim.alerts
        sim.controller.commands.resume_launches()
        await sim.run_until(lambda: not sim.world.instances)


@pytest.mark.parametrize("has_other_manager", [False, True])
async def test_malformed_first_listings_pause_only_for_instance_of_another_manager(options, has_other_manager):
    sim = simulate_fleet(target=10, options=options)
    sim.emulator.faults.list_malformed.fire_times(4)
    if has_other_manager:
        sim.emulator.create_foreign_instance(f"{sim.settings.fleet.name}:0123456789ab:{uuid.UUID(int=1)}")
    async with sim:
        await sim.run_for(5 * MINUTE)

        assert ("takeover" in sim.alerts) is has_other_manager
        assert len(sim.world.instances) == 1


async def test_database_lost_before_any_complete_listing_causes_no_pause(options):
    sim = simulate_fleet(target=10, options=options)
    sim.emulator.faults.list_malformed.fire_always()
    async with sim:
        await sim.run_for(MINUTE)
        await replace_database(sim)
        await sim.run_for(MINUTE)

        assert not sim.snapshot.runtime_settings.is_paused


async def test_orphan_is_kept_for_as_long_as_second_manager_serves_its_url(options):
    probe = AsyncMock(return_value=False)
    async with start_running_fleet(1, options={**options, "probe_rival": probe}) as sim:
        await sim.crash_manager()
        orphan = sim.emulator.create_foreign_instance(
            sim.identity.build_label(sim.settings.fleet.name, "0a0a"),
            env={"VASTFLEET_URL": "https://other.example.com"},
        )
        probe.side_effect = lambda url: url == "https://other.example.com"
        sim.start()
        await sim.run_for(sim.settings.timeouts.boot + 10 * MINUTE)

        assert orphan.id in sim.world.instances
        assert f"#{orphan.id}" in sim.alerts["second_manager"].message
        probe.side_effect = lambda _: False
        await sim.run_for(sim.settings.timeouts.abandoned + 2 * MINUTE)
        assert orphan.id not in sim.world.instances


@pytest.mark.parametrize("has_backup", [False, True])
async def test_owned_host_tokens_keep_their_validity_after_lost_or_older_database(tmp_path, options, has_backup):
    url, backup_url = (build_sqlite_url(tmp_path / name) for name in ("fleet.db", "backup.db"))
    async with simulate_fleet(target=0, store=Store(url), options=options, workload={"mode": "relay"}) as sim:
        removed = sim.controller.hosts.add_host("gpu1", 0.0)
        if has_backup:
            copy_database(url, backup_url)
        sim.controller.hosts.remove_host("gpu1")
        added = sim.controller.hosts.add_host("gpu1", 0.25)
        await sim.run_for(2)

        await replace_database(sim, backup_url)

        for host, expected_status in ((removed, 403), (added, 200)):
            async with sim.create_worker_client(host.id) as worker:
                assert (await worker.post("/host/register", json={})).status_code == expected_status
        assert [(host.name, host.dph) for host in sim.snapshot.owned_hosts.values()] == [("gpu1", 0.25)]
