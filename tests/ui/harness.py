"""The real dashboard on a simulated fleet, and a real Chromium, all on the test's event loop."""

import asyncio
import contextlib
import shutil
from dataclasses import dataclass

import httpx2
from playwright.async_api import Browser, async_playwright, expect

from tests.support.requirements import skip_missing_program
from tests.support.simulation import TOKEN, SimulatedFleet
from vastfleet.server.asgi import open_operator_app
from vastfleet.web.listener import bind_socket, serve_app

OFFLINE_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-pings"]
NO_GPU_FLAGS = ["--disable-gpu", "--disable-software-rasterizer"]


def find_chromium():
    if path := next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None):
        return path
    return skip_missing_program("these tests need Chromium on PATH: apt install chromium")


@contextlib.asynccontextmanager
async def launch_chromium():
    path = find_chromium()
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=path, args=[*OFFLINE_FLAGS, *NO_GPU_FLAGS])
        try:
            yield browser
        finally:
            await browser.close()


async def load_page(page, path):
    """Return once the page is rendered and its WebSocket is open."""
    await page.goto(path, wait_until="commit")
    await page.wait_for_function("window.did_handshake")


async def navigate_to(page, path):
    """Navigate as a link does, without a reload if the dashboard is already open."""
    if not await page.evaluate("window.socket?.connected"):
        return await load_page(page, path)
    await page.evaluate(
        "href => document.head.appendChild(Object.assign(document.createElement('a'), { href })).click()",
        path,
    )
    return await page.wait_for_function("path => location.pathname == path", arg=path)


def get_button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def get_row(page, text):
    return page.locator("tbody", has=page.get_by_text(text, exact=True))


async def submit_dialog(page, verb, expected_text):
    dialog = page.get_by_role("dialog")
    await expect(dialog).to_contain_text(expected_text)
    await get_button(dialog, verb).click()
    await expect(dialog).to_have_count(0)


@dataclass
class BrowserHarness:
    sim: SimulatedFleet
    url: str
    browser: Browser

    def create_client(self, **options):
        return httpx2.AsyncClient(base_url=self.url, trust_env=False, **options)

    async def create_login_link(self):
        async with self.create_client(headers={"Authorization": f"Bearer {TOKEN}"}) as http:
            return (await http.post("/api/login-link")).json()["path"]

    @contextlib.asynccontextmanager
    async def advance_time(self):
        """Keep the simulated clock running, for a command that waits on it."""

        async def run_clock():
            while is_running:
                await self.sim.run_for(1)
                await asyncio.sleep(0.05)

        is_running, task = True, asyncio.create_task(run_clock())
        try:
            yield
        finally:
            is_running = False
            await task


@contextlib.asynccontextmanager
async def serve_dashboard(sim, browser):
    with bind_socket("the test", "127.0.0.1:0") as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        async with open_operator_app(sim.application, TOKEN, address) as app, serve_app(app, listener):
            yield BrowserHarness(sim, f"http://{address}", browser)


def build_engine_status(job_id="ps-porep-1000-77-9123"):
    states = ["done"] * 3 + ["gpu", "synth_done"] + ["synthesizing"] * 3 + ["pending"] * 2
    partitions = [{"index": index, "state": state, "synth_ms": 40_000} for index, state in enumerate(states)]
    return {
        "uptime_secs": 5400,
        "memory": {"total_bytes": 230 * 2**30, "used_bytes": 182 * 2**30},
        "synthesis": {"max_concurrent": 25, "active": 3},
        "pipelines": [{"job_id": job_id, "proof_kind": "porep-c2", "started_secs_ago": 58, "partitions": partitions}],
        "gpu_workers": [
            {"worker_id": 0, "gpu_ordinal": 0, "state": "proving", "current_partition": 3, "busy_secs": 2},
            {"worker_id": 1, "gpu_ordinal": 0, "state": "idle", "current_partition": None, "busy_secs": None},
        ],
        "allocations": {
            "srs": [{"circuit_id": "porep-32g", "bytes": 44 * 2**30, "evictable": False}],
            "pce": [],
        },
        "counters": {"total_completed": 61, "total_failed": 0, "queue_depth": 0},
    }
