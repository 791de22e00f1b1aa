"""Extracts the contracts of the commands that need no `serve`, and of simulated fleets."""

import asyncio
import io
import json
import os
import re
import zipfile
from concurrent.futures import ThreadPoolExecutor

from mcp import Client, StdioServerParameters

from tests.contracts.interface_contract import Contract
from tests.support.fake_llm import FakeLlm
from tests.support.forkserver import ForkedProcess
from tests.support.processes import create_deployment, wait_until
from tests.support.simulation import SLOW_POLLS, simulate_fleet, start_running_fleet
from vastfleet.sim.world import NO_ARRIVALS, generate_market


def _run_cli(directory, *arguments):
    """Return standard output and standard error."""
    paths = directory / "stdout", directory / "stderr"
    for path in paths:
        path.write_text("")
    process = ForkedProcess([*map(str, arguments)], dict(os.environ), directory, *paths)
    try:
        process.wait(300)
    finally:
        process.kill()
    return [path.read_text() for path in paths]


def _run_json_command(contract, directory, command, *arguments):
    stdout, stderr = _run_cli(directory, command, *arguments, "--json")
    assert stdout, f"`{command} --json` printed nothing: {stderr}"
    contract.add_json_keys(command, json.loads(stdout))


def extract_simulation_output(directory):
    contract = Contract("simulation_json")
    (directory / "trace.csv").write_text("minute,arrivals\n0,5\n30,5\n")
    (directory / "market.json").write_text(json.dumps(generate_market(1, size=40)))
    market = ("--market", "market.json")
    _run_json_command(contract, directory, "simulate", *market, "--trace", "trace.csv", "--max-wait", "2h", "--compare")
    _run_json_command(contract, directory, "demo", *market, "--for", "1h", "--target", 30)
    return [contract]


def extract_agent_eval_output(directory):
    contract = Contract("agent_eval_json")
    with FakeLlm().serve_http() as url:
        _run_json_command(contract, directory, "agent-eval", "--base-url", url, "--only", "paused")
        # The error for an unknown case lists every case name, at a fraction of the cost of running them.
        _, stderr = _run_cli(directory, "agent-eval", "--base-url", url, "--only", "?")
    contract.add("case names", *max(re.findall(r"\w+(?:, \w+)+", stderr), key=len).split(", "))
    return [contract]


def extract_trial_output(directory):
    contract = Contract("trial_json")
    with ThreadPoolExecutor() as executor, create_deployment(directory) as deployment:
        trial = executor.submit(deployment.run_cli, "trial", "--json")
        wait_until(lambda: deployment.world.instances or trial.done())
        for instance_id in list(deployment.world.instances):
            deployment.start_container(instance_id)
        assert trial.result().returncode == 0, trial.result().stderr
    output = json.loads(trial.result().stdout)
    contract.add_json_keys("trial", output)
    contract.add("phase names", *output["phases_passed"])
    return [contract]


def extract_mcp_tools(directory):
    async def list_tools(deployment):
        program, *arguments = deployment.build_command("mcp")
        async with Client(StdioServerParameters(command=program, args=arguments, env=deployment.env)) as client:
            return (await client.list_tools()).tools

    contract = Contract("mcp_tools")
    with create_deployment(directory) as deployment:
        for tool in asyncio.run(list_tools(deployment)):
            contract.add(tool.name, f"read_only={tool.annotations.read_only_hint}")
            contract.add_schema(tool.name, tool.input_schema, tool.input_schema, is_input=True)
    return [contract]


def extract_launch_inputs(_directory):
    async def record_mode(mode, **workload):
        async with start_running_fleet(1, workload={"mode": mode, **workload}) as simulation:
            (instance_id,) = simulation.world.instances
            environment = simulation.emulator.containers[instance_id].environment
            contract.add("environment", *(name for name in environment if name.startswith("VASTFLEET_")))
            launch_id = environment["VASTFLEET_WORKER_TOKEN"].partition(".")[0]
            async with simulation.create_worker_client(launch_id) as worker:
                bundle = await worker.get(f"/worker/{environment['VASTFLEET_WORKER_SHA256']}")
                if mode == "node":
                    response = await worker.post("/secrets", json={"uuid": launch_id})
                    contract.add("POST /secrets response", *response.raise_for_status().json())
            with zipfile.ZipFile(io.BytesIO(bundle.content)) as archive:
                contract.add_json_keys(f"job.json in {mode} mode", json.loads(archive.read("job.json")))

    contract = Contract("launch_inputs")
    asyncio.run(record_mode("custom", benchmark="echo 42", run="job"))
    asyncio.run(record_mode("relay"))
    asyncio.run(record_mode("node", secrets=["PATH"]))
    return [contract]


def extract_alert_keys_and_rejection_labels(_directory):
    """Provokes the names that `extract_source_literals` cannot check: computed ones, and common words."""

    async def run_scenario():
        async with (
            simulate_fleet(target=1000, arrivals=NO_ARRIVALS, limits={"max_instances": 1}, **SLOW_POLLS) as simulation,
            simulation.create_operator_client() as operator,
        ):
            await simulation.run_for(3 * 3600)
            (instance_id,) = simulation.world.instances
            offer_id = (await operator.get("/api/offers")).json()["offers"][-1]["offer_id"]
            responses = [await operator.post("/api/start", json={"vast_id": instance_id})]
            await operator.post("/api/pause")
            responses.append(await operator.post("/api/deploy", json={"offer_id": offer_id}))
            contract.add("rejections", *(response.json()["error"].partition(":")[0] for response in responses))

            await operator.patch("/api/settings", json={"max_spend_per_day": 1, "max_spend_per_month": 1})
            await simulation.run_for(60)
            alerts = (await operator.get("/api/alerts", params={"cleared": True})).json()
            contract.add("alert keys", *(alert["key"] for alert in alerts))

    contract = Contract("alerts_and_rejections")
    asyncio.run(run_scenario())
    return [contract]
