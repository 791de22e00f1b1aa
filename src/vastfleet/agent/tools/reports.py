"""The tool that reports on a period, the instances or the market."""

from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Literal

from pydantic import Field

from vastfleet.agent.formatting import format_gpu, format_section, quote_host_text, sanitize_text
from vastfleet.agent.prompt.instances import format_identity, get_country, get_live_instances
from vastfleet.agent.prompt.notes import format_memory
from vastfleet.agent.tools import output
from vastfleet.agent.tools.base import ToolResult, define_tool
from vastfleet.agent.tools.session import ToolSession
from vastfleet.agent.triggers import convert_event
from vastfleet.common.local_time import format_local_time, to_local_time
from vastfleet.common.periods import Period, parse_period
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.planner.offer_estimates import estimate_offers
from vastfleet.store.store import Store
from vastfleet.views import reports

Topic = Literal["costs", "machines", "activity", "demand", "instances", "offers", "memories"]

MAX_SECTION_TOKENS = 400
MAX_MACHINE_NOTE_TOKENS = 2000
MAX_LISTED_MACHINES = 6  # of the best, and again of the worst
MAX_LISTED_OFFERS = 5
MAX_LISTED_COUNTS = 12

_ACTIVITY_TITLES = {
    "agent_changes": "The agent's changes",
    "operator_changes": "The operator's changes",
    "other_removals": "Instances that a limit or a shutdown removed, or that failed or expired",
    "alerts": "Alerts raised",
}
_SERIES_NAMES = {"demand": "arrivals/h", "queued": "queued", "capacity": "capacity/h", "target": "target/h"}


@define_tool("get_report", is_read_only=True)
async def get_report(
    session: ToolSession, topic: Topic, period: str = "24h", machine_id: Annotated[int, Field(ge=0)] = 0
) -> ToolResult:
    """Figures and history. period: 12h, 7d, today, yesterday or this_month."""
    snapshot, store = session.state.take_snapshot(), session.state.store
    bounds = parse_period(period or "24h", snapshot.now)
    match topic:
        case "instances":
            lines = _format_instances(snapshot, machine_id)
        case "offers":
            lines = _format_market(snapshot)
        case "memories":
            lines = [format_memory(memory) for memory in session.agent_state.get_memories()] or ["There is no memory"]
        case "machines":
            lines = await store.database.run_slow_query(_format_machines, store, bounds, machine_id)
        case _:
            format_lines = {"costs": _format_costs, "activity": _format_activity, "demand": _format_demand}[topic]
            lines = await store.database.run_slow_query(format_lines, store, bounds)
    if machine_id:
        lines += _format_machine_record(machine_id, snapshot)
    return ToolResult(f"Report on {topic}", "\n".join(filter(None, lines)))


def _format_costs(store: Store, period: Period) -> list[str]:
    return reports.format_cost_comparison(reports.build_cost_comparison(store, period))


def _format_machines(store: Store, period: Period, machine_id: int) -> list[str]:
    rows = reports.rank_machines(store, period)
    lines = [f"{period}: {len(rows)} machines, the lowest cost per proof first"]
    for rank, row in enumerate(rows, start=1):
        is_at_either_end = rank <= MAX_LISTED_MACHINES or rank > len(rows) - MAX_LISTED_MACHINES
        if row.key == str(machine_id) if machine_id else is_at_either_end:
            name = sanitize_text(f"{'machine ' * row.key.isdecimal()}{row.key}")
            name += f" {format_gpu(row.gpu_name)}" if row.gpu_name else ""
            lines.append(f"{rank}. {name}: {reports.format_cost_row(row)}")
    return lines


def _format_activity(store: Store, period: Period) -> list[str]:
    groups = reports.build_activity_report(store, period)
    launch_count, removal_count = groups["launches"].event_count, groups["planned_removals"].event_count
    sections = [f"{period}: {launch_count} instances launched, {removal_count} removed by the planner"]
    for name, title in _ACTIVITY_TITLES.items():
        count, events = groups[name]
        lines = [f"{to_local_time(event.at):%a %H:%M} {convert_event(event).text}" for event in events]
        sections.append(format_section(f"{title}: {count}", lines or ["none"], MAX_SECTION_TOKENS))
    return sections


def _format_demand(store: Store, period: Period) -> list[str]:
    current, previous = (reports.summarize_history(store, each) for each in (period, period.previous))
    lines = [f"{period}{'' if current else ': no sample is recorded'}"]
    for name, (mean, peak, peak_at) in current.items():
        before = previous[name].mean if name in previous else 0
        change = f" ({mean / before - 1:+z.0%} from the period before)" if before else ""
        lines.append(f"{_SERIES_NAMES[name]}: mean {mean:.0f}{change}, peak {peak:.0f} at {format_local_time(peak_at)}")
    return lines


def _format_instances(snapshot: FleetSnapshot, machine_id: int) -> list[str]:
    instances = [each for each in get_live_instances(snapshot) if machine_id in (0, each.offer.machine_id)]
    if not instances:
        return ["There is no instance"]
    lines = [
        f"{format_identity(instance)} {instance.state}, {instance.rate:.0f} proofs/h"
        for instance in sorted(instances, key=lambda instance: -instance.cost_per_proof)
    ]
    return [
        f"{len(instances)} instances; by country: {_format_counts(get_country(each.offer) for each in instances)}",
        f"The highest price: {format_identity(max(instances, key=lambda instance: instance.dph))}",
        format_section("The highest cost per proof first", lines, 2 * MAX_SECTION_TOKENS),
    ]


def _format_market(snapshot: FleetSnapshot) -> list[str]:
    eligible = [estimate for estimate in estimate_offers(snapshot) if estimate.exclusion_reason is None]
    return [
        f"{len(eligible)} of {len(snapshot.account.offers)} offers are worth renting",
        f"By country: {_format_counts(get_country(estimate.offer) for estimate in eligible)}",
        f"By GPU: {_format_counts(format_gpu(estimate.offer.gpu_name) for estimate in eligible)}",
        *(output.format_offer(estimate, snapshot) for estimate in eligible[:MAX_LISTED_OFFERS]),
    ]


def _format_machine_record(machine_id: int, snapshot: FleetSnapshot) -> list[str]:
    lines = output.format_machine_notes(machine_id, snapshot, MAX_MACHINE_NOTE_TOKENS)
    if (machine := snapshot.machines.get(machine_id)) and (failures := machine.failures):
        lines.append(f"Failures of machine {machine_id}: {len(failures)}; {quote_host_text(failures[-1].reason)}")
    return lines


def _format_counts(names: Iterable[str]) -> str:
    counts = Counter(names).most_common(MAX_LISTED_COUNTS)
    return ", ".join(f"{name} ({count})" for name, count in counts) or "none"
