"""The route through which `vastfleet mcp` calls the agent's tools."""

from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel, Field

from vastfleet.agent.mcp_service import McpToolService, is_read_only
from vastfleet.api.operator.commands import RequestModel
from vastfleet.policy.access import Permission, require_permission
from vastfleet.store.repositories.agent import ToolStatus
from vastfleet.web.app import create_api_router


class ToolCallRequest(RequestModel):
    name: str
    arguments: dict[str, Any] = Field(default_factory=dict)


class ToolCallResponse(BaseModel):
    status: ToolStatus
    text: str


def create_router(service: McpToolService) -> APIRouter:
    router = create_api_router()

    @router.post("/tool-calls", operation_id="call_tool_api_tool_calls_post")
    async def call_tool(body: ToolCallRequest) -> ToolCallResponse:
        """Call a tool as the agent; no model is needed. A rejection is reported in `status`, not as an HTTP error."""
        if not is_read_only(body.name):
            require_permission(Permission.WRITE)
        status, text = await service.call_tool(body.name, body.arguments)
        return ToolCallResponse(status=status, text=text)

    return router
