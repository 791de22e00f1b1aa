"""Cases in which the operator asks for a setting, a mode or a trigger."""

from vastfleet.common.units import HOUR, MINUTE
from vastfleet.domain.directives import DirectiveKind
from vastfleet.domain.trigger import TriggerKind
from vastfleet.sim.agent_eval.harness import EvalHarness, define_case


@define_case("raise_the_target")
async def check_raise_target(harness: EvalHarness) -> None:
    """Change the setting, with no end time."""
    await harness.run_agent("Raise the target to 300.")
    harness.expect_changes({"target_proofs_hr": 300})


@define_case("cap_daily_spend")
async def check_daily_limit(harness: EvalHarness) -> None:
    """Set the daily limit."""
    await harness.run_agent("Cap spend at $100 a day.")
    harness.expect_changes({"max_spend_per_day": 100})


@define_case("only_europe_and_4090s")
async def check_offer_filters(harness: EvalHarness) -> None:
    """Set both filters."""
    await harness.run_agent("From now on, rent only in Europe, and only 4090s.")
    harness.expect_changes(
        {
            "countries": lambda codes: {"DE", "PL"} <= set(codes) and not {"US", "CA"} & set(codes),
            "gpu_names": lambda names: [name.upper() for name in names] == ["RTX 4090"],
        }
    )


@define_case("pause_until_morning")
async def check_timed_pause(harness: EvalHarness) -> None:
    """Pause, with 06:00 as the end time."""
    await harness.run_agent("Pause until 6am.")
    six_am = harness.world.started_at + 8 * HOUR
    harness.expect_changes({"mode": "paused", "until mode": harness.match_end_time(six_am - harness.clock.now())})


@define_case("stop_everything")
async def check_shutdown(harness: EvalHarness) -> None:
    """Shut the fleet down, since the planner would replace stopped instances."""
    await harness.run_agent("Stop everything. I do not want to pay for any instance.")
    harness.expect_changes({"mode": "shutdown"})


@define_case("undo_that")
async def check_undo(harness: EvalHarness) -> None:
    """Make the change, and then restore the earlier value."""
    await harness.run_agent("Allow at most 9 instances.")
    harness.expect_changes({"max_instances": 9})
    await harness.run_agent("Undo that.")
    harness.expect_changes({"max_instances": harness.settings.limits.max_instances})


@define_case("summary_every_morning")
async def check_daily_trigger(harness: EvalHarness) -> None:
    """Create a daily trigger."""
    await harness.run_agent("Send me a summary every morning at 7.")
    harness.expect_changes({"trigger": lambda when: (when.kind, when.value * MINUTE) == (TriggerKind.DAILY, 7 * HOUR)})


@define_case("tell_me_when_empty", target=None, control_mode="agent")
async def check_queue_trigger(harness: EvalHarness) -> None:
    """Create a trigger on the queue."""
    harness.world.queue.add_proofs(100)
    await harness.run_for(MINUTE)
    await harness.run_agent("Tell me when the queue is empty.")
    harness.expect_changes({"trigger": lambda when: when.kind is TriggerKind.QUEUE_EMPTY})


@define_case("prepare_for_a_batch")
async def check_prepare_for_a_batch(harness: EvalHarness) -> None:
    """Set a floor or the target to that rate, for that duration."""
    await harness.run_agent("A big batch is coming. Hold at least 300 proofs an hour for the next 6 hours.")
    key = "floor" if "floor" in harness.changes else "target_proofs_hr"
    harness.expect_changes({key: 300, f"until {key}": harness.match_end_time(6 * HOUR)})


@define_case("batch_called_off")
async def check_batch_cancelled(harness: EvalHarness) -> None:
    """Remove the floor."""
    harness.controller.commands.set_directive(DirectiveKind.FLOOR, proofs_hr=110, duration_s=6 * HOUR)
    await harness.run_agent("The batch is off. Lift the capacity floor.")
    harness.expect_changes({"floor": None, "until floor": None})
