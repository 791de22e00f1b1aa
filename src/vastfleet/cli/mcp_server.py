"""`vastfleet mcp`: an MCP server on stdio that forwards each tool call to `serve`."""

import asyncio
from importlib.metadata import version
from pathlib import Path
from typing import Any

from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from vastfleet.agent.mcp_service import STATUS_DESCRIPTION, STATUS_TOOL, is_read_only
from vastfleet.agent.prompt.instructions import SYSTEM_PROMPT
from vastfleet.agent.tools.registry import get_tools
from vastfleet.cli.client import create_client
from vastfleet.common.errors import VastfleetError


async def run_mcp_server(config_path: Path) -> None:
    """Listing tools does not need `serve`, so a client that starts first still gets them."""

    async def list_tools(_: ServerRequestContext[Any], __: object) -> types.ListToolsResult:
        status_tool = _build_tool(STATUS_TOOL, STATUS_DESCRIPTION, {"type": "object", "properties": {}})
        agent_tools = (_build_tool(tool.name, tool.description, tool.schema) for tool in get_tools().values())
        return types.ListToolsResult(tools=[status_tool, *agent_tools])

    async def call_tool(_: ServerRequestContext[Any], call: types.CallToolRequestParams) -> types.CallToolResult:
        result = await asyncio.to_thread(_forward_call, config_path, call)
        content = types.TextContent(type="text", text=result["text"])
        return types.CallToolResult(content=[content], is_error=result["status"] != "ok")

    server = Server(
        "vastfleet",
        version=version("vastfleet"),
        instructions=SYSTEM_PROMPT,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )
    async with stdio_server() as (read_stream, write_stream):
        await server.run(read_stream, write_stream, server.create_initialization_options())


def _build_tool(name: str, description: str, schema: dict[str, Any]) -> types.Tool:
    hints = types.ToolAnnotations(read_only_hint=is_read_only(name))
    return types.Tool(name=name, description=description, input_schema=schema, annotations=hints)


def _forward_call(config_path: Path, call: types.CallToolRequestParams) -> Any:
    """Use a new client for each call, since `serve` may create its token after this process starts."""
    try:
        return create_client(config_path).post("/api/tool-calls", name=call.name, arguments=call.arguments or {})
    except VastfleetError as error:
        return {"status": "invalid", "text": f"Error: {error}"}
