"""A few seeds of the fault simulation. benchmarks/faults.py runs any range of seeds."""

import pytest

from vastfleet.sim.chaos.runner import run_seed


@pytest.mark.parametrize("seed", [2, 4, 5, 6, 7, 10017])
async def test_fleet_keeps_invariants_and_recovers_from_faults(seed):
    await run_seed(seed)  # raises InvariantViolationError
