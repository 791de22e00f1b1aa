"""Serves the agent's tools to MCP clients, which act as the agent and have its limits."""

from collections.abc import Mapping
from typing import Any

from vastfleet.agent.prompt.builder import build_prompt
from vastfleet.agent.runner import build_prompt_input
from vastfleet.agent.services import AgentServices
from vastfleet.agent.supervisor import Supervisor
from vastfleet.agent.tools import registry
from vastfleet.agent.tools.session import Caller, ToolSession
from vastfleet.common.units import MINUTE
from vastfleet.policy.access import Principal, get_principal
from vastfleet.store.repositories.agent import ToolStatus

# Returns the prompt that the agent receives at the start of each run.
STATUS_TOOL = "fleet_status"
STATUS_DESCRIPTION = "Demand, spend, instances, alerts, the plan and the rules. Call it first."
SESSION_DURATION = 10 * MINUTE  # an MCP client has no runs, but its diagnoses must expire
NO_RUN_ID = 0


def is_read_only(tool_name: str) -> bool:
    """A viewer may call only these tools, and MCP clients call them without confirmation."""
    tool = registry.get_tools().get(tool_name)
    return tool_name == STATUS_TOOL or (tool is not None and tool.is_read_only)


class McpToolService:
    def __init__(self, services: AgentServices, supervisor: Supervisor) -> None:
        self._services = services
        self._supervisor = supervisor
        self._sessions: dict[Principal | None, tuple[float, ToolSession]] = {}  # with their start times

    async def call_tool(self, name: str, arguments: Mapping[str, Any]) -> tuple[ToolStatus, str]:
        if name == STATUS_TOOL:
            return "ok", build_prompt(build_prompt_input(self._services, self._supervisor.agent_state))[0]
        session = self._get_session()
        if not is_read_only(name):
            session.record_exposure()  # the client may have read any log, at any time
        status, result = await registry.call_tool(session, name, arguments)
        return status, result.text

    def _get_session(self) -> ToolSession:
        """Each token has its own, so that one client's diagnosis does not count for another."""
        now, supervisor, principal = self._services.state.clock.now(), self._supervisor, get_principal()
        self._sessions = {key: each for key, each in self._sessions.items() if abs(now - each[0]) <= SESSION_DURATION}
        if principal not in self._sessions:
            session = ToolSession(
                self._services, supervisor.agent_state, supervisor.proposals, Caller.MCP_CLIENT, NO_RUN_ID
            )
            self._sessions[principal] = now, session
        return self._sessions[principal][1]
