"""The quota removes no honest instance: not a slow one, and not one whose demand source has a faulty counter."""

from dataclasses import replace

import pytest

from tests.domain.factories import make_instance
from tests.support.simulation import RATE, simulate_fleet
from vastfleet.common.units import HOUR, MINUTE
from vastfleet.domain.instance import HeartbeatStats
from vastfleet.domain.quota import WorkSupply
from vastfleet.policy.delivery import update_quota
from vastfleet.sim.simulation import build_simulated_settings
from vastfleet.sim.world import NO_ARRIVALS

CUSTOM = {"mode": "custom", "benchmark": "true", "run": "true"}


def is_quota_missed(settings, rate, heartbeats):
    """`heartbeats` holds the elapsed time and the new proofs of each, with work available throughout."""
    instance = replace(make_instance(), bench_rate=rate, expected_rate=RATE, heartbeat=HeartbeatStats(0, busy_since=0))
    for elapsed_s, new_proofs in heartbeats:
        evidence = {"supply": WorkSupply.PARTIAL, "new_proofs": new_proofs, "is_corroborated": True}
        quota = update_quota(instance, settings, 0, elapsed_s=elapsed_s, **evidence)
        if quota.is_missed:
            return True
        instance = instance.with_heartbeat(instance.heartbeat._replace(quota=quota))
    return False


@pytest.mark.parametrize(("rate", "workload"), [(1, CUSTOM), (3.5, CUSTOM), (8.5, CUSTOM), (8.5, {})])
def test_slow_host_above_its_minimum_rate_meets_quota(rate, workload):
    limits = {"max_cost_per_proof": 1.1 * make_instance().dph / rate}
    proof_heartbeats = [(30, 0)] * round(1.05 * HOUR / rate / 30) + [(0, 1)]

    assert not is_quota_missed(build_simulated_settings(workload=workload, limits=limits), rate, proof_heartbeats * 8)


def test_short_proofs_between_rare_heartbeats_meet_quota():
    settings = build_simulated_settings(timeouts={"heartbeat": "30m"})

    assert not is_quota_missed(settings, RATE, [(5 * MINUTE, 0), (5 * MINUTE, 1)] * 8)


def hide_proof_counts(sim, except_ids=()):
    def record_without_count(launch_id, *, completed, **fields):
        return record_heartbeat(launch_id, completed=completed if launch_id in except_ids else 0, **fields)

    record_heartbeat = sim.controller.workers.record_heartbeat
    sim.controller.workers.record_heartbeat = record_without_count


@pytest.mark.parametrize("is_frozen", [False, True], ids=["reset", "frozen"])
async def test_faulty_completion_counter_removes_no_instance(is_frozen):
    async def read_faulty_demand():
        reading = await read_demand()
        if is_frozen:
            return replace(reading, completed_total=7)
        # The queue never shrinks, so only the counter shows that the job works.
        return replace(reading, queued=2000, running=1, completed_total=reading.completed_total + counter_offset)

    sim = simulate_fleet(arrivals=NO_ARRIVALS, workload=CUSTOM, limits={"max_instances": 1})
    sim.world.queue.add_proofs(2000)
    counter_offset, read_demand, sim.queue.read_demand = 1000, sim.queue.read_demand, read_faulty_demand
    async with sim:
        if not is_frozen:
            hide_proof_counts(sim)
        await sim.run_until(lambda: sim.running)
        counter_offset, (instance,) = 0, sim.running
        await sim.run_for(35 * MINUTE)

        assert sim.get_instance(instance.launch_id).kill_reason is None


async def test_proof_counts_of_previous_job_are_not_expected_of_new_job():
    async with simulate_fleet(target=2 * RATE - 15, workload=CUSTOM) as sim:
        await sim.run_until(lambda: len(sim.running) == 2 and all(each.heartbeat.proofs for each in sim.running))
        sim.settings = sim.settings.model_copy(
            update={"workload": sim.settings.workload.model_copy(update={"run": "other-job"})}
        )
        await sim.restart_manager()
        hide_proof_counts(sim, except_ids=set(sim.snapshot.instances))
        await sim.run_until(lambda: any(each.has_reached_running for each in sim.snapshot.recent_launches))
        await sim.run_for(30 * MINUTE)

        assert [each.kill_reason for each in sim.snapshot.recent_launches if each.has_failed] == []
