"""A host is judged by the proofs that it delivers while work is available, whatever it reports."""

import pytest

from tests.domain.factories import NOW, make_instance, make_settings
from tests.support.simulation import FAST_WARM_UP, RATE, simulate_fleet
from vastfleet.common.units import HOUR, MINUTE
from vastfleet.domain.instance import HeartbeatStats, InstanceState
from vastfleet.domain.quota import QuotaProgress, WorkSupply
from vastfleet.policy.delivery import update_quota
from vastfleet.sim.world import NO_ARRIVALS

CUSTOM = {"mode": "custom", "benchmark": "true", "run": "true"}
STEP_S = 30


def alternate_busy(workers, launch_id, step, count):
    workers.record_heartbeat(launch_id, busy=step % 2 == 0, completed=count)


def report_idle(workers, launch_id, step, count):
    workers.record_heartbeat(launch_id, busy=False, completed=count)


def trickle_proofs(workers, launch_id, step, count):
    workers.record_heartbeat(launch_id, busy=step % 2 == 0, completed=count + step // 24)


def register_before_heartbeat(workers, launch_id, step, count):
    workers.register_worker(launch_id)
    workers.record_running(launch_id)
    workers.record_heartbeat(launch_id, busy=True, completed=count)


def only_register(workers, launch_id, step, count):
    workers.register_worker(launch_id)


def invent_proofs(workers, launch_id, step, count):
    workers.record_heartbeat(launch_id, busy=True, completed=count + step // 3)


def build_fleet(*, is_fixed=False, **sections):
    """Return a simulation that runs three instances, and has more work than they can do."""
    sections |= {"limits": {"max_instances": 3}, "vast": {"poll": "5m"}}
    if is_fixed:
        return simulate_fleet(target=3 * RATE - 5, **sections)
    sim = simulate_fleet(arrivals=NO_ARRIVALS, **sections)
    sim.world.queue.add_proofs(600)
    return sim


async def run_false_workers(sim, instances, report, duration_s):
    """Stop the instances' proving, and send `report` for each of them until it is killed."""
    for instance in instances:
        sim.workers.disconnected_ids.add(instance.provider_instance_id)
        sim.world.instances[instance.provider_instance_id].is_accepting = False
    for step in range(int(duration_s / STEP_S)):
        for instance in instances:
            if sim.get_instance(instance.launch_id).state is not InstanceState.KILLED:
                report(sim.controller.workers, instance.launch_id, step, instance.heartbeat.reported_count)
        await sim.run_for(STEP_S)


def get_penalized_ids(sim):
    return {machine.machine_id for machine in sim.snapshot.machines.values() if machine.failures}


@pytest.mark.parametrize(
    ("report", "is_fixed", "workload"),
    [
        (alternate_busy, False, {}),
        (alternate_busy, True, CUSTOM),
        (report_idle, True, {}),
        (trickle_proofs, False, CUSTOM),
        (register_before_heartbeat, True, {}),
        (only_register, False, {}),
    ],
)
async def test_unproductive_host_is_destroyed_within_30_minutes(report, is_fixed, workload):
    async with build_fleet(is_fixed=is_fixed, workload=workload) as sim:
        await sim.run_until(lambda: len(sim.running) == 3)
        unproductive, *others = sim.running
        await run_false_workers(sim, [unproductive], report, 30 * MINUTE)

        assert "too few proofs" in sim.get_instance(unproductive.launch_id).kill_reason
        assert get_penalized_ids(sim) == {unproductive.offer.machine_id}
        assert all(sim.get_instance(each.launch_id).state is InstanceState.RUNNING for each in others)


@pytest.mark.parametrize("report", [register_before_heartbeat, only_register])
async def test_drain_does_not_delay_removal_of_unproductive_host(report):
    async with build_fleet(is_fixed=True) as sim:
        await sim.run_until(lambda: len(sim.running) == 3)
        unproductive = sim.running[0]
        await run_false_workers(sim, [unproductive], report, 15 * MINUTE)
        sim.controller.commands.retire_instance(unproductive.launch_id, keep_disk=False)
        assert sim.get_instance(unproductive.launch_id).state is InstanceState.DRAINING
        await run_false_workers(sim, [unproductive], report, 15 * MINUTE)

        assert unproductive.provider_instance_id not in sim.world.instances


@pytest.mark.parametrize(("report", "workload"), [(report_idle, {}), (invent_proofs, CUSTOM)])
async def test_hosts_that_stall_together_are_replaced_without_penalty(report, workload):
    async with build_fleet(workload=workload) as sim:
        await sim.run_until(lambda: len(sim.running) == 3)
        stalled = sim.running
        await run_false_workers(sim, stalled, report, 33 * MINUTE if workload else 30 * MINUTE)

        assert all(sim.get_instance(each.launch_id).has_failed for each in stalled)
        assert get_penalized_ids(sim) == set()
        await sim.run_until(lambda: len(sim.running) == 3)


async def test_image_that_never_delivers_is_tried_on_one_canary_at_a_time():
    async with build_fleet(demand={"poll": "2m"}) as sim:
        sim.controller.workers._count_proofs = lambda _: 0
        await sim.run_until(lambda: "launches_failing" in sim.alerts)
        for _ in range(12):
            await sim.run_for(20 * MINUTE)
            assert len(sim.world.instances) <= 1

        assert get_penalized_ids(sim) == set()


async def test_host_without_work_is_kept():
    async with simulate_fleet(target=2 * RATE - 5, arrivals=NO_ARRIVALS) as sim:
        await sim.run_for(2 * HOUR)

        assert len(sim.running) == len(sim.world.all_instances) == 2


async def test_idle_host_is_destroyed_when_heartbeats_share_one_scan_of_the_fleet(monkeypatch):
    monkeypatch.setattr("vastfleet.control.services.delivery.MIN_LARGE_FLEET_SIZE", 0)
    async with build_fleet(is_fixed=True, workload=CUSTOM) as sim:
        await sim.run_until(lambda: len(sim.running) == 3)
        idle, *honest = sim.running
        await run_false_workers(sim, [idle], report_idle, 45 * MINUTE)

        assert sim.get_instance(idle.launch_id).state is InstanceState.KILLED
        assert [sim.get_instance(each.launch_id).state for each in honest] == [InstanceState.RUNNING] * 2


def test_late_corroboration_does_not_excuse_the_time_since_the_last_proof():
    quota = QuotaProgress(work_s=15 * MINUTE, proofs=4)
    instance = make_instance(heartbeat=HeartbeatStats(NOW - 30, last_proof_at=NOW - 10 * MINUTE, quota=quota))
    evidence = {"supply": WorkSupply.FULL, "new_proofs": 0, "is_corroborated": True}

    assert update_quota(instance, make_settings(), NOW, elapsed_s=30, **evidence) == (10 * MINUTE, 0, NOW, False)


async def test_false_count_beside_honest_hosts_opens_alert():
    async with build_fleet(workload=CUSTOM, parameters=FAST_WARM_UP) as sim:
        await sim.run_for(2 * HOUR + MINUTE)
        assert "proofs_unconfirmed" not in sim.alerts

        await run_false_workers(sim, sim.running[:1], invent_proofs, HOUR + MINUTE)

        assert "proofs_unconfirmed" in sim.alerts
