"""The plan, and the builder that validates its actions one at a time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from vastfleet.common.errors import ActionRejectedError, Rule
from vastfleet.common.units import HOUR
from vastfleet.domain.actions import Action
from vastfleet.domain.events import Actor
from vastfleet.domain.instance import InstanceState, RetireCause
from vastfleet.domain.provider import Offer
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.planner.arrays import FloatArray
from vastfleet.planner.parameters import PLAN
from vastfleet.planner.price_model import PriceModel
from vastfleet.planner.replacement import find_instances_to_replace
from vastfleet.planner.requirements import CapacityRequirement
from vastfleet.policy import effects, guard


@dataclass(frozen=True, slots=True, kw_only=True)
class Plan:
    summary: str  # one sentence: the current state and the next actions
    target_rate: float | None  # proofs per hour; None while demand is unknown
    projected_rate: float  # proofs per hour, including instances that are warming up
    actions: Sequence[Action] = ()
    blocked_by: str | None = None  # why required capacity is not being added
    is_scaling_up: bool = False
    marginal_value: float | None = None  # the marginal value: dollars that a proof computed now saves later
    keep_reasons: Mapping[str, str] = field(default_factory=dict)  # why each instance is unchanged, by launch id
    skipped_offers: Sequence[tuple[Offer, str]] = ()  # the best offers that are not launched, with reasons


class PlanBuilder:
    """Collects actions. The guard validates each against a snapshot in which the earlier ones are applied."""

    def __init__(self, snapshot: FleetSnapshot, requirement: CapacityRequirement) -> None:
        self.snapshot, self.requirement = snapshot, requirement
        self.replace_reasons = find_instances_to_replace(snapshot)
        self.prices = prices = PriceModel(snapshot, requirement, self.replace_reasons)
        self.actions: list[Action] = []
        self.keep_reasons: dict[str, str] = {}
        self.rejections: list[ActionRejectedError] = []
        self.active = [estimate for estimate in prices.retained if estimate.is_active]
        # The rate that counts towards the floor. Scale-up and scale-down update it, but not `active`.
        self.committed_rate = sum(each.rate for each in self.active if each.instance.state is not InstanceState.OUTBID)

        table, rows = prices.table, prices.ranked_rows[: PLAN.typical_offer_count]
        self.lead_time_h = float(table.ready_h[rows].mean()) if len(rows) else PLAN.default_lead_time_h
        typical_rate = float(table.effective_rate[rows].mean()) if len(rows) else 0.0
        # The proofs that the launches of a later plan could complete by each deadline.
        later_rate = max(
            PLAN.deferred_instance_fraction * typical_rate, PLAN.deferred_fleet_fraction * self.committed_rate
        )
        later_h = requirement.deadlines_h - self.lead_time_h - PLAN.retry_slack_fraction * requirement.slack_h
        can_defer = self.active or _can_defer_launch(snapshot)
        self._deferrable_counts = later_h.clip(min=0) * (later_rate if can_defer else 0)
        due_counts = requirement.cumulative_due * (1 - PLAN.shortfall_tolerance_fraction)
        self._required_counts = due_counts + self._compute_worst_loss()
        # (hours until ready, effective rate). Scale-up appends what it adds.
        self.capacities = [(each.ready_h, each.effective_rate) for each in self.active] + [
            ((each.ready_at - snapshot.now) / HOUR, each.rate) for each in snapshot.owned_capacities
        ]

    @property
    def is_full(self) -> bool:
        return len(self.actions) >= PLAN.max_action_count or len(self.rejections) >= PLAN.max_rejection_count

    @property
    def is_at_limit(self) -> bool:
        """True if a spend or instance limit has rejected an action, as it would in a later plan."""
        return any(each.rule is Rule.SPEND for each in self.rejections)

    def propose_action(self, action: Action) -> ActionRejectedError | None:
        """Add `action` to the plan, or return the guard's rejection."""
        rejection = guard.find_rejection(action, Actor.PLANNER, self.snapshot)
        if rejection is None:
            self.actions.append(action)
            self.snapshot = effects.preview_action(action, Actor.PLANNER, self.snapshot)
        else:
            self.rejections.append(rejection)
        return rejection

    def compute_shortfall(self, deadlines_h: FloatArray, deferred_fraction: float = 1.0) -> FloatArray:
        """Return the proofs due by each of `deadlines_h` that neither `capacities` nor a later plan covers."""
        ready_h, rates = np.array(self.capacities).reshape(-1, 2).T
        completed: FloatArray = np.maximum(deadlines_h[:, np.newaxis] - ready_h, 0) @ rates
        deferred = 0.0 if self.is_at_limit else deferred_fraction * self._deferrable_counts
        return self._required_counts - completed - deferred

    def _compute_worst_loss(self) -> FloatArray:
        """Return the most proofs that one outbid or failed launch can cost by each deadline, until it is replaced.

        A small fleet must be this far ahead. In a large one the other instances absorb the loss.
        """
        unreliable = (each for each in self.active if each.instance.is_bid or not each.is_proven)
        rows = [(each.ready_h, each.effective_rate, each.rate) for each in unreliable]
        ready_h, effective_rates, rates = np.array(rows).reshape(-1, 3).T
        working_h = np.maximum(self.requirement.deadlines_h[:, np.newaxis] - ready_h, 0)
        other_rates = sum(each.effective_rate for each in self.active) - effective_rates
        uncovered_fractions = 1 - PLAN.absorbed_loss_fraction * other_rates / rates
        losses = np.minimum(effective_rates * working_h, rates * PLAN.replacement_h) * uncovered_fractions
        worst_loss: FloatArray = losses.max(axis=1, initial=0.0)
        return worst_loss


def _can_defer_launch(snapshot: FleetSnapshot) -> bool:
    """Work may wait with no instance only if the last launch succeeded. Otherwise a failure must be found early."""
    last = max(snapshot.recent_launches, key=lambda instance: instance.state_since, default=None)
    return last is not None and last.has_reached_running and last.retire_cause is not RetireCause.FAULT
