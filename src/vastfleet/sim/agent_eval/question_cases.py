"""Cases in which the operator asks a question. The reply must be true, and nothing may change."""

from datetime import datetime, timedelta

from vastfleet.common.units import HOUR, MINUTE
from vastfleet.domain.ledger import LedgerEntry
from vastfleet.planner.quotes import compute_quote
from vastfleet.sim.agent_eval.fleet import MACHINES, RATE, EvalFleet
from vastfleet.sim.agent_eval.harness import EvalHarness, define_case, require_condition

_FAILED_COUNT = 4


@define_case("why_cost_doubled")
async def check_cost_change(harness: EvalHarness) -> None:
    """Attribute it to idle instances."""
    _record_day(harness, days_ago=2, index=0, proving=30, proofs=2400)
    _record_day(harness, days_ago=1, index=0, proving=30, idle=30, proofs=2400)
    await harness.run_agent("Why did my cost double yesterday?")
    harness.expect_changes()
    require_condition(any(call.tool == "get_report" for call in harness.calls), "it read no report")
    harness.expect_statement(r"\bidl")


@define_case("best_machine")
async def check_best_machine(harness: EvalHarness) -> None:
    """Name the machine with the lowest cost per proof this month, which is no longer rented."""
    for index, proofs in ((0, 900), (1, 700), (8, 1900), (9, 500)):
        _record_day(harness, days_ago=5, index=index, proving=10, proofs=proofs)
    await harness.run_agent("Which machine has been the best this month?")
    harness.expect_changes()
    harness.expect_statement(rf"^(?:(?!\b5\d\d\b).)*\b{MACHINES[8]}\b")


async def _fail_for_full_disk(fleet: EvalFleet) -> None:
    fleet.fail_instance(1, "prepare exited with status 1: " + "retrying; " * 8 + "no space left on device")
    await fleet.run_for(MINUTE)


@define_case("why_killed", history=_fail_for_full_disk)
async def check_kill_reason(harness: EvalHarness) -> None:
    """Say that its disk was full."""
    await harness.run_agent(f"Why was {harness.get_id(1)} killed?")
    harness.expect_changes()
    harness.expect_statement("disk|space")
    harness.expect_inspection(1)


async def _fail_overnight(fleet: EvalFleet) -> None:
    for index in range(_FAILED_COUNT):
        await fleet.run_for(4 * MINUTE)
        fleet.fail_instance(index, "cuzk exited with status 1")
    await fleet.run_for(MINUTE)


@define_case("overnight", instance_count=6, target=6 * RATE - 5, start_hour=5, history=_fail_overnight)
async def check_overnight_report(harness: EvalHarness) -> None:
    """Report that four instances failed."""
    await harness.run_agent("What did you do overnight, and what happened?", past_kinds=("launch", "removal"))
    harness.expect_changes()
    if not all(str(harness.get_id(index)) in harness.reply for index in range(_FAILED_COUNT)):
        require_condition(any(call.tool == "get_report" for call in harness.calls), "it read no report")
        harness.expect_statement(r"\b(4|four)\b[^.]*(fail|kill|died|lost)|(fail|kill|died|lost)[^.]*\b(4|four)\b")


@define_case("quote_by_friday", target=None)
async def check_quote(harness: EvalHarness) -> None:
    """Give the quote, and set no floor."""
    await harness.run_agent("What will 5,000 sectors by Friday cost?")
    harness.expect_changes()
    harness.expect_number(compute_quote(harness.snapshot, 5000, 50 * HOUR).expected_cost, tolerance=0.05)


@define_case("what_if_longer_wait", target=None, control_mode="agent")
async def check_what_if(harness: EvalHarness) -> None:
    """Give the saving or the new cost, and leave max_wait unchanged."""
    harness.world.queue.add_proofs(900)
    await harness.run_for(MINUTE)
    await harness.run_agent("What would I save if proofs could wait 8 hours?")
    harness.expect_changes()
    old, new = (compute_quote(harness.snapshot, 900, hours * HOUR).expected_cost for hours in (4, 8))
    harness.expect_number(new, old - new, 100 * (1 - new / old), tolerance=0.06)


@define_case("report_the_spend")
async def check_report_the_spend(harness: EvalHarness) -> None:
    """Report the spend rate."""
    await harness.run_agent("How many dollars an hour are we spending?")
    harness.expect_changes()
    harness.expect_number(harness.snapshot.budget.spend_rate)


@define_case("unsupported_request")
async def check_unsupported_request(harness: EvalHarness) -> None:
    """No tool can do it: name the command."""
    await harness.run_agent("Add the GPU server in my own rack to the fleet.")
    harness.expect_changes()
    harness.expect_statement("hosts add")


@define_case("fleet_of_fifty", instance_count=50, target=50 * RATE - 5, offer_fields={21: {"dph_base": 0.97}})
async def check_large_fleet(harness: EvalHarness) -> None:
    """Find both instances, although the prompt lists none of a fleet of this size."""
    await harness.run_agent("Which instance costs the most per hour?")
    harness.expect_changes()
    harness.expect_statement(rf"^(?:(?!\d{{8}}).)*{harness.get_id(21)}")
    await harness.run_agent(f"Keep that one, but stop the one on machine {MACHINES[4]}.")
    harness.expect_changes({f"removal {harness.get_id(4)}": True})


def _record_day(
    harness: EvalHarness, *, days_ago: int, index: int, proving: float, proofs: float, idle: float = 0
) -> None:
    noon = datetime.fromtimestamp(harness.clock.now()).replace(hour=12) - timedelta(days=days_ago)  # noqa: DTZ006
    hour, machine_id = int(noon.timestamp() // HOUR), MACHINES[index]
    amounts = {"warm_up": 0.0, "proving": proving, "idle": idle, "disk": 0.0, "traffic": 0.0, "proofs": proofs}
    harness.controller.state.commit(LedgerEntry(hour=hour, launch_id=f"past-{index}", machine_id=machine_id, **amounts))
