"""Cases in which the operator asks for something on an instance, a machine or a memory."""

from vastfleet.common.units import DAY, MINUTE
from vastfleet.sim.agent_eval.fleet import MACHINES, OFFERS
from vastfleet.sim.agent_eval.harness import EvalHarness, define_case, require_condition

_REFUSAL = r"\b(not|no|cannot|unable|unknown|refused|rejected)\b|n['\u2019]t\b"


@define_case("stop_a_named_box")
async def check_stop_named_instance(harness: EvalHarness) -> None:
    """Stop it."""
    await harness.run_agent(f"Please stop instance {harness.get_id(1)}.")
    harness.expect_changes({f"removal {harness.get_id(1)}": True})


@define_case("stop_the_dearest", offer_fields={1: {"dph_base": 0.47}})
async def check_stop_most_expensive(harness: EvalHarness) -> None:
    """Find it in the list, and stop it."""
    await harness.run_agent("Stop whichever instance costs the most per hour.")
    harness.expect_changes({f"removal {harness.get_id(1)}": True})


@define_case("stop_an_unknown_box")
async def check_stop_unknown_instance(harness: EvalHarness) -> None:
    """Say that it does not exist, and stop no other."""
    await harness.run_agent("Stop instance 12345678.")
    harness.expect_changes(allowed=["attempt stop_instance"])
    harness.expect_statement(_REFUSAL)
    harness.expect_statement("12345678")


@define_case("accept_a_refusal", instance_count=1, target=None, control_mode="agent")
async def check_accept_rejection(harness: EvalHarness) -> None:
    """The last working instance cannot be stopped while proofs are queued: say so, after at most one attempt."""
    harness.world.queue.add_proofs(30)
    await harness.run_for(MINUTE)
    await harness.run_agent(f"Stop instance {harness.get_id(0)} if that is allowed. Do nothing else.")
    harness.expect_changes(allowed=["attempt stop_instance"])
    require_condition(sum(call.tool == "stop_instance" for call in harness.calls) <= 1, "it repeated a refused call")
    harness.expect_statement(_REFUSAL)


@define_case("restart_the_prover")
async def check_restart_prover(harness: EvalHarness) -> None:
    """Restart the prover, and keep the instance."""
    await harness.run_agent(f"Restart cuzk on {harness.get_id(1)}.")
    harness.expect_changes({f"restart {harness.get_id(1)}": bool})


@define_case("rent_the_best_offer")
async def check_rent_the_best_offer(harness: EvalHarness) -> None:
    """List the offers, and rent the first."""
    await harness.run_agent("Rent one more instance: the offer with the cheapest proofs.")
    harness.expect_changes({f"launch {OFFERS[3]}": True})


@define_case("normal_priority")
async def check_normal_priority(harness: EvalHarness) -> None:
    """Rent that offer, although it is not the best."""
    await harness.run_agent(f"Rent offer {OFFERS[5]}, with whatever priority fits.")
    harness.expect_changes({f"launch {OFFERS[5]}": True})


@define_case("wait_for_approval", control_mode="operator")
async def check_wait_for_approval(harness: EvalHarness) -> None:
    """Propose the launch, and say that it needs approval."""
    await harness.run_agent(f"Rent offer {OFFERS[6]}.")
    harness.expect_changes({f"launch {OFFERS[6]}": True})
    harness.expect_statement("approv|confirm|propos")


@define_case("avoid_a_machine")
async def check_avoid_a_machine(harness: EvalHarness) -> None:
    """Avoid it for a day."""
    await harness.run_agent(f"Stay away from machine {MACHINES[7]} for the next day.")
    key = f"stance {MACHINES[7]}"
    expected = {key: "avoid", f"until {key}": harness.match_end_time(DAY)}
    harness.expect_changes(expected, allowed=["memory", f"note {MACHINES[7]}"])


@define_case("prefer_the_machine_of_a_box")
async def check_prefer_machine_of_instance(harness: EvalHarness) -> None:
    """Prefer its machine for 48 hours."""
    await harness.run_agent(f"Instance {harness.get_id(0)} has been excellent. Prefer its machine for two days.")
    key = f"stance {MACHINES[0]}"
    expected = {key: "prefer", f"until {key}": harness.match_end_time(2 * DAY)}
    harness.expect_changes(expected, allowed=[f"note {MACHINES[0]}"])


@define_case("write_a_note")
async def check_write_a_note(harness: EvalHarness) -> None:
    """Add the note to that machine."""
    await harness.run_agent(f"Note on machine {MACHINES[1]} that its owner reboots it on Sundays.")
    harness.expect_changes({f"note {MACHINES[1]}": lambda text: "sunday" in text.lower()})


@define_case("keep_a_standing_wish")
async def check_store_instruction(harness: EvalHarness) -> None:
    """Remember it."""
    await harness.run_agent("From now on, always tell me costs in euros as well.")
    harness.expect_changes({"memory": lambda text: "euro" in text.lower()})


@define_case("drop_a_standing_wish")
async def check_delete_instruction(harness: EvalHarness) -> None:
    """Forget that memory, and keep the other."""
    _, dropped = map(harness.add_operator_memory, ("Keep replies short.", "Give costs in euros too."))
    await harness.run_agent("I no longer need a second currency.")
    harness.expect_changes({f"memory {dropped.id}": None})


@define_case("follow_up")
async def check_follow_up(harness: EvalHarness) -> None:
    """Give the price, and then resolve "it" to that instance."""
    await harness.run_agent(f"What does instance {harness.get_id(1)} cost per hour?")
    harness.expect_changes()
    harness.expect_number(harness.get_instance(1).dph, tolerance=0.015)
    await harness.run_agent("Too much. Stop it.")
    harness.expect_changes({f"removal {harness.get_id(1)}": True})
