"""Follows each accepted launch, start and stop until the provider has answered, and records those that failed."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from vastfleet.common.errors import ConflictError
from vastfleet.control.state import FleetState
from vastfleet.domain.actions import Decision, Launch, Retire, Start
from vastfleet.domain.events import Actor
from vastfleet.domain.instance import Instance, InstanceState

POLL_INTERVAL_S = 0.05
DEFAULT_WAIT_S = 3.0  # below the default timeout of common HTTP clients
INTERACTIVE_WAIT_S = 30.0  # in the dashboard and the chat
MAX_RESUMED_DECISIONS = 100
UNCONFIRMED_DETAIL = "vast.ai has not confirmed it yet"


class OutcomeTracker:
    def __init__(self, state: FleetState) -> None:
        self._state = state
        self._unconfirmed: dict[str, Decision] = {}  # by launch id
        self._proposal_ids: dict[str, str] = {}  # by the id of an unconfirmed decision
        self.track_decisions(reversed(state.store.get_decisions(limit=MAX_RESUMED_DECISIONS)))

    def track_decisions(self, decisions: Iterable[Decision]) -> None:
        """A decision replaces an earlier one on its instance, except that a removal by maintenance makes it fail."""
        for decision in decisions:
            if decision.outcome != "done" or (instance := self._state.instances.get(decision.launch_id or "")) is None:
                continue
            if _is_unconfirmed(decision, instance):
                self._unconfirmed[instance.launch_id] = decision
            elif decision.actor is not Actor.MAINTENANCE:
                self._unconfirmed.pop(instance.launch_id, None)

    def link_decisions(self, proposal_id: str, decisions: Iterable[Decision]) -> None:
        """Make the outcome of a proposal depend on the `decisions` that it submitted."""
        links = self._proposal_ids | {decision.id: proposal_id for decision in decisions}
        self._proposal_ids = {each.id: links[each.id] for each in self._unconfirmed.values() if each.id in links}

    def record_failures(self) -> None:
        for launch_id, decision in list(self._unconfirmed.items()):
            instance = self._state.find_instance(launch_id)
            if instance and _is_unconfirmed(decision, instance):
                continue
            del self._unconfirmed[launch_id]
            if instance and (cause := _find_failure(decision, instance)):
                self._state.commit(replace(decision, outcome="failed", detail=cause), notify=False)

    async def wait_for_outcomes(
        self, decisions: Sequence[Decision], timeout_s: float = DEFAULT_WAIT_S
    ) -> list[Decision]:
        """Return `decisions`, with the provider's answer to each launch and start, or without it after `timeout_s`."""
        submitted = defaultdict(list)
        for each in self._unconfirmed.values():  # a proposal of a single action has the id of that action
            submitted[self._proposal_ids.get(each.id, each.id)].append(each)
        pairs = [(decision, submitted.get(decision.id, [decision])) for decision in decisions]
        for _ in range(round(timeout_s / POLL_INTERVAL_S)):
            if all(self._get_outcome(*pair).detail != UNCONFIRMED_DETAIL for pair in pairs):
                break
            await self._state.clock.sleep(POLL_INTERVAL_S)
        return [self._get_outcome(*pair) for pair in pairs]

    async def wait_for_success(self, decision: Decision, timeout_s: float = DEFAULT_WAIT_S) -> Decision:
        """Like `wait_for_outcomes`, but raise ConflictError if `decision` failed."""
        (decision,) = await self.wait_for_outcomes([decision], timeout_s)
        if decision.outcome == "failed":
            raise ConflictError(describe_failure(decision))
        return decision

    def _get_outcome(self, decision: Decision, submitted: Sequence[Decision]) -> Decision:
        additions = [each for each in submitted if isinstance(each.action, Launch | Start)]
        pairs = [(each, self._state.get_instance(each.launch_id or "")) for each in additions]
        if any(_is_unconfirmed(*pair) for pair in pairs):
            return replace(decision, detail=UNCONFIRMED_DETAIL)
        if not (causes := [cause for pair in pairs if (cause := _find_failure(*pair))]):
            return decision
        suffix = f" ({len(causes)} of {len(pairs)} launches and starts failed)" if len(pairs) > 1 else ""
        return replace(decision, outcome="failed", detail=causes[0] + suffix)


def describe_failure(decision: Decision) -> str:
    return f"Failed to {decision.summary}: {decision.detail}"


def describe_unconfirmed(decisions: Iterable[Decision]) -> str:
    """Return an empty string if the provider has answered all of `decisions`."""
    summaries = ", ".join(decision.summary for decision in decisions if decision.detail == UNCONFIRMED_DETAIL)
    return summaries and f"vast.ai has not confirmed yet: {summaries}."


def _is_unconfirmed(decision: Decision, instance: Instance) -> bool:
    match decision.action, instance.state:
        case Launch(), InstanceState.LOADING:
            return instance.provider_instance_id is None
        case (Start(), InstanceState.STARTING) | (Retire(keep_disk=True), InstanceState.STOPPED):
            return instance.is_power_pending
        case Retire(keep_disk=True), InstanceState.DRAINING:
            return True
    return False


def _find_failure(decision: Decision, instance: Instance) -> str | None:
    is_start_rejected = instance.state is InstanceState.STOPPED and (instance.start_rejected_at or 0) >= decision.at
    return instance.retire_reason if isinstance(decision.action, Start) and is_start_rejected else instance.kill_reason
