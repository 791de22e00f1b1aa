"""`vastfleet demo`: the real application on the simulated world."""

import asyncio
import contextlib
import json
import logging
import math
import secrets
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

from vastfleet.agent.llm.remote_model import RemoteModel, get_llm_api_key
from vastfleet.cli.demo_output import DemoReporter, format_result
from vastfleet.cli.options import load_market_rows
from vastfleet.common.units import DAY, HOUR, MINUTE
from vastfleet.server.process import create_interrupt_event, log_to_stderr
from vastfleet.sim.simulation import Simulation, build_simulated_settings
from vastfleet.sim.world import Arrivals, World, create_endless_backlog
from vastfleet.web.listener import bind_socket, serve_app
lazy from vastfleet.server.asgi import open_operator_app

WARM_UP_TIMEOUT_S = 12  # real time, so a slow computer simulates less history
LIVE_POLL_INTERVAL = "2m"  # polls take most of the warm-up's CPU time
SPEED_FACTOR = 30  # simulated seconds per real second in a live demo
TICK_INTERVAL_S = 0.25
AGENT_INTERVALS = {"interval": "2h", "debounce": "30m"}  # at most one agent run per real minute


def run_demo(simulation: Simulation, duration_s: float, *, is_live: bool, as_json: bool) -> None:
    """Simulate `duration_s` at full speed. If `is_live`, that is the warm-up that fills the dashboard's charts."""
    log_to_stderr(logging.INFO if is_live else logging.ERROR)
    for handler in logging.root.handlers:
        handler.setLevel(logging.ERROR)  # DemoReporter and the dashboard show the rest
    result = asyncio.run(_run_simulation(simulation, duration_s, is_live=is_live, quiet=as_json))
    print(json.dumps(result, indent=2) if as_json else format_result(result))


def create_demo_simulation(
    market: Path | None, target: float, seed: int, agent: Mapping[str, str] | None = None, *, is_live: bool = True
) -> Simulation:
    """`target` is the peak arrival rate if `is_live`, and otherwise a fixed target, in proofs per hour."""
    rows = load_market_rows(market, seed)
    arrivals = Arrivals(partial(_generate_arrivals, target, seed)) if is_live else create_endless_backlog()
    settings = build_simulated_settings(
        fleet={"name": "demo"},
        limits={"max_spend_per_hour": max(15, target / 25), "max_instances": max(30, int(target / 15))},
        vast={"poll": LIVE_POLL_INTERVAL} if is_live else {},
        demand={"poll": LIVE_POLL_INTERVAL} if is_live else {"source": "fixed", "target_proofs_hr": target},
        agent={**AGENT_INTERVALS, **(agent or {})},
    )
    return Simulation(World(rows, seed=seed, arrivals=arrivals, credit=5000), settings, record_history=True)


def _generate_arrivals(peak_per_hour: float, seed: int) -> Iterator[float]:
    """Yield Poisson arrival times, with a daily and a 7-hour cycle in the rate."""
    rng, at = Random(seed), 0.0
    while peak_per_hour:
        load = 0.65 - 0.25 * math.cos(math.tau * at / DAY) + 0.1 * math.sin(math.tau * at / (7 * HOUR))
        at += rng.expovariate(peak_per_hour * load / HOUR)
        yield at


async def _run_simulation(simulation: Simulation, duration_s: float, *, is_live: bool, quiet: bool) -> dict[str, Any]:
    interrupted = create_interrupt_event()
    async with simulation:
        reporter = DemoReporter(simulation, quiet=quiet)
        end = simulation.clock.now() + duration_s
        deadline = time.monotonic() + (WARM_UP_TIMEOUT_S if is_live else math.inf)
        while (now := simulation.clock.now()) < end and time.monotonic() < deadline and not interrupted.is_set():
            await reporter.advance_simulation(min(end - now, MINUTE), print_events=not is_live)
        if is_live and not interrupted.is_set():
            async with _serve_dashboard(simulation):
                task = asyncio.create_task(
                    _run_live(reporter, simulation)
                )  # so that Ctrl-C can cancel a slow model request
                task.add_done_callback(lambda _: interrupted.set())
                await interrupted.wait()
                task.cancel()
                with contextlib.suppress(asyncio.CancelledError):
                    await task
        return reporter.get_result()


async def _run_live(reporter: DemoReporter, simulation: Simulation) -> None:
    while True:
        # At SPEED_FACTOR, a proposal would expire or become stale before a person has read it.
        speed_factor = 1 if simulation.agent.proposals.get_pending() else SPEED_FACTOR
        await reporter.advance_simulation(speed_factor * TICK_INTERVAL_S)
        await asyncio.sleep(TICK_INTERVAL_S)


@contextlib.asynccontextmanager
async def _serve_dashboard(simulation: Simulation) -> AsyncIterator[None]:
    """Serve the dashboard and the API, and write settings with which the other commands find them."""
    if simulation.settings.agent.base_url:  # a real model is too slow for the warm-up
        await simulation.restart_with_model(RemoteModel(simulation.settings.agent, get_llm_api_key()))
    async with contextlib.AsyncExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="vastfleet-demo-"))
        listener = stack.enter_context(bind_socket("the demo", "127.0.0.1:0"))
        address, token = f"127.0.0.1:{listener.getsockname()[1]}", secrets.token_urlsafe(32)
        config_path = _write_settings(Path(directory), address, token)
        print(f"\nThe fleet now runs at {SPEED_FACTOR} times real speed, until Ctrl-C. In another terminal, try:\n")
        print(f"  {sys.argv[0]} --config {config_path} status     # or offers, plan, dashboard, destroy...\n")
        if simulation.agent.is_enabled:
            print(f"The agent uses {simulation.settings.agent.model}. Write to it on the dashboard's Agent page, or:\n")
            print(f'  {sys.argv[0]} --config {config_path} say "Which machine was the best today?"\n')
        else:
            print("No model is set, so only the planner runs. To add the agent, pass an OpenAI-compatible endpoint:\n")
            print(f"  {sys.argv[0]} demo --agent-url http://127.0.0.1:8000/v1 --agent-model NAME\n")
        sys.stdout.flush()
        app = await stack.enter_async_context(open_operator_app(simulation.application, token, address))
        await stack.enter_async_context(serve_app(app, listener))
        yield


def _write_settings(directory: Path, address: str, token: str) -> Path:
    (directory / "demo.token").write_text(token)
    path = directory / "vastfleet.toml"
    sections = f'[server]\nlisten = "{address}"\n[limits]\nmax_spend_per_hour = 0\n[demand]\nsource = "fixed"\n'
    path.write_text(f'[fleet]\nname = "demo"\n{sections}')
    return path
