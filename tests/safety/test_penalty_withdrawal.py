"""Rule 9: no machine stays penalized once the circuit breaker trips."""

from tests.support.simulation import simulate_fleet


async def test_penalties_are_withdrawn_when_an_unpenalized_failure_trips_the_circuit_breaker():
    async with simulate_fleet(target=35) as sim:
        for machine in range(1, 13):
            sim.world.override_machine(machine, boots=False)
        await sim.run_until(lambda: len(sim.world.all_instances) == 3)
        assert sum(bool(machine.failures) for machine in sim.snapshot.machines.values()) == 2

        (third,) = sim.world.instances.values()
        third.change_prices(gpu_dph=3 * third.gpu_dph)  # an overcharge is a failure without a penalty
        await sim.run_until(lambda: "launches_failing" in sim.alerts)

        assert not any(machine.failures for machine in sim.snapshot.machines.values())
