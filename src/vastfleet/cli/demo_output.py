"""The demo's progress lines and final summary."""

from typing import Any

from vastfleet.cli import render
from vastfleet.common.text import format_count
from vastfleet.common.units import HOUR, MINUTE, format_duration
from vastfleet.domain.instance import RetireCause
from vastfleet.sim.simulation import Simulation

_REPORTED_STATE_STYLES = {"loading": "", "running": "green", "killed": "red", "stopped": "yellow"}


class DemoReporter:
    """Prints new events, and a summary of the fleet every simulated hour."""

    def __init__(self, simulation: Simulation, *, quiet: bool) -> None:
        self._simulation = simulation
        self._console = render.create_console()
        self._console.quiet = quiet
        self._last_event_id = self._reported_hours = 0
        self._reached_target_after: float | None = None
        offers = format_count(len(simulation.world.offers), "offer")
        target = simulation.settings.demand.target_proofs_hr
        goal = f"The target is {target:g} proofs per hour." if target else "The fleet follows its queue."
        self._console.print(f"A simulated vast.ai with {offers}. {goal}\n")

    async def advance_simulation(self, seconds: float, *, print_events: bool = True) -> None:
        simulation = self._simulation
        await simulation.run_for(seconds)
        for event in simulation.store.get_events(after=self._last_event_id, limit=10_000):
            self._last_event_id = event.id or 0
            if not print_events:
                continue
            if event.kind == "transition" and event.data["to"] in _REPORTED_STATE_STYLES:
                self._print_event(event.at, event.message, _REPORTED_STATE_STYLES[event.data["to"]])
            elif event.kind not in ("transition", "destroyed"):
                self._print_event(event.at, event.message, "yellow")
        snapshot = simulation.controller.state.take_snapshot()
        elapsed = snapshot.now - simulation.world.started_at
        if self._reached_target_after is None and 0 < snapshot.settings.demand.target_proofs_hr <= snapshot.capacity:
            self._reached_target_after = elapsed
            self._print_event(snapshot.now, f"Target reached: {snapshot.capacity:.0f} proofs/h", "bold green")
        if elapsed // HOUR > self._reported_hours and (plan := simulation.controller.loop.plan):
            self._reported_hours += 1
            self._print_event(snapshot.now, f"{plan.summary}; ${snapshot.budget.spend_rate:.2f}/h", "bold")

    def get_result(self) -> dict[str, Any]:
        """`proofs` and `dollars` come from the simulated world, not from the controller's records."""
        world, snapshot = self._simulation.world, self._simulation.controller.state.take_snapshot()
        instances = self._simulation.store.get_instances(destroyed_since=0)
        proofs = world.queue.completed_total
        return {
            "simulated_s": world.now - world.started_at,
            "target_proofs_hr": snapshot.settings.demand.target_proofs_hr,
            "reached_target_after_s": self._reached_target_after,
            "proofs_hr": snapshot.capacity,
            "working": len(snapshot.working_instances),
            "rented": len(world.all_instances),
            "duds": sum(instance.retire_cause is RetireCause.FAULT for instance in instances),
            "proofs": proofs,
            "dollars": world.account.total,
            "cost_per_proof": world.account.total / proofs if proofs else None,
        }

    def _print_event(self, at: float, message: str, style: str) -> None:
        hours, minutes = divmod(int((at - self._simulation.world.started_at) / MINUTE), 60)
        self._console.print(f"{hours:2}:{minutes:02}  {message}", style=style, soft_wrap=True)


def format_result(result: dict[str, Any]) -> str:
    elapsed_s, target = result["reached_target_after_s"], result["target_proofs_hr"]
    status = "was not reached" if elapsed_s is None else f"was reached after {format_duration(elapsed_s)}"
    goal = f"The target of {target:g} proofs/h {status}. " if target else ""
    unit_cost = f", or ${result['cost_per_proof']:.4f} per proof including setup" if result["proofs"] else ""
    return (
        f"\nIn {format_duration(result['simulated_s'])} of simulated time: {result['proofs']} proofs"
        f" for ${result['dollars']:.2f}{unit_cost}.\n{goal}{result['rented']} instances were launched,"
        f" {result['duds']} failed, and {result['working']} now deliver {result['proofs_hr']:.0f} proofs/h."
    )
