"""A launch that fails because the parameter gateway throttles it (rules 9 and 11)."""

from tests.support.simulation import simulate_fleet
from vastfleet.common.units import MINUTE
from vastfleet.domain.instance import InstanceState
from vastfleet.worker.cuzk.params import THROTTLING_PREFIX


async def fail_launch(sim, machine_id, reason=f"{THROTTLING_PREFIX} (status 429)"):
    await sim.run_for(MINUTE)
    launch = await sim.clock.run_until_complete(sim.controller.commands.launch_instance(machine_id))
    await sim.run_for(10)
    sim.controller.workers.register_worker(launch.launch_id)
    sim.controller.workers.record_failure(launch.launch_id, reason)
    assert sim.get_instance(launch.launch_id).state is InstanceState.KILLED


def list_penalized_ids(sim):
    return [machine_id for machine_id, machine in sim.snapshot.machines.items() if machine.failures]


async def test_machine_is_penalized_only_if_it_reports_throttling_again():
    async with simulate_fleet(target=0, fleet={"pilot": "operator"}) as sim:
        await fail_launch(sim, 1)
        await fail_launch(sim, 2, "the download is too slow")
        assert list_penalized_ids(sim) == [2]

        await fail_launch(sim, 1)
        assert sorted(list_penalized_ids(sim)) == [1, 2]


async def test_throttling_on_three_machines_trips_circuit_breaker_and_withdraws_penalties():
    async with simulate_fleet(target=0, fleet={"pilot": "operator"}) as sim:
        for machine_id in (1, 1, 2, 3):
            await fail_launch(sim, machine_id)

        assert sim.snapshot.circuit_breaker.is_tripped
        assert not list_penalized_ids(sim)
