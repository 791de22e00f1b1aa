"""A dialog states the consequences, the action applies to what was shown, and the page reports the result.

The tests share one fleet, in which only they change instances. The last one shuts it down.
"""

import logging
import re
from dataclasses import replace

import pytest
import pytest_asyncio
from playwright.async_api import expect

from tests.support.simulation import FAST_WARM_UP, RATE, make_offers, simulate_fleet
from tests.ui.harness import get_button, get_row, launch_chromium, navigate_to, serve_dashboard, submit_dialog
from vastfleet.common.units import DAY, MINUTE
from vastfleet.domain.directives import DirectiveKind
from vastfleet.domain.instance import InstanceState
from vastfleet.domain.owned_host import HostState, OwnedHost
from vastfleet.sim.world import NO_ARRIVALS

pytestmark = pytest.mark.asyncio(loop_scope="module")

expect.set_options(timeout=60_000)


async def launch_offer(sim, offer_id):
    decision = await sim.clock.run_until_complete(sim.controller.commands.launch_instance(offer_id))
    return decision.launch_id


def get_instance_on(sim, machine_id):
    return next((each for each in sim.snapshot.instances.values() if each.offer.machine_id == machine_id), None)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def harness():
    settings = {"fleet": {"pilot": "operator"}, "demand": {"max_wait": "2d"}, "limits": {"max_spend_per_hour": 10}}
    offers = make_offers(20)
    offers[0]["inet_down_cost"] = 0.015  # its GPU is the cheapest, but not with its traffic
    fleet = simulate_fleet(offers=offers, arrivals=NO_ARRIVALS, parameters=FAST_WARM_UP, **settings)
    async with launch_chromium() as browser, fleet as sim:
        sim.world.queue.add_proofs(500)
        await sim.run_for(MINUTE)
        for offer_id in (1, 2, 3):
            await launch_offer(sim, offer_id)
        await sim.run_until(lambda: sum(instance.is_busy for instance in sim.running) == 3)
        async with serve_dashboard(sim, browser) as harness:
            yield harness


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def tab(harness):
    context = await harness.browser.new_context(base_url=harness.url, reduced_motion="reduce")
    context.set_default_timeout(60_000)
    await context.request.get(await harness.create_login_link())
    return await context.new_page()


@pytest_asyncio.fixture(loop_scope="module")
async def page(tab, caplog):
    yield tab
    await navigate_to(tab, "/log")  # so that the next test's page is rebuilt
    await tab.evaluate("document.querySelectorAll('.q-notification button').forEach(button => button.click())")
    assert [record for record in caplog.get_records("call") if record.levelno >= logging.ERROR] == []


async def launch_from_row(harness, page, machine_id, expected_text, expected_result):
    await get_button(get_row(page, f"machine {machine_id}"), "Launch").click()
    await expect(page.get_by_role("dialog")).to_contain_text(expected_text)
    async with harness.advance_time():
        await submit_dialog(page, "Launch", expected_text)
        await expect(page.get_by_role("alert").filter(has_text=expected_result)).to_be_visible()


async def test_launch_is_refused_at_a_changed_price_and_fails_if_vast_refuses(harness, page):
    sim = harness.sim
    await navigate_to(page, "/offers")
    sim.world.change_offer(10, dph_base=1.95, storage_cost=0)
    await launch_from_row(harness, page, 10, re.compile(r"at \$0\.5\d/h with its disk"), "to $1.95/h")
    assert get_instance_on(sim, 10) is None

    sim.emulator.faults.create_refused_with_contract.fire_once("create")
    await launch_from_row(harness, page, 11, "a day", re.compile("Failed to launch offer 11.*could not start it"))
    await sim.run_for(1)
    await navigate_to(page, "/agent")
    await get_button(page, "Actions").click()
    await expect(page.locator(".entry", has_text="Launch offer 11").locator(".pill")).to_have_text("failed")


async def test_blocked_machine_is_filtered_and_named_in_the_launch_dialog(harness, page):
    await navigate_to(page, "/offers")
    await get_button(get_row(page, "machine 12"), "Launch").click()
    await expect(page.get_by_role("dialog")).to_contain_text("keep the new instance for 4h")
    harness.sim.controller.commands.set_directive(DirectiveKind.AVOID, machine_id=12, reason="slow disk")
    await get_button(page.get_by_role("dialog"), "Launch").click()
    await submit_dialog(page, "Cancel", re.compile("have changed.*Machine 12 is blocked.*slow disk"))
    assert get_instance_on(harness.sim, 12) is None

    await page.get_by_role("button", name="Blocked").click()
    await expect(page.locator("tbody")).to_have_text([re.compile("machine 12.*blocked")])


async def test_double_click_acts_once_and_on_its_own_row(harness, page):
    await navigate_to(page, "/offers")
    await get_button(get_row(page, "machine 13"), "Launch").dblclick(delay=250)
    await expect(page.get_by_role("dialog")).to_have_count(1)
    await submit_dialog(page, "Cancel", "Rents offer 13")

    blocked_ids, button = set(harness.sim.snapshot.avoid_directives), get_button(get_row(page, "machine 14"), "Block")
    await button.click()
    await expect(get_button(get_row(page, "machine 14"), "Unblock")).to_be_attached()
    await page.mouse.down(click_count=2)  # the next row has moved under the pointer
    await page.mouse.up(click_count=2)
    await page.get_by_role("button", name="Blocked").click()
    await expect(page.locator("tbody")).to_have_count(len(blocked_ids) + 1)
    assert harness.sim.snapshot.avoid_directives.keys() - blocked_ids == {14}


async def test_drain_is_cancelled_while_paused(harness, page):
    sim, instance = harness.sim, get_instance_on(harness.sim, 1)
    sim.controller.commands.pause_launches()
    await navigate_to(page, f"/fleet/{instance.launch_id}")
    await get_button(page, "Drain").click()
    await submit_dialog(page, "Drain", re.compile(f"from {3 * RATE} to {2 * RATE} proofs/h.*avoid machine 1 for 6h"))
    await get_button(page, "Cancel drain").click()
    await submit_dialog(page, "Keep running", f"Cancels the drain of {instance.name}")
    await expect(get_button(page, "Drain")).to_be_visible()
    assert sim.get_instance(instance.launch_id).state is InstanceState.RUNNING
    sim.controller.commands.resume_launches()


async def test_drain_during_an_outage_ends_stopped_and_a_refused_start_is_reported(harness, page):
    sim, instance = harness.sim, get_instance_on(harness.sim, 3)
    await navigate_to(page, f"/fleet/{instance.launch_id}")
    await get_button(page, "Drain").click()
    await page.get_by_role("checkbox", name="Force").click()
    sim.emulator.faults.outage.fire_always()
    await submit_dialog(page, "Drain", re.compile(f"destroyed after 24h.*on {instance.name} is lost"))
    await expect(page.locator(".heading")).to_contain_text("stopping")
    await sim.run_for(3 * MINUTE)
    sim.emulator.faults.outage.disable()
    await sim.run_for(3 * MINUTE)
    await expect(page.locator(".heading")).to_contain_text("stoppeddisk kept · 23.9h left")

    sim.world.override_machine(3, taken=True)
    await get_button(page, "Start").click()
    async with harness.advance_time():
        await submit_dialog(page, "Start", f"Restarts {instance.name}")
        await expect(page.get_by_text(f"Failed to start {instance.name}: its GPU is in use")).to_be_visible()
    await sim.run_for(MINUTE)


async def test_bulk_action_covers_only_visible_rows_and_new_rows_appear(harness, page):
    await navigate_to(page, "/fleet")
    await page.get_by_label("Select this page").check()
    await expect(page.locator(".bulk")).to_contain_text("3 selected")
    await launch_offer(harness.sim, 5)
    await get_row(page, "machine 5").get_by_role("checkbox").check()
    await expect(page.locator(".bulk")).to_contain_text("4 selected")
    await get_button(page.locator(".bulk"), "Destroy").click()
    await expect(page.get_by_role("dialog")).to_contain_text(re.compile("Refused by rule 5.*Destroys 3 instances"))
    await page.get_by_role("checkbox", name="Force").click()
    await submit_dialog(page, "Cancel", re.compile(f"Destroys 4 .*from {2 * RATE} to 0 proofs/h.*This cancels"))

    await page.get_by_label("Search instances").fill("disk kept")
    await expect(page.locator(".bulk")).to_contain_text("1 selected")
    await get_button(page.locator(".bulk"), "Destroy").click()
    await submit_dialog(page, "Destroy", "No working capacity is lost")
    await expect(page.locator(".bulk")).to_have_count(0)
    assert [each.offer.id for each in harness.sim.snapshot.instances.values() if not each.retire_cause] == [1, 2, 5]


async def test_rows_are_sorted_by_the_value_that_they_show(harness, page):
    await harness.sim.run_for(MINUTE)
    await navigate_to(page, "/fleet")
    await get_button(page, "$/h").click()
    await expect(page.locator("th[aria-sort=ascending]")).to_be_visible()
    await expect(page.locator("tbody").first).to_contain_text("machine 2")
    prices = [float(text[1:]) for text in await page.locator("tbody td:nth-child(6)").all_inner_texts()]
    assert prices == sorted(prices)


async def test_campaign_starts_at_the_quoted_figures_and_is_ended(harness, page):
    sim = harness.sim
    await navigate_to(page, "/campaign")
    await page.get_by_label("Proofs").fill("400")
    await page.get_by_label("Deadline").fill("soon")
    await page.keyboard.press("Enter")
    await expect(page.get_by_text("'soon' is not a deadline")).to_be_visible()
    await page.get_by_label("Deadline").fill("12h")
    await page.keyboard.press("Enter")
    budget = await page.locator(".fields > div", has_text="Budget").locator("dd").inner_text()
    deadline = sim.clock.now() + 12 * 60 * MINUTE
    await page.get_by_label("Proofs").fill("9000")
    await sim.run_for(MINUTE)
    sim.controller.commands.pause_launches()
    await get_button(page, "Start this campaign").click()
    await expect(page.get_by_text("The fleet is paused")).to_be_visible()
    sim.controller.commands.resume_launches()
    await get_button(page, "Start this campaign").click()
    await submit_dialog(page, "Start", f"The budget is {budget}.")
    await expect(page.locator(".stats")).to_contain_text("0of 400")
    campaign = sim.snapshot.campaign
    assert (f"${campaign.budget:.2f}", campaign.deadline) == (budget, pytest.approx(deadline, abs=1))

    await sim.run_for(10 * MINUTE)
    await expect(page.locator(".stats")).to_contain_text(re.compile(r"[1-9]\d*of 400"))
    await get_button(page, "End the campaign").click()
    await submit_dialog(page, "End", f"The budget of {budget} ends")
    await expect(page.locator(".heading")).to_contain_text("cancelled")


async def test_owned_host_shows_its_log_and_is_removed(harness, page):
    state = harness.sim.controller.state
    host = OwnedHost(id="host-1", name="rack", machine_id=-1, dph=0.2, state_since=0, bench_rate=100)
    state.commit(replace(host, state=HostState.READY, heard_at=state.clock.now()))
    harness.sim.controller.hosts.append_log(host.id, "cuzk", "proof 1 done\n")
    await navigate_to(page, "/fleet")
    await page.get_by_role("link", name="rack").click()
    await expect(page.get_by_role("log")).to_contain_text("proof 1 done")
    await get_button(page, "Remove").click()
    capacity = harness.sim.snapshot.capacity
    await submit_dialog(page, "Remove", f"from {capacity:.0f} to {capacity - 100:.0f} proofs/h")
    await expect(page.locator(".heading")).to_contain_text("removed")
    assert not state.owned_hosts


async def test_low_daily_limit_states_what_it_destroys_and_a_shutdown_reports_its_end(harness, page):
    sim = harness.sim
    sim.controller.commands.change_settings({"target_proofs_hr": 400})
    reverts = sim.snapshot.runtime_settings.build_override_reverts(["max_spend_per_day"], sim.clock.now() + DAY)
    sim.controller.commands.change_settings({"max_spend_per_day": 500}, reverts)
    await sim.run_for(1)
    await navigate_to(page, "/settings")
    await expect(page.get_by_role("status")).to_contain_text("The plan waits for your approval")
    await expect(page.locator(".setting .pill", has_text="until")).to_have_count(1)
    await page.get_by_label("max_spend_per_day").fill("0.1")
    await page.keyboard.press("Enter")
    await submit_dialog(
        page, "Change", re.compile("cancels the end time.*Destroys 3 instances.*is lost.*max_spend_per_day")
    )
    await expect(page.get_by_text("Changed max_spend_per_day.")).to_be_visible()
    sim.controller.commands.shut_down_fleet()
    await expect(page.get_by_role("status")).to_contain_text("The fleet is shutting down")
    await sim.run_until(sim.controller.is_shut_down)
    await expect(page.get_by_role("status")).to_contain_text("The shutdown is complete")
