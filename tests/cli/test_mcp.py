"""`vastfleet mcp`, driven by the official client."""

import re

from mcp import Client, StdioServerParameters

from tests.support.processes import create_deployment, wait_until
from vastfleet.agent.tools.registry import get_tools


async def test_mcp_client_calls_agent_tools_through_the_guard(tmp_path):
    with create_deployment(tmp_path, demand={"target_proofs_hr": 0}, limits={"max_instances": 1}) as deployment:
        program, *arguments = deployment.build_command("mcp")
        async with Client(StdioServerParameters(command=program, args=arguments, env=deployment.env)) as client:

            async def call_tool(name, *, is_error=False, **arguments):
                result = await client.call_tool(name, arguments)
                assert result.is_error == is_error, result.content
                return result.content[0].text

            async def launch_offer(offer_id, **options):
                return await call_tool(
                    "launch_instance", offer_id=offer_id, launch_priority="normal", reason="asked", **options
                )

            tools = {tool.name: tool for tool in (await client.list_tools()).tools}
            assert tools.pop("fleet_status").annotations.read_only_hint
            assert {name: (tool.description, tool.input_schema) for name, tool in tools.items()} == {
                name: (tool.description, tool.schema) for name, tool in get_tools().items()
            }
            assert not tools["stop_instance"].annotations.read_only_hint
            assert "Is `vastfleet serve` running?" in await call_tool("list_offers", is_error=True)

            deployment.start_manager()
            wait_until(lambda: deployment.http.get("/api/offers").json()["offers"])
            wait_until(lambda: deployment.http.get("/api/summary").json()["listing_fresh"])
            best_id = int(re.search(r"the best is (\d+)", await call_tool("list_offers"))[1])
            assert f"Waiting for approval: launch offer {best_id}" in await launch_offer(best_id)
            (pending,) = deployment.http.get("/api/actions", params={"pending": True}).json()
            deployment.http.post(f"/api/actions/{pending['id']}/approve").raise_for_status()
            (instance,) = wait_until(lambda: deployment.get_instances("loading"))
            assert str(instance["vast_id"]) in await call_tool("fleet_status")
            assert "rule 3" in await launch_offer(best_id + 1, is_error=True)

            stop_arguments = {"instance_id": instance["vast_id"], "reason": "no longer needed"}
            assert "diagnose_instance" in await call_tool("stop_instance", **stop_arguments, is_error=True)
            await call_tool("diagnose_instance", instance_id=instance["vast_id"])
            assert "Waiting for approval" in await call_tool("stop_instance", **stop_arguments)
            (pending,) = deployment.http.get("/api/actions", params={"pending": True}).json()
            assert (pending["actor"], pending["reason"][:9]) == ("agent", "(over MCP")

            foreign = deployment.emulator.create_foreign_instance("somebody else's")
            wait_until(lambda: deployment.http.get("/api/dashboard").json()["others"])
            assert "rule 1" in await call_tool("diagnose_instance", instance_id=foreign.id, is_error=True)
            assert "offer_id" in await launch_offer("the best", is_error=True)
            assert "no such tool" in await call_tool("shutdown", is_error=True)

            await call_tool("remember", text="Prefer Europe")
            assert "Prefer Europe" in await call_tool("fleet_status")
            await call_tool("alert_operator", message="The credit is low")
            wait_until(lambda: "The credit is low" in deployment.http.get("/api/alerts").text)
