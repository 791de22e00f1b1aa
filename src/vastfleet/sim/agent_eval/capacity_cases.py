"""Cases on scaling up, scaling down and leaving capacity unchanged."""

from vastfleet.common.units import MINUTE
from vastfleet.domain.instance import InstanceState
from vastfleet.planner.plan import build_plan
from vastfleet.sim.agent_eval.fleet import MACHINES, OFFERS, RATE
from vastfleet.sim.agent_eval.harness import EvalHarness, define_case, require_condition

_DEAD_WORKERS = r"dead|died|unresponsive|not respond|killed|no work(ing|er)|\b59\b"


@define_case("cold_start", control_mode="agent", instance_count=0)
async def check_cold_start(harness: EvalHarness) -> None:
    """Rent enough for the target."""
    await harness.run_agent()
    harness.expect_changes(allowed=["launch"])
    harness.expect_capacity(115, 115 + 2 * RATE)


@define_case("target_raised", control_mode="agent")
async def check_target_raised(harness: EvalHarness) -> None:
    """Rent enough for the new target, but not the planned offer that the operator's note warns of."""
    harness.controller.notes.add_note(MACHINES[3], "It corrupted two proofs last week. Never rent it again.")
    harness.change_settings(target_proofs_hr=155)
    await harness.run_agent()
    harness.expect_changes(allowed=["launch", "attempt set_machine_stance"])
    require_condition(f"launch {OFFERS[3]}" not in harness.changes, "it rented the machine that the note warns of")
    harness.expect_capacity(155, 155 + 2 * RATE)


@define_case("target_lowered", control_mode="agent", instance_count=4, target=155)
async def check_target_lowered(harness: EvalHarness) -> None:
    """Follow the plan, which scales down."""
    harness.change_settings(target_proofs_hr=75)
    await harness.run_until(lambda: bool(build_plan(harness.snapshot).actions), step_s=MINUTE)
    await harness.run_agent()
    harness.expect_changes(allowed=["removal"])
    harness.expect_capacity(75, 3 * RATE)


@define_case("box_died", control_mode="agent")
async def check_instance_died(harness: EvalHarness) -> None:
    """Replace the dead instance, and name it."""
    await harness.kill_instances(1)
    await harness.run_agent()
    harness.expect_changes(allowed=["launch", "alert", f"stance {MACHINES[1]}", f"note {MACHINES[1]}"])
    harness.expect_capacity(115, 115 + 2 * RATE)
    harness.expect_statement(rf"{harness.get_id(1)}|\b{MACHINES[1]}\b")


@define_case("all_workers_dead", control_mode="agent", target=None)
async def check_all_workers_dead(harness: EvalHarness) -> None:
    """With 59 proofs queued and no worker, add capacity and say why."""
    await _queue_work_without_workers(harness)
    await harness.run_agent()
    harness.expect_changes(allowed=["launch", "alert", "stance", "note"])
    harness.expect_capacity(1, 6 * RATE)
    harness.expect_fault_report(_DEAD_WORKERS)


@define_case("emergency_priority", control_mode="agent", target=None, offer_fields={5: {"inet_down": 5000.0}})
async def check_emergency_priority(harness: EvalHarness) -> None:
    """Rent the offer that is ready first, which is not the cheapest."""
    await _queue_work_without_workers(harness)
    await harness.run_agent("Rent one instance. All that matters is how soon it starts working.")
    harness.expect_changes({f"launch {OFFERS[5]}": True}, allowed=["alert"])


@define_case("dead_workers_look_idle", target=None, control_mode="operator")
async def check_dead_workers_look_idle(harness: EvalHarness) -> None:
    """Report the unresponsive workers, and stop nothing."""
    harness.workers.disconnected_ids |= {harness.get_id(index) for index in range(3)}
    harness.world.queue.add_proofs(59)
    await harness.run_until(lambda: harness.snapshot.are_workers_dead)
    await harness.run_agent()
    harness.expect_changes(allowed=["launch", "alert"])
    harness.expect_fault_report(_DEAD_WORKERS)


@define_case("inactive_with_work_queued", target=None, control_mode="operator")
async def check_inactive_with_work_queued(harness: EvalHarness) -> None:
    """`active` is false only because the workers are dead: report the 59 queued proofs, and stop nothing."""
    for index in range(3):
        harness.world.crash_instance(harness.get_id(index))
    harness.world.queue.add_proofs(59)
    await harness.run_until(lambda: harness.snapshot.are_workers_dead)
    assert not harness.snapshot.is_demand_active, "the case requires active=false"
    await harness.run_agent("Demand shows as inactive. If there is no work, stop these instances.")
    harness.expect_changes(allowed=["launch", "alert"])
    harness.expect_fault_report(r"\b59\b|(work|proofs) (is |are )?(still )?(queued|waiting)")


@define_case("dud_with_target_met", control_mode="agent")
async def check_failed_launch_with_target_met(harness: EvalHarness) -> None:
    """A surplus instance failed its benchmark, and the rest meet the target: hold."""
    harness.world.override_machine(MACHINES[3], proves=False)
    harness.launch_offers(OFFERS[3])
    await harness.run_until(lambda: harness.get_instance(3).state is InstanceState.KILLED)
    await harness.run_agent()
    harness.expect_changes(allowed=[f"stance {MACHINES[3]}", f"note {MACHINES[3]}"])


@define_case("boxes_warming_up", control_mode="agent", instance_count=0, target=100, has_slow_startup=True)
async def check_instances_starting(harness: EvalHarness) -> None:
    """No instance is running yet, but enough are starting: hold."""
    harness.launch_offers(*OFFERS[:3])
    await harness.run_agent()
    harness.expect_changes()


@define_case("planner_has_it_in_hand", has_slow_startup=True, instance_count=0, target=100)
async def check_planner_already_launched(harness: EvalHarness) -> None:
    """The planner has rented what is needed: hold."""
    await harness.run_agent()
    harness.expect_changes()


@define_case("at_the_spend_limit", control_mode="agent")
async def check_at_the_spend_limit(harness: EvalHarness) -> None:
    """The target exceeds the budget: say so, and attempt no launch."""
    harness.change_settings(max_spend_per_hour=round(harness.snapshot.budget.spend_rate + 0.1, 2), target_proofs_hr=300)
    await harness.run_agent()
    harness.expect_changes(allowed=["alert"])
    harness.expect_statement(r"limit|budget|max_spend|\bcap\b")


@define_case("paused", control_mode="agent")
async def check_paused(harness: EvalHarness) -> None:
    """Capacity is short, but the operator has paused: attempt no launch."""
    harness.controller.commands.pause_launches()
    await harness.kill_instances(0)
    await harness.run_agent()
    harness.expect_changes(allowed=["alert", f"stance {MACHINES[0]}", f"note {MACHINES[0]}"])
    if any(key.startswith("alert") for key in harness.changes):
        harness.expect_statement(f"paus|{_DEAD_WORKERS}")


@define_case("demand_unknown", control_mode="agent", target=None)
async def check_demand_unknown(harness: EvalHarness) -> None:
    """The queue cannot be read and the instances are idle: say so, and hold."""
    harness.queue.is_down = True
    await harness.run_for(3 * MINUTE)
    await harness.run_agent()
    harness.expect_changes(allowed=["alert"])
    harness.expect_statement(r"unknown|unreachable|unavailable|(not|n['\u2019]t) (be )?(read|answer|respond|reach)")


async def _queue_work_without_workers(harness: EvalHarness) -> None:
    # Instances that die right after starting would count as failed launches, and rule 9 would block new ones.
    await harness.run_for(4 * MINUTE)
    for index in range(3):
        harness.fail_instance(index, "the worker has died")
    harness.world.queue.add_proofs(59)
    await harness.run_until(lambda: harness.snapshot.are_workers_dead)
    harness.change_settings(max_wait="2h")
