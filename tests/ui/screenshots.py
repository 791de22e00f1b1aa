"""Regenerates docs/images/overview.png from the demo's fleet, with the clock stopped.

    python -m tests.ui.screenshots [--all DIRECTORY]

With --all it saves every page there instead, wide and narrow, light and dark.
"""

import argparse
import asyncio
import itertools
from pathlib import Path

from tests.support.requirements import ROOT
from tests.ui.harness import launch_chromium, load_page, serve_dashboard
from vastfleet.cli.demo import create_demo_simulation
from vastfleet.common.units import HOUR

OVERVIEW_PATH = ROOT / "docs/images/overview.png"
HISTORY_S = 36 * HOUR  # it ends near the day's peak
MAX_IMAGE_BYTES = 250_000
VIEWPORTS = {"wide": {"width": 1440, "height": 888}, "narrow": {"width": 390, "height": 844}}
PAGES = ["fleet", "offers", "machines", "agent", "costs", "events", "log", "settings"]


async def save_screenshots(harness, viewport, theme, files_by_path):
    options = {"base_url": harness.url, "viewport": VIEWPORTS[viewport], "color_scheme": theme}
    async with await harness.browser.new_context(**options) as context:
        await context.request.get(await harness.create_login_link())
        page = await context.new_page()
        for path, file in files_by_path.items():
            await load_page(page, path)
            await page.wait_for_function(
                "[...document.querySelectorAll('.chart')].every(chart => chart.querySelector('svg text'))"
            )
            await page.screenshot(path=file)


async def main(output_directory):
    async with create_demo_simulation(None, target=500, seed=1) as sim, launch_chromium() as browser:
        await sim.run_for(HISTORY_S)
        async with serve_dashboard(sim, browser) as harness:
            if output_directory is None:
                await save_screenshots(harness, "wide", "dark", {"/": OVERVIEW_PATH})
                return
            instance = sim.controller.state.take_snapshot().working_instances[0]
            paths = {
                "overview": "/",
                "instance": f"/fleet/{instance.launch_id}",
                "machine": f"/machines/{instance.offer.machine_id}",
            }
            paths |= {name: f"/{name}" for name in PAGES}
            for viewport, theme in itertools.product(VIEWPORTS, ("light", "dark")):
                files_by_path = {
                    path: output_directory / f"{name}-{viewport}-{theme}.png" for name, path in paths.items()
                }
                await save_screenshots(harness, viewport, theme, files_by_path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--all", type=Path, metavar="DIRECTORY")
    asyncio.run(main(parser.parse_args().all))
    assert OVERVIEW_PATH.stat().st_size < MAX_IMAGE_BYTES, f"{OVERVIEW_PATH} is over {MAX_IMAGE_BYTES:,} bytes"
