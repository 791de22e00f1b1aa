"""The tool that prices a batch of proofs, or another `max_wait`."""

import asyncio
from dataclasses import replace
from datetime import datetime
from typing import Annotated

import numpy as np
from pydantic import Field

from vastfleet.agent.tools.base import ToolResult, define_tool
from vastfleet.agent.tools.session import ToolSession
from vastfleet.common.deadlines import parse_deadline
from vastfleet.common.errors import InvalidInputError, UnavailableError
from vastfleet.common.local_time import format_local_time
from vastfleet.common.text import format_count
from vastfleet.common.units import format_duration
from vastfleet.config.settings.parse import apply_overrides
from vastfleet.domain.demand import ARRIVAL_BIN_S
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.planner.plan import build_plan
from vastfleet.planner.quotes import Quote, compute_quote


@define_tool("estimate_cost", is_read_only=True)
async def estimate_cost(
    session: ToolSession,
    proof_count: Annotated[int, Field(ge=0, le=100_000_000)] = 0,
    deadline: str = "",
    max_wait: str = "",
) -> ToolResult:
    """Price proof_count sectors by a deadline (Friday, 36h), or another max_wait (8h)."""
    snapshot = session.state.take_snapshot()
    if snapshot.account.offers_at is None:
        raise UnavailableError("no offer search has succeeded yet")
    if proof_count and deadline:
        local_time = datetime.fromtimestamp(snapshot.now)  # noqa: DTZ006 - local, so that daylight saving applies
        duration_s = parse_deadline(deadline, local_time, "deadline")
        lines = await asyncio.to_thread(_describe_batch, snapshot, proof_count, duration_s)
    elif max_wait:
        lines = await asyncio.to_thread(_compare_max_wait, snapshot, proof_count, max_wait)
    else:
        raise InvalidInputError("give proof_count and deadline, or max_wait")
    return ToolResult(lines[0], "\n".join(lines[1:]))


def _describe_batch(snapshot: FleetSnapshot, proof_count: int, duration_s: float) -> list[str]:
    quote = compute_quote(snapshot, proof_count, duration_s)
    deadline = format_local_time(snapshot.now + duration_s)
    lines = [f"{proof_count:,} proofs by {deadline}: {_format_quote(quote)}"]
    if quote.binding_limit:
        unlimited = f"; without it, all would cost ${quote.unlimited_cost:,.2f}" if quote.unlimited_cost else ""
        lines.append(f"{quote.binding_limit} binds{unlimited}")
    if quote.is_feasible and snapshot.settings.demand.source != "fixed":
        command = f"vastfleet campaign start --proofs {proof_count} --by '{deadline.partition(' ')[2]}'"
        lines.append(f"To commit to it, the operator runs `{command}`")
    return lines


def _compare_max_wait(snapshot: FleetSnapshot, proof_count: int, max_wait: str) -> list[str]:
    """Price one batch under both values. It is `proof_count`, or else the largest that the fleet has seen lately."""
    changed = replace(snapshot, settings=apply_overrides(snapshot.settings, {"max_wait": max_wait}))
    old_wait, new_wait = snapshot.settings.demand.max_wait, changed.settings.demand.max_wait
    title = f"max_wait {format_duration(new_wait)} in place of {format_duration(old_wait)}"
    if snapshot.settings.demand.source == "fixed" and not proof_count:
        return [f"{title} changes no cost: the fleet holds a fixed target, whatever is queued"]
    if not (batch_size := proof_count or _find_largest_batch(snapshot, min(old_wait, new_wait))):
        return [f"{title} cannot be priced, since no proof has arrived lately; give proof_count"]
    old, new = (compute_quote(snapshot, batch_size, wait) for wait in (old_wait, new_wait))
    is_comparable = old.is_feasible and new.is_feasible and old.expected_cost > 0
    change = f"{new.expected_cost / old.expected_cost - 1:+z.0%} in cost" if is_comparable else "not comparable in cost"
    old_target, new_target = (build_plan(each).target_rate or 0 for each in (snapshot, changed))
    return [
        f"{title}: {change} for {batch_size:,} proofs{'' if proof_count else ', the largest recent batch'}",
        f"Within {format_duration(old_wait)}: {_format_quote(old)}",
        f"Within {format_duration(new_wait)}: {_format_quote(new)}",
        f"The planner's target would be {new_target:.0f} proofs/h, and is {old_target:.0f}",
        "Steady demand gains less than a batch. `vastfleet simulate --trace FILE --max-wait WAIT` prices a trace.",
    ]


def _find_largest_batch(snapshot: FleetSnapshot, window_s: float) -> int:
    """Return the most proofs that arrived within `window_s`, or that are outstanding now."""
    window = np.ones(max(1, round(window_s / ARRIVAL_BIN_S)))
    arrived_count = np.convolve([0, *snapshot.demand.arrivals], window).max()
    return round(max(float(arrived_count), snapshot.demand.reading.queued + snapshot.demand.reading.running))


def _format_quote(quote: Quote) -> str:
    cost = (
        f"${quote.expected_cost:,.2f} (${quote.cost_low:,.2f} to ${quote.cost_high:,.2f}), "
        f"on up to {format_count(quote.peak_instance_count, 'instance')} at ${quote.peak_dph:.2f}/h"
    )
    return cost if quote.is_feasible else f"not feasible; {quote.achievable_proof_count:,} are, for {cost}"
