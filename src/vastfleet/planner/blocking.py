"""Explains why required capacity cannot be added, and what it would cost without the limit."""

import numpy as np

from vastfleet.common.errors import Rule
from vastfleet.common.text import format_count
from vastfleet.planner.builder import PlanBuilder
from vastfleet.planner.cover import select_cover


def find_blocking_reason(builder: PlanBuilder, missing_rate: float) -> str | None:
    snapshot, table = builder.snapshot, builder.prices.table
    if snapshot.account.offers_at is None and not snapshot.account.search_error:
        return None  # the first offer search is in progress
    rejection = builder.rejections[-1] if builder.rejections else None
    reason = rejection.reason if rejection else snapshot.account.search_error or table.summarize_exclusions()
    held_ids = [instance.offer.machine_id for instance in snapshot.instances.values()]
    rows = table.select_row_per_machine(table.is_usable & ~table.is_bid & ~np.isin(table.machine_ids, held_ids))
    if not len(rows) or (rejection and rejection.rule is not Rule.SPEND):
        return reason
    if not rejection:
        reason = f"every remaining offer exceeds max_cost_per_proof (${snapshot.settings.limits.max_cost_per_proof:g})"
    rows = rows[select_cover(table.rate[rows], table.total_cost[rows], missing_rate)]
    rates, costs = table.rate[rows], table.total_cost[rows]
    return (
        f"{reason}; {missing_rate:.0f} proofs/h are missing, and a higher limit would add {rates.sum():.0f} with "
        f"{format_count(len(rows), 'instance', 'instances')}, for ${rates @ costs:.2f}/h and up to "
        f"${costs.max():.4f} per proof"
    )
