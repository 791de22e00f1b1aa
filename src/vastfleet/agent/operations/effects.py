"""What a change to settings or directives would cost, as the sentences of a proposal."""

from vastfleet.agent.operations.base import Preview
from vastfleet.common.units import DAY, HOUR
from vastfleet.domain.events import Actor
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.planner.offer_estimates import estimate_offers
from vastfleet.planner.plan import build_plan
from vastfleet.policy.consequences import preview_actions

HOURS_PER_DAY = DAY / HOUR


def build_cost_preview(summary: str, before: FleetSnapshot, after: FleetSnapshot, *effects: str) -> Preview:
    old_limit, new_limit = _compute_daily_limit(before), _compute_daily_limit(after)
    limit = f"${new_limit:,.2f}" if new_limit == old_limit else f"${new_limit:,.2f} instead of ${old_limit:,.2f}"
    spend = HOURS_PER_DAY * before.budget.spend_rate
    lines = [*effects, f"Spend is ${spend:,.2f} a day, and the limits allow {limit} a day."]
    if len(after.account.offers) < len(before.account.offers):
        counts = f"{len(after.account.offers)} of the {len(before.account.offers)} listed offers"
        lines.append(f"{counts} match. Instances that are already rented are kept.")
    old_plan, new_plan = build_plan(before), build_plan(after)
    old_rate, new_rate, dollars = old_plan.target_rate, new_plan.target_rate, 0.0
    if old_rate is not None and new_rate is not None and round(old_rate) != round(new_rate):
        dollars = _estimate_daily_cost(new_rate, after) - _estimate_daily_cost(old_rate, after)
        difference = f": about ${abs(dollars):,.2f} a day {'more' if dollars > 0 else 'less'}" if dollars else ""
        lines.append(f"The planner's target goes from {old_rate:,.0f} to {new_rate:,.0f} proofs/h{difference}.")
    if new_plan.actions and new_plan.actions != old_plan.actions:
        lines += ["The planner's next step:", *preview_actions(new_plan.actions, Actor.PLANNER, after).lines]
    return Preview(summary, lines, added_daily_cost=dollars)


def _estimate_daily_cost(rate: float, snapshot: FleetSnapshot) -> float:
    """Supply `rate` from the instances, then the offers, cheapest first. A remainder has the highest price."""
    instances = sorted((each.cost_per_proof, each.rate) for each in snapshot.instances.values() if each.has_capacity)
    offers = [(each.cost_per_proof, each.rate) for each in estimate_offers(snapshot) if each.exclusion_reason is None]
    dph, max_cost, remaining_rate = 0.0, 0.0, max(0.0, rate - snapshot.owned_rate)
    for cost_per_proof, available_rate in (*instances, *offers):
        used_rate, max_cost = min(remaining_rate, available_rate), max(max_cost, cost_per_proof)
        dph, remaining_rate = dph + used_rate * cost_per_proof, remaining_rate - used_rate
    return HOURS_PER_DAY * (dph + remaining_rate * max_cost)


def _compute_daily_limit(snapshot: FleetSnapshot) -> float:
    limits = snapshot.settings.limits
    daily_limits = (HOURS_PER_DAY * limits.max_spend_per_hour, limits.max_spend_per_day, limits.max_spend_per_month)
    return min(limit for limit in daily_limits if limit is not None)
