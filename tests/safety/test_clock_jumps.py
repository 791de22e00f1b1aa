"""A jump of the manager's wall clock changes no cost, limit, directive or record."""

import pytest

from tests.support.simulation import FAST_WARM_UP, start_running_fleet
from vastfleet.common.steady_clock import SteadyClock
from vastfleet.common.units import DAY, HOUR, MINUTE
from vastfleet.domain.directives import DirectiveKind
from vastfleet.sim.clock import SimClock

POLLS = {"vast": {"poll": "2m"}, "demand": {"poll": "10m"}, "timeouts": {"heartbeat": "12m"}}


class WallClock(SimClock):
    def __init__(self, clock):
        self.skew_s, self._clock = 0.0, clock
        self.sleep, self.create_wake_event, self.create_task = clock.sleep, clock.create_wake_event, clock.create_task

    def now(self):
        return self._clock.now() + self.skew_s


@pytest.mark.parametrize(
    ("skew_s", "restart", "is_corrected"),
    [
        (DAY, None, True),
        (-DAY, None, False),
        (40 * DAY, "online", False),
        (40 * DAY, "offline", True),
        (-40 * DAY, "offline", True),
    ],
)
async def test_jump_changes_nothing(skew_s, restart, is_corrected):
    async with start_running_fleet(2, limits={"max_spend_per_day": 30}, parameters=FAST_WARM_UP, **POLLS) as sim:
        sim.wall_clock = wall_clock = WallClock(sim.clock)
        await sim.restart_manager()
        sim.controller.commands.set_directive(DirectiveKind.AVOID, machine_id=9, duration_s=6 * HOUR)
        events = sim.store.get_events()
        await sim.run_for(MINUTE)
        wall_clock.skew_s = skew_s
        if restart == "offline":
            sim.emulator.faults.outage.fire_always()
        if restart:
            await sim.restart_manager()
        await sim.run_for(10 * MINUTE)
        sim.emulator.faults.disable_all()
        await sim.run_for(10 * MINUTE)
        assert "clock_skew" in sim.alerts
        wall_clock.skew_s = 0 if is_corrected else skew_s
        await sim.run_for(70 * MINUTE)  # past the next charge audit
        sim.controller.ledger_task.record_all_usage()

        hourly_costs = [costs.dollars for costs in sim.store.ledger.get_costs("hour")]
        assert min(hourly_costs) >= 0
        assert [sum(hourly_costs), sim.snapshot.budget.spent_day] == [
            pytest.approx(sim.world.account.total, rel=0.02)
        ] * 2
        assert len(sim.running) == len(sim.world.all_instances) == 2
        assert list(sim.snapshot.avoid_directives) == [9]
        assert sim.store.get_events(after=0)[: len(events)] == events


@pytest.mark.parametrize(
    ("skew_s", "reference_s", "expected_s"),
    [
        pytest.param(DAY, 0, 0, id="wall clock jumped"),
        pytest.param(0, DAY, 0, id="wrong reference"),
        pytest.param(DAY, None, 0, id="no reference"),
        pytest.param(DAY, DAY, DAY, id="system suspended"),
    ],
)
def test_clock_steps_only_if_wall_clock_and_reference_agree(skew_s, reference_s, expected_s):
    wall_clock = WallClock(SimClock(0))
    clock = SteadyClock(wall_clock, lambda: 7.0)
    clock.synchronize_time(0)
    wall_clock.skew_s = skew_s
    clock.synchronize_time(reference_s)
    clock.synchronize_time(reference_s)
    assert clock.now() == expected_s


@pytest.mark.parametrize(
    ("skew_s", "references", "stored_s", "expected_s"),
    [
        pytest.param(0, [40 * DAY], None, 0, id="one wrong reference"),
        pytest.param(0, [40 * DAY, -DAY], None, 0, id="references that disagree"),
        pytest.param(40 * DAY, [0, 0], None, 0, id="wrong wall clock and no checkpoint"),
        pytest.param(40 * DAY, [0, 0], -HOUR, 0, id="wall clock ahead"),
        pytest.param(-40 * DAY, [0, 0], -HOUR, 0, id="wall clock behind"),
        pytest.param(0, [40 * DAY] * 2, -HOUR, 0, id="reference always ahead"),
        pytest.param(0, [-40 * DAY] * 2, -HOUR, 0, id="reference always behind"),
        pytest.param(0, [None], -DAY, 0, id="no Date header"),
        pytest.param(40 * DAY, [], -HOUR, -HOUR, id="vast.ai unreachable"),
    ],
)
def test_start_follows_no_single_wrong_time(skew_s, references, stored_s, expected_s):
    wall_clock = WallClock(SimClock(0))
    wall_clock.skew_s = skew_s
    clock = SteadyClock(wall_clock, lambda: 7.0)
    for reference in references:
        clock.synchronize_time(reference)
    if stored_s is not None:
        clock.resume_from(stored_s)
    assert clock.now() == expected_s
