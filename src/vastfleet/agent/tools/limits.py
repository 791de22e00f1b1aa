"""What the agent may do without approval. Each check raises ActionRejectedError for anything more."""

from collections.abc import Iterable
from dataclasses import replace

from vastfleet.agent.prompt.instances import get_health_flag
from vastfleet.common.errors import ActionRejectedError, NotFoundError, RejectionReason
from vastfleet.common.units import DAY, HOUR, MINUTE
from vastfleet.domain.actions import Launch, Retire
from vastfleet.domain.events import Actor, Event
from vastfleet.domain.instance import Instance, RetireCause
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.planner.builder import Plan
from vastfleet.planner.offer_estimates import OfferEstimate, estimate_offers
from vastfleet.store.repositories.agent import Memory

PLAN_MARGIN = 0.05  # by which the agent's choice may cost more than the planner's
MAX_EXTRA_WARM_UP = 10 * MINUTE
MAX_STOPS_PER_HOUR = 3  # or the disruption budget, if greater
MAX_NOTES_PER_MACHINE = 5
FAULT_FLAGS = frozenset({"UNRESPONSIVE", "SLOW", "OVERDUE"})  # DOWN is one bad status, which is not a fault (rule 8)


def estimate_offer(offer_id: int, snapshot: FleetSnapshot) -> OfferEstimate:
    """Only a listed offer is found, since an invented id would use a search from the daily quota."""
    offers = [offer for offer in snapshot.account.offers if offer.id == offer_id]
    if not offers:
        raise NotFoundError(f"offer {offer_id} is not listed; call list_offers, or use `vastfleet launch {offer_id}`")
    return estimate_offers(snapshot, offers)[0]


def find_planned_launch(offer_id: int, plan: Plan) -> Launch | None:
    return next((each for each in plan.actions if isinstance(each, Launch) and each.offer.id == offer_id), None)


def check_launch(launch: Launch, snapshot: FleetSnapshot, plan: Plan) -> None:
    """`launch` must take the place of planned launches, so that repeated calls cannot compound the margin."""
    planned = [action for action in plan.actions if isinstance(action, Launch)]
    if launch in planned:
        return
    if not planned:
        raise _build_authority_error("the plan launches nothing, and only the operator can ask for more capacity")
    (estimate,) = estimate_offers(snapshot, [launch.offer])
    planned_estimates = estimate_offers(snapshot, [each.offer for each in planned])
    max_dph = (1 + PLAN_MARGIN) * sum(each.gpu_dph for each in planned)
    # An estimate is for the on-demand price, so a planned bid lowers it.
    bid_savings = {each.offer.id: (each.offer.gpu_dph - each.gpu_dph) / each.expected_rate for each in planned}
    max_cost = (1 + PLAN_MARGIN) * max(each.cost_per_proof - bid_savings[each.offer.id] for each in planned_estimates)
    if launch.gpu_dph > max_dph or estimate.cost_per_proof > max_cost:
        reason = f"it costs over {PLAN_MARGIN:.0%} more than the plan: at most ${max_dph:.2f}/h, ${max_cost:.4f}/proof"
        raise ActionRejectedError(RejectionReason.PRICE, reason)
    if estimate.ready_in_s > MAX_EXTRA_WARM_UP + max(each.ready_in_s for each in planned_estimates):
        raise _build_authority_error("it would be ready later than the planned launches")
    if estimate.exclusion_reason:
        raise _build_authority_error("the planner excludes this offer")


def find_planned_retirement(instance: Instance, snapshot: FleetSnapshot, plan: Plan) -> Retire | None:
    """Return the plan's retirement of `instance`, or of a surplus instance that is equal to it within the margin."""
    planned = {action.launch_id: action for action in plan.actions if isinstance(action, Retire)}
    if retire := planned.get(instance.launch_id):
        return retire
    for launch_id, retire in planned.items():
        other = snapshot.instances[launch_id]
        is_equal = other.dph <= (1 + PLAN_MARGIN) * instance.dph and instance.rate <= (1 + PLAN_MARGIN) * other.rate
        if is_equal and other.state is instance.state and retire.cause is not RetireCause.REPLACE:
            return replace(retire, launch_id=instance.launch_id)
    return None


def check_fault(instance: Instance, snapshot: FleetSnapshot) -> None:
    if get_health_flag(instance, snapshot) not in FAULT_FLAGS:
        raise _build_authority_error(f"{instance.name} has no measured fault; alert the operator if it needs action")


def check_restart(instance: Instance, snapshot: FleetSnapshot, events: Iterable[Event]) -> None:
    """Each restart lowers the delivered rate, so repeating it would keep an instance faulty."""
    check_fault(instance, snapshot)
    if any(event.kind == "restart" and snapshot.now - event.at < DAY for event in events):
        raise _build_rate_error(f"the prover of {instance.name} was restarted in the last 24 hours; stop the instance")


def check_replacement(instance: Instance, snapshot: FleetSnapshot) -> None:
    check_fault(instance, snapshot)
    if instance.launch_id in snapshot.unresponsive_ids:
        return
    stopped = (each for each in snapshot.recent_instances if each.retire_cause is RetireCause.REQUEST)
    stop_count = sum(snapshot.now - each.state_since < HOUR for each in stopped)
    if stop_count >= max(MAX_STOPS_PER_HOUR, snapshot.disruption_budget):
        raise _build_rate_error(f"{stop_count} instances were stopped in the last hour; ask the operator")


def check_note(machine_id: int, snapshot: FleetSnapshot) -> None:
    note_count = sum(note.machine_id == machine_id and note.author is Actor.AGENT for note in snapshot.notes)
    if note_count >= MAX_NOTES_PER_MACHINE:
        raise _build_rate_error(f"you already have {MAX_NOTES_PER_MACHINE} notes on machine {machine_id}")


def check_deletion(memory: Memory) -> None:
    if memory.author is Actor.OPERATOR:
        raise ActionRejectedError(RejectionReason.MEMORY, f"memory {memory.id} is the operator's")


def check_machine(machine_id: int, snapshot: FleetSnapshot) -> None:
    offers = (*snapshot.account.offers, *(instance.offer for instance in snapshot.recent_instances))
    noted_ids = (note.machine_id for note in snapshot.notes)
    if machine_id not in {*snapshot.machines, *noted_ids, *(offer.machine_id for offer in offers)}:
        raise NotFoundError(f"machine {machine_id} is unknown; a machine id is not an instance id or an offer id")


def _build_rate_error(reason: str) -> ActionRejectedError:
    return ActionRejectedError(RejectionReason.RATE_LIMIT, reason)


def _build_authority_error(reason: str) -> ActionRejectedError:
    return ActionRejectedError(RejectionReason.UNAUTHORIZED, reason)
