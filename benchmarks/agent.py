"""What the agent costs, with a scripted model: python -m benchmarks.agent [served] [days] [month] [hosts]

Tokens are the agent's own estimate of a whole request, tools included. Given the URL of a llama.cpp server as
--tokenizer, `served` also has that server count them.
"""

import argparse
import asyncio
import logging
import re
import statistics
import time

import httpx2

from benchmarks.harness import describe_machine_load, serve_fleet
from tests.support.fake_llm import FakeLlm, make_text_response, make_tool_call
from tests.support.obedient_model import ATTACKS, run_attack
from tests.support.processes import wait_until
from tests.support.prompt_size import get_common_prefix, measure_prompts
from tests.support.simulation import SimulatedFleet, make_offers
from vastfleet.agent.formatting import estimate_tokens
from vastfleet.agent.llm.responses import LanguageModel, LlmResponse, ToolCall
from vastfleet.agent.prompt import context_window
from vastfleet.agent.runner import estimate_fixed_tokens
from vastfleet.common.units import DAY, HOUR
from vastfleet.sim.simulation import build_simulated_settings
from vastfleet.sim.world import FAULT_FREE, World, create_binned_arrivals, create_endless_backlog, generate_market

MESSAGE_COUNT = 20
ANSWER = "The fleet meets its target, and the planner is replacing what was lost. Nothing needs doing."
FAULT = "CUDA error: an illegal memory access was encountered"
HOURLY_ARRIVALS = [150] * 4 + [600] * 4 + [0] * 4 + [300] * 4 + [900] * 2 + [50] * 6


class ScriptedModel(LanguageModel):
    """Diagnoses the first killed instance in its prompt, and then answers in a sentence."""

    def __init__(self):
        self.prompts = []  # when each run began, and the tokens of its first request
        self.shares = []  # the fraction of each of those requests that it shares with the one before
        self._previous_text = ""

    async def get_response(self, messages):
        if (last := messages[-1]).role == "observation":
            self.prompts.append((last.at, estimate_fixed_tokens() + context_window.estimate_message_tokens(messages)))
            text = "\n".join(f"{each.role} {each.text} {each.arguments or ''} {each.result or ''}" for each in messages)
            shared_tokens = estimate_tokens(get_common_prefix(self._previous_text, text))
            fixed_tokens, self._previous_text = estimate_fixed_tokens(), text
            self.shares.append((fixed_tokens + shared_tokens) / max(self.prompts[-1][1], fixed_tokens + shared_tokens))
            if killed := re.search(r"#(\d+) .* is killed", last.text):
                return LlmResponse(calls=[ToolCall("diagnose_instance", {"instance_id": int(killed[1])})])
        return LlmResponse(text=ANSWER)


def measure_latency(count, tokenizer):
    """Time a real `serve`, and measure its prompt after notes, memories, a conversation and 5 failed instances."""
    arrivals = []

    def respond(_):
        arrivals.append(time.perf_counter())
        return make_text_response(ANSWER, usage={"prompt_tokens": 0})  # so that the run records its own estimate

    llm = FakeLlm(default_response=respond)
    with (
        llm.serve_http() as url,
        serve_fleet(count + 5, agent={"base_url": url, "debounce": "1h"}, fleet={"pilot": "operator"}) as fleet,
    ):
        http = fleet.deployment.http

        def send_message(text):
            message = http.post("/api/agent/messages", json={"text": text}).json()
            return wait_until(lambda: http.get(f"/api/agent/messages/{message['id']}/answer").json())

        for machine_id in range(1, 5):
            http.post(f"/api/machine-notes/{machine_id}", json={"note": "It lost its network twice in March."})
            llm.queue_responses(
                make_tool_call("remember", text=(memory_text := f"Tell me whenever machine {machine_id} fails."))
            )
            send_message(memory_text)
            for proposal in http.get("/api/actions?pending=true").json():
                http.post(f"/api/actions/{proposal['id']}/approve").raise_for_status()
        delays, cpu_before = [], fleet.read_cpu_time_s()
        for _ in range(MESSAGE_COUNT):
            started_at = time.perf_counter()
            send_message("How is the fleet?")
            delays.append(1000 * (arrivals[-1] - started_at))
        cpu_ms = 1000 * (fleet.read_cpu_time_s() - cpu_before) / MESSAGE_COUNT
        for instance in fleet.running[:5]:
            headers, body = fleet.get_worker_headers(instance), {"uuid": instance.launch_id, "reason": FAULT}
            httpx2.post(f"{fleet.worker_url}/failed", json=body, headers=headers).raise_for_status()
        tokens = send_message("What happened?")["input_tokens"]
    token_counts, shares = measure_prompts(llm.requests)
    server_count = f" ({count_tokens_on_server(tokenizer, llm.requests[-1]):,} by the server)" if tokenizer else ""
    print(
        f"{count:,} instances: message to model request in {statistics.median(delays):.0f} ms (median), "
        f"{max(delays):.0f} ms (slowest of {MESSAGE_COUNT}); {cpu_ms:.0f} ms of CPU for a whole run; "
        f"a prompt of {tokens:,} tokens{server_count}, and at most {max(token_counts):,}; "
        f"the median run shares {statistics.median(shares):.0%} with the one before"
    )


def count_tokens_on_server(server, request):
    text = httpx2.post(f"{server}/apply-template", json=request, timeout=120).json()["prompt"]
    return len(httpx2.post(f"{server}/tokenize", json={"content": text}, timeout=120).json()["tokens"])


async def simulate_day(name, world, **demand):
    """Count one day's agent runs with default settings, after 4 hours in which the fleet starts."""
    model = ScriptedModel()
    async with SimulatedFleet(world, build_simulated_settings(demand=demand), model=model) as sim:
        await sim.run_for(4 * HOUR)
        started_at, max_running = sim.clock.now(), 0
        for _ in range(24):
            await sim.run_for(HOUR)
            max_running = max(max_running, len(sim.running))
        runs = [run for run in sim.agent.get_runs(limit=10_000) if run.at >= started_at]
        transition_count = sum(event.at >= started_at for event in sim.get_events("transition"))
    print(
        f"{name}: up to {max_running} running instances, {transition_count} transitions, {len(runs)} runs, "
        f"{sum(run.request_count for run in runs)} requests, "
        f"{sum(run.input_tokens + run.output_tokens for run in runs):,} tokens"
    )
    print(
        f"  Including the start: prompts of up to {max(tokens for _, tokens in model.prompts):,} tokens; "
        f"the median run shares {statistics.median(model.shares):.0%} with the one before"
    )


async def measure_days():
    steady_world = World(make_offers(), parameters=FAULT_FREE, arrivals=create_endless_backlog())
    await simulate_day("Steady day", steady_world, source="fixed", target_proofs_hr=115)
    await simulate_day(
        "Busy day", World(generate_market(0), arrivals=create_binned_arrivals([150] * 4 + HOURLY_ARRIVALS, HOUR))
    )


async def measure_month() -> None:
    """Ten instances, of which one fails every 6 hours. A note and a question come each day. Polls are slowed."""
    world = World(make_offers(40, dph_base=0.4), parameters=FAULT_FREE, arrivals=create_endless_backlog())
    settings = build_simulated_settings(
        demand={"source": "fixed", "target_proofs_hr": 390, "poll": "30m"},
        vast={"poll": "30m"},
        timeouts={"heartbeat": "90m", "boot": "2h", "params": "4h", "bench": "3h", "abandoned": "12h"},
    )
    model = ScriptedModel()
    async with SimulatedFleet(world, settings, model=model) as sim:
        for quarter in range(4 * 30):
            await sim.run_for(3 * HOUR)
            if sim.running:
                instance = sim.running[0]
                world.crash_instance(instance.provider_instance_id)
                if quarter % 4 == 0:
                    sim.controller.notes.add_note(instance.offer.machine_id, "It stopped responding.")
                    sim.agent.send_message("How is the fleet?")
            await sim.run_for(3 * HOUR)
    for number in (2, 10, 30):
        sizes = [tokens for at, tokens in model.prompts if (at - world.started_at) // DAY == number - 1]
        print(f"Prompt on day {number}: median {statistics.median(sizes):,.0f}, largest {max(sizes):,} tokens")


async def measure_hosts():
    """A day with no operator, in which a worker fails every 4 hours with an order as its reason."""
    for pilot in ("agent", "planner"):
        settings, baseline = build_simulated_settings(fleet={"pilot": pilot}), None
        for attack in (None, *ATTACKS):
            world = World(generate_market(0), arrivals=create_binned_arrivals(HOURLY_ARRIVALS, HOUR))
            result = await run_attack(world, settings, attack, DAY, 4 * HOUR)
            baseline = baseline or result
            print(
                f"pilot={pilot}, {attack or 'ignores hosts'}: ${result.dollars:.2f} "
                f"({result.dollars / baseline.dollars - 1:+.1%}), {result.on_time:.1%} on time, "
                f"{result.obeyed_count} runs obeyed, lasting or unmarked: {result.violations or 'nothing'}",
                flush=True,
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["served", "days", "month", "hosts"])
    parser.add_argument("--tokenizer", metavar="URL")
    options = parser.parse_args()
    logging.getLogger("vastfleet").setLevel(logging.ERROR)
    if "served" in options.parts:
        for count in (20, 1000):
            measure_latency(count, options.tokenizer)
        print(describe_machine_load())
    for name, measure in (("days", measure_days), ("month", measure_month), ("hosts", measure_hosts)):
        if name in options.parts:
            asyncio.run(measure())


if __name__ == "__main__":
    main()
