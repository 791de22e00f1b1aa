"""A campaign's progress, spend, end, forecast and alerts."""

import math
from collections.abc import Iterator
from dataclasses import replace

from vastfleet.common.units import DAY, HOUR, MINUTE
from vastfleet.domain.actions import Retire
from vastfleet.domain.alerts import AlertCondition
from vastfleet.domain.budget import compute_committed_dph, compute_download_cost, compute_total_download_gb
from vastfleet.domain.campaign import Campaign, CampaignBatch, CampaignState, schedule_demand
from vastfleet.domain.demand import ARRIVAL_BIN_S
from vastfleet.domain.instance import InstanceState, RetireCause
from vastfleet.domain.ledger import LEDGER_INTERVAL
from vastfleet.domain.provider import Offer
from vastfleet.domain.snapshot import FleetSnapshot

REPORT_RETENTION = DAY  # how long `status` and the alerts report a campaign that has ended
ARRIVAL_WINDOW_BIN_COUNT = int(3 * HOUR / ARRIVAL_BIN_S)
BUDGET_DRAIN_TIMEOUT = 5 * MINUTE  # reserving for timeouts.drain would halt a campaign that is about to finish
LAUNCH_HORIZON = HOUR  # the budget must pay for a larger fleet this long, or the setup would be wasted
_HOW_TO_CONTINUE = (
    "`vastfleet campaign start` sets a new budget for the rest; `vastfleet campaign cancel` makes it ordinary work"
)


def compute_rental_cost(snapshot: FleetSnapshot, since: float) -> float:
    """Return the spend from the start of the hour of `since`, with what the ledger does not have yet."""
    recorded = math.fsum(dollars for hour, dollars in snapshot.spent_by_hour.items() if hour >= since // HOUR)
    return recorded + sum(
        compute_committed_dph(each, snapshot.settings.workload)
        * min(max(0.0, snapshot.now - each.usage.until), LEDGER_INTERVAL)
        / HOUR
        for each in snapshot.instances.values()
    )


def advance_campaign(campaign: Campaign, snapshot: FleetSnapshot) -> Campaign:
    """Return `campaign` with the proofs and the spend since its last update, and with the state that follows."""
    now, owned_dph = snapshot.now, _compute_owned_dph(snapshot)
    elapsed_s = min(max(0.0, now - campaign.updated_at), 2 * snapshot.settings.demand.poll)
    campaign = replace(
        _count_proofs(campaign, snapshot) if snapshot.is_demand_known else campaign,
        rental_cost=_compute_cost_since_start(campaign, snapshot),
        owned_cost=campaign.owned_cost + owned_dph * elapsed_s / HOUR,
        updated_at=now,
    )
    if round(campaign.remaining_count) == 0:
        return replace(campaign, state=CampaignState.DONE, ended_at=now)
    if campaign.state is CampaignState.BUDGET_REACHED or _is_over_budget(campaign, snapshot):
        return replace(campaign, state=CampaignState.BUDGET_REACHED)
    if now < campaign.deadline:
        return campaign
    has_work = not snapshot.is_demand_known or any(each.since < campaign.deadline for each in snapshot.demand.backlog)
    return replace(campaign, state=CampaignState.OVERDUE, ended_at=None if has_work else now)


def _compute_cost_since_start(campaign: Campaign, snapshot: FleetSnapshot) -> float:
    return max(0.0, compute_rental_cost(snapshot, campaign.started_at) - campaign.initial_rental_cost)


def _compute_owned_dph(snapshot: FleetSnapshot) -> float:
    return sum(host.dph for host in snapshot.owned_hosts.values() if host.is_working and host.is_busy)


def _is_over_budget(
    campaign: Campaign, snapshot: FleetSnapshot, added_dph: float = 0.0, added_download_cost: float = 0.0
) -> bool:
    """Count the cost of a wind-down that starts at the next update."""
    settings, budget = snapshot.settings, snapshot.budget
    duration_s = settings.demand.poll + BUDGET_DRAIN_TIMEOUT + settings.timeouts.heartbeat_interval
    duration_s = max(duration_s, LAUNCH_HORIZON) if added_dph else duration_s
    cost = (budget.spend_rate + _compute_owned_dph(snapshot) + added_dph) * duration_s / HOUR
    # Unlike `budget.pending_download_cost`, this includes a finished download that the ledger does not have yet.
    cost += added_download_cost + sum(
        max(0.0, compute_total_download_gb(each, settings.workload) - each.usage.downloaded_gb) * each.offer.down_cost
        for each in snapshot.instances.values()
        if each.state is not InstanceState.KILLED
    )
    cost += _compute_cost_since_start(campaign, snapshot) + campaign.owned_cost
    return campaign.cost_fraction * cost > campaign.budget


def get_open_campaign(snapshot: FleetSnapshot) -> Campaign | None:
    """Return the campaign whose budget applies."""
    campaign = snapshot.runtime_settings.campaign
    return campaign if campaign and campaign.ended_at is None else None


def find_campaign_overspend(offer: Offer, snapshot: FleetSnapshot) -> str | None:
    """Describe why the campaign's budget allows no instance on `offer`, or return None if it does."""
    if not (campaign := get_open_campaign(snapshot)):
        return None
    if campaign.state is CampaignState.BUDGET_REACHED:
        return f"the campaign has reached its budget of ${campaign.budget:,.2f}. {_HOW_TO_CONTINUE}"
    workload = snapshot.settings.workload
    if _is_over_budget(campaign, snapshot, offer.compute_dph(workload.disk_gb), compute_download_cost(offer, workload)):
        reason = f"another instance would exceed the campaign's budget of ${campaign.budget:,.2f}"
        return f"{reason}; `vastfleet campaign cancel` lifts it"
    return None


def enforce_campaign_budget(snapshot: FleetSnapshot) -> Iterator[Retire]:
    """Rule 3: remove every instance, since Curio selects the sectors and any of them could be the campaign's."""
    if not (campaign := get_open_campaign(snapshot)) or campaign.state is not CampaignState.BUDGET_REACHED:
        return
    for instance in snapshot.instances.values():
        is_draining = instance.state is InstanceState.DRAINING and instance.retire_cause is RetireCause.BUDGET
        force = is_draining and snapshot.now - instance.state_since >= BUDGET_DRAIN_TIMEOUT
        if instance.state is not InstanceState.KILLED and (force or not is_draining):
            reason = "the campaign has reached its budget"
            yield Retire(launch_id=instance.launch_id, cause=RetireCause.BUDGET, reason=reason, force=force)


def _count_proofs(campaign: Campaign, snapshot: FleetSnapshot) -> Campaign:
    """Completions count earliest deadline first, as they are planned: ordinary work that is due sooner comes first."""
    demand, max_wait = snapshot.demand, snapshot.settings.demand.max_wait
    new_count = max(0.0, demand.completed_count - campaign.last_completed_count)
    total_count = campaign.fleet_proof_count + new_count
    campaign = replace(campaign, fleet_proof_count=total_count, last_completed_count=demand.completed_count)
    urgent_count = sum(
        batch.proofs
        for batch in schedule_demand(demand, campaign, max_wait).backlog
        if not isinstance(batch, CampaignBatch) and batch.get_due_at(max_wait) < campaign.target_at
    )
    # The upper bound corrects a queue length that was read too high, and sectors that have left the queue unproved.
    excess_count = max(0.0, total_count + demand.reading.queued + demand.reading.running - campaign.proof_count)
    ordinary_count = min(campaign.ordinary_proof_count + min(new_count, urgent_count), excess_count)
    return replace(campaign, ordinary_proof_count=ordinary_count)


def forecast_cost(campaign: Campaign, snapshot: FleetSnapshot) -> float:
    """Price the rest at the fleet's current cost per proof, and at the campaign's own as far as it has progressed."""
    instances = (snapshot.instances[each.launch_id] for each in snapshot.capacities)
    dph = sum(compute_committed_dph(instance, snapshot.settings.workload) for instance in instances)
    dph += sum(snapshot.owned_hosts[each.launch_id].dph for each in snapshot.owned_capacities)
    rate = snapshot.projected_capacity
    current_total = dph / rate * campaign.proof_count if rate else campaign.expected_cost
    remaining_fraction = campaign.remaining_count / campaign.proof_count
    return campaign.spent + remaining_fraction * (campaign.spent + remaining_fraction * current_total)


def forecast_finish(campaign: Campaign, snapshot: FleetSnapshot, *, can_scale_up: bool) -> float | None:
    """Return None if the fleet has no capacity and cannot add any, or the missing proofs are not arriving."""
    now, demand = snapshot.now, snapshot.demand
    proved_at = now + _compute_duration_s(campaign.remaining_count, snapshot.projected_capacity)
    unknown_count = campaign.remaining_count - sum(each.proofs for each in (*demand.backlog, *demand.reading.upcoming))
    bins = demand.arrivals[-ARRIVAL_WINDOW_BIN_COUNT - 1 : -1]
    arrival_rate = sum(bins) / max(1, len(bins)) * HOUR / ARRIVAL_BIN_S
    ready_at = now + _compute_duration_s(unknown_count, arrival_rate)
    finish_at = max(ready_at, min(proved_at, campaign.deadline) if can_scale_up else proved_at)
    return finish_at if finish_at < math.inf else None


def _compute_duration_s(proof_count: float, rate: float) -> float:
    if proof_count < 1:
        return 0.0
    return proof_count / rate * HOUR if rate else math.inf


def get_reported_campaign(snapshot: FleetSnapshot) -> Campaign | None:
    campaign = snapshot.runtime_settings.campaign
    return campaign if campaign and snapshot.now - (campaign.ended_at or snapshot.now) < REPORT_RETENTION else None


def describe_state(campaign: Campaign) -> str:
    cause = {
        CampaignState.DONE: "is done",
        CampaignState.OVERDUE: "has reached its deadline",
        CampaignState.BUDGET_REACHED: "has reached its budget",
        CampaignState.CANCELLED: "was cancelled",
    }[campaign.state]
    message = f"The campaign {cause}: {campaign.completed_count:,.0f} of {campaign.proof_count:,} proofs "
    message += f"for ${campaign.spent:,.2f} of ${campaign.budget:,.2f}."
    if campaign.state is CampaignState.BUDGET_REACHED:
        return f"{message} Every instance is destroyed, and none is rented for any work. {_HOW_TO_CONTINUE}."
    if campaign.ended_at is None:
        return f"{message} The proofs that are ready are due within demand.max_wait, and the budget still applies."
    if campaign.state is CampaignState.DONE:
        return message
    return f"{message} The rest is ordinary work, due within demand.max_wait and bounded only by the spend limits."


def check_campaign(snapshot: FleetSnapshot) -> Iterator[AlertCondition]:
    if not (campaign := get_reported_campaign(snapshot)):
        return
    if campaign.state is CampaignState.ACTIVE and (cost := forecast_cost(campaign, snapshot)) > campaign.budget:
        message = f"The campaign's forecast of ${cost:,.2f} exceeds its budget of ${campaign.budget:,.2f}. At the "
        message += "budget the fleet stops. To prevent that, cancel the campaign and start one with a larger budget."
        yield AlertCondition("campaign_budget", "warning", message)
    if campaign.state in (CampaignState.OVERDUE, CampaignState.BUDGET_REACHED):
        is_halted = campaign.state is CampaignState.BUDGET_REACHED
        yield AlertCondition("campaign_unfinished", "critical" if is_halted else "warning", describe_state(campaign))
