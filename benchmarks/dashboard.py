"""How fast the dashboard is with a large fleet, and what open tabs cost the workers.

    python -m benchmarks.dashboard [CHECKOUT] [--instances 1000]

`serve` is a real process, and the browser is Chromium. They share this machine with the workers' calls, so
the browser slows those as it would not from an operator's laptop. The CPU times are free of that.
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import re
import time
from pathlib import Path
from statistics import mean, median, quantiles
from urllib.parse import urlsplit

from benchmarks.checkouts import THIS_CHECKOUT, serve_checkout
from benchmarks.harness import describe_machine_load
from tests.ui.harness import launch_chromium, load_page, navigate_to

LOAD_COUNT = 3  # of each page
LOADING_COUNT = 2  # each goes through STEPS
STEPS = {
    "/register": "registered",
    "/param-done": "params done",
    "/bench-done": "bench done",
    "/running": "running",
}
ROUND_COUNT = 4
ROUND_S = 6  # longer than the dashboard's longest update interval
CONNECTION_COUNT = 8
CALLS_PER_INSTANCE = 15  # per second; the server rejects more than 20
NOTES_PER_SECOND = 2  # while the workers are timed, so that every tab is redrawn at every tick


def get_pages(instance_id, machine_id):
    """Map each page's path to the selector that appears once it is usable."""
    return {
        "/fleet": "tbody",
        "/": ".chart svg",
        f"/fleet/{instance_id}": ".timeline li",
        "/offers": "tbody, .empty",
        "/costs": "tbody",
        "/machines": "tbody",
        f"/machines/{machine_id}": ".page :is(.fields, .facts)",
        "/agent": ".entries > *",
        "/events": "tbody",
        "/log": ".log > *",
        "/settings": ".setting",
    }


def get_fleet_pages(fleet):
    return get_pages(fleet.running[0].provider_instance_id, fleet.running[0].machine_id)


async def time_load(fleet, page, path, ready_selector, navigate=load_page):
    started_at, cpu = time.monotonic(), fleet.read_cpu_time_s()
    await navigate(page, path)
    await page.locator(ready_selector).first.wait_for()
    return time.monotonic() - started_at, fleet.read_cpu_time_s() - cpu


async def time_pages(fleet, page):
    durations, _ = await time_load(fleet, page, "/fleet", "tbody")
    print(f"/fleet, with an empty browser cache: usable in {durations:.2f} s")
    print(f"{'Page':18}{'load, s':>10}{'worst':>10}{'by a link':>12}{'serve, CPU s':>15}{'browser, CPU s':>17}")
    devtools = await page.context.new_cdp_session(page)
    await devtools.send("Performance.enable")

    async def read_browser_cpu_s():
        metrics = (await devtools.send("Performance.getMetrics"))["metrics"]
        return next(metric["value"] for metric in metrics if metric["name"] == "ProcessTime")

    for path, ready_selector in get_fleet_pages(fleet).items():
        before = await read_browser_cpu_s()
        wall_times, cpus = zip(
            *[await time_load(fleet, page, path, ready_selector) for _ in range(LOAD_COUNT)], strict=True
        )
        browser_cpu_s = (await read_browser_cpu_s() - before) / LOAD_COUNT
        await navigate_to(page, "/machines/none")
        await page.get_by_text(re.compile("Invalid machine id|no machine's id")).wait_for()  # the second in 0.1.0
        navigation_s, _ = await time_load(fleet, page, path, ready_selector, navigate=navigate_to)
        print(
            f"{path:18}{median(wall_times):10.2f}{max(wall_times):10.2f}{navigation_s:12.2f}{median(cpus):15.2f}{browser_cpu_s:17.2f}",
            flush=True,
        )


async def time_changes(fleet, page):
    """From a worker's call until its row shows the new state."""
    await load_page(page, "/fleet")
    durations = []
    async with open_worker_connection(fleet) as send_request:
        for instance, (path, state) in itertools.product(fleet.loading, STEPS.items()):
            await asyncio.sleep(len(durations) * 0.13 % 0.5)  # so as to fall on every part of a tick
            started_at = time.monotonic()
            await send_request(instance, path, rate=instance.expected_rate)
            await page.wait_for_function(
                "([id, state]) => document.querySelector(`tbody:has(a[href$='${id}']) .pill`).innerText == state",
                arg=[instance.launch_id, state],
            )
            durations.append(time.monotonic() - started_at)
    print(f"A change on screen: median {median(durations):.2f} s, worst {max(durations):.2f} s")


@contextlib.asynccontextmanager
async def open_worker_connection(fleet):
    """A bare HTTP client, since a full one would take more CPU than the server."""
    address = urlsplit(fleet.worker_url)
    reader, writer = await asyncio.open_connection(address.hostname, address.port)

    async def send_request(instance, path, **fields):
        body = json.dumps({"uuid": instance.launch_id, **fields})
        headers = {"Host": address.netloc, "Content-Type": "application/json", "Content-Length": len(body)}
        lines = "".join(f"{name}: {value}\r\n" for name, value in (headers | instance.headers).items())
        writer.write(f"POST {path} HTTP/1.1\r\n{lines}\r\n{body}".encode())
        head = await reader.readuntil(b"\r\n\r\n")
        reply = await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
        assert head.startswith(b"HTTP/1.1 200"), reply

    with contextlib.closing(writer):
        yield send_request


async def send_heartbeats(fleet, instances, deadline):
    durations, interval_s = [], CONNECTION_COUNT / (CALLS_PER_INSTANCE * len(fleet.running))
    async with open_worker_connection(fleet) as send_request:
        while (started_at := time.monotonic()) < deadline:
            await send_request(next(instances), "/heartbeat", busy=True, completed=0)
            durations.append(time.monotonic() - started_at)
            await asyncio.sleep(interval_s - durations[-1])
    return durations


async def post_notes(fleet, deadline):
    for instance in itertools.cycle(fleet.running):
        if time.monotonic() >= deadline:
            return
        note = {"note": "a change"}
        reply = await asyncio.to_thread(fleet.http.post, f"/api/machine-notes/{instance.machine_id}", json=note)
        reply.raise_for_status()
        await asyncio.sleep(1 / NOTES_PER_SECOND)


async def run_round(fleet):
    """Return the share of a core that `serve` uses without heartbeats, and the latency of each heartbeat."""
    started_at, cpu = time.monotonic(), fleet.read_cpu_time_s()
    await post_notes(fleet, started_at + ROUND_S)
    share = (fleet.read_cpu_time_s() - cpu) / (time.monotonic() - started_at)
    instances, deadline = itertools.cycle(fleet.running), time.monotonic() + ROUND_S
    _, *durations = await asyncio.gather(
        post_notes(fleet, deadline), *(send_heartbeats(fleet, instances, deadline) for _ in range(CONNECTION_COUNT))
    )
    return share, list(itertools.chain(*durations))


async def time_workers(fleet, context):
    rounds = {0: [], 5: []}
    for _, count in itertools.product(range(ROUND_COUNT), rounds):
        tabs = [await context.new_page() for _ in range(count)]
        for tab, (path, ready_selector) in zip(tabs, get_fleet_pages(fleet).items(), strict=False):
            await time_load(fleet, tab, path, ready_selector)
        rounds[count].append(await run_round(fleet))
        for tab in tabs:
            await tab.close()
    figures = {}
    for count, results in rounds.items():
        shares, times = zip(*results, strict=True)
        durations, rates = list(itertools.chain(*times)), [len(each) / ROUND_S for each in times]
        figures[count] = median(shares), median(map(mean, times))
        print(
            f"{count} tabs: {median(rates):.0f} heartbeats/s ({min(rates):.0f} to {max(rates):.0f}),"
            f" mean {figures[count][1] * 1000:.1f} ms, p99 {quantiles(durations, n=100)[-1] * 1000:.0f} ms;"
            f" without heartbeats, {median(shares):.1%} of a core"
        )
    (share, wait), (share_with, wait_with) = figures.values()
    print(
        f"Five tabs slow a heartbeat by {wait_with / wait - 1:.1%}, and take {share_with - share:.1%} of serve's core"
    )


@contextlib.asynccontextmanager
async def open_browser_context(http):
    """Yield a browser context that is logged in."""
    async with launch_chromium() as browser:
        context = await browser.new_context(base_url=str(http.base_url), viewport={"width": 1440, "height": 900})
        context.set_default_timeout(120_000)
        reply = await asyncio.to_thread(http.post, "/api/login-link")
        await context.request.get(reply.json()["path"])
        yield context


async def measure_dashboard(fleet):
    async with open_browser_context(fleet.http) as context:
        async with await context.new_page() as page:
            await time_pages(fleet, page)
            await time_changes(fleet, page)
        await time_workers(fleet, context)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("checkout", type=Path, nargs="?", default=THIS_CHECKOUT, help="of any version, with a .venv")
    parser.add_argument("--instances", type=int, default=1000, help="10 to 10,000")
    args = parser.parse_args()
    count = args.instances
    if not 10 <= count <= 10_000:
        parser.error("--instances must be from 10 to 10,000")
    with serve_checkout(args.checkout, count - LOADING_COUNT, LOADING_COUNT) as fleet:
        asyncio.run(measure_dashboard(fleet))
    print(f"{count:,} instances; {describe_machine_load()}")


if __name__ == "__main__":
    main()
