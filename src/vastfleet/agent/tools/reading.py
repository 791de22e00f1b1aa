"""The tools that read offers and instances."""

from typing import Annotated

from pydantic import Field

from vastfleet.agent.tools import output
from vastfleet.agent.tools.base import Id, ToolResult, define_tool
from vastfleet.agent.tools.remediations import find_remediations
from vastfleet.agent.tools.session import ToolSession
from vastfleet.common.errors import UnavailableError
from vastfleet.common.text import format_count
from vastfleet.domain.instance import Instance
from vastfleet.domain.provider import ProviderError
from vastfleet.planner.offer_estimates import estimate_offers

DIAGNOSIS_LOG_LINES = 8
SEARCHED_LOG_LINES = 100  # for known errors


@define_tool("list_offers", is_read_only=True)
async def list_offers(session: ToolSession, limit: Annotated[int, Field(ge=1, le=20)] = 5) -> ToolResult:
    """Offers worth renting, best first."""
    snapshot = session.state.take_snapshot()
    best = [estimate for estimate in estimate_offers(snapshot) if estimate.exclusion_reason is None][:limit]
    if not best:
        return ToolResult("No offer is worth renting now")
    detail = "\n".join(output.format_offer(estimate, snapshot) for estimate in best)
    return ToolResult(f"{format_count(len(best), 'offer')}; the best is {best[0].offer.id}", detail)


@define_tool("diagnose_instance", is_read_only=True)
async def diagnose_instance(session: ToolSession, instance_id: Id) -> ToolResult:
    """Health, log and known errors; also of a killed instance."""
    instance = session.state.get_instance(instance_id)
    events = session.state.store.get_events(launch_id=instance.launch_id, limit=3)
    lines = output.format_diagnosis(instance, session.state.take_snapshot(), events)
    if log := await _read_worker_log(session, instance):
        lines.append(output.format_log_tail(log, DIAGNOSIS_LOG_LINES))
    lines += find_remediations([*_list_reported_errors(instance), *log.splitlines()[-SEARCHED_LOG_LINES:]])
    session.diagnosed_ids.add(instance.launch_id)
    summary = f"Diagnosed {instance.name}: {instance.state} on machine {instance.offer.machine_id}"
    return ToolResult(summary, "\n".join(lines))


@define_tool("read_logs", is_read_only=True)
async def read_logs(
    session: ToolSession, instance_id: Id, lines: Annotated[int, Field(ge=1, le=100)] = 30
) -> ToolResult:
    """The end of an instance's log."""
    instance = session.state.get_instance(instance_id)
    log = await _read_worker_log(session, instance)
    if not log and instance.destroyed_at is None:  # the container log may show why the worker sent none
        try:
            log = await session.services.provider.get_container_log(instance_id, lines)
        except ProviderError as error:
            raise UnavailableError(f"neither the worker nor vast.ai has a log for {instance.name}") from error
    detail = [output.format_log_tail(log, lines), *find_remediations(log.splitlines()[-lines:])]
    return ToolResult(f"Read the log of {instance.name}", "\n".join(detail))


def _list_reported_errors(instance: Instance) -> list[str]:
    failure, status = instance.heartbeat and instance.heartbeat.last_failure, instance.provider_status
    return [instance.kill_reason or "", failure.message if failure else "", status.status_text if status else ""]


async def _read_worker_log(session: ToolSession, instance: Instance) -> str:
    store = session.state.store
    chunks = await store.database.run_slow_query(store.logs.read_chunks, instance.launch_id)
    return "".join(chunk.text for chunk in chunks)
