"""The dashboard for a team: roles, sessions, history, notes and chat. The tests share one fleet and one tab."""

import contextlib
import logging
import re
from datetime import UTC, datetime, timedelta

import pytest
import pytest_asyncio
from playwright.async_api import expect

from tests.agent.harness import DONE, call_launch, start_supervised_fleet
from tests.support.fake_llm import make_error_response
from tests.support.simulation import TOKEN
from tests.support.store_contents import read_all_tables
from tests.ui.button_walk import connect_page
from tests.ui.harness import get_button, launch_chromium, navigate_to, serve_dashboard
from vastfleet.common.units import DAY, HOUR
from vastfleet.domain.directives import DirectiveKind
from vastfleet.domain.events import Actor, Event
from vastfleet.domain.ledger import LedgerEntry
from vastfleet.store.repositories.agent import Memory
from vastfleet.ui.app import PAGES

pytestmark = pytest.mark.asyncio(loop_scope="module")

PHONE = {"width": 390, "height": 844}
# So that the walk cannot pass by reaching nothing. A new button needs no entry.
KNOWN_CHANGES = {"Pause", "Destroy", "Drain", "Launch", "Block", "Unblock", "Add note", "Edit note", "Delete note"}
KNOWN_CHANGES |= {"Approve", "Decline", "Send", "Withdraw", "Remove", "Save", "Reset", "Add trigger", "Forget"}
KNOWN_CHANGES |= {"Resume", "Cancel drain"}
expect.set_options(timeout=60_000)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def sim():
    async with start_supervised_fleet(2, control_mode="operator", agent={"interval": "30d", "debounce": "30d"}) as sim:
        yield sim


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def harness(sim):
    async with launch_chromium() as browser, serve_dashboard(sim, browser) as harness:
        yield harness


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def page(harness):
    context = await harness.browser.new_context(base_url=harness.url, viewport=PHONE, reduced_motion="reduce")
    context.set_default_timeout(60_000)
    await context.request.post("/login", form={"token": TOKEN}, headers={"Origin": harness.url})
    return await context.new_page()


@pytest.fixture(autouse=True)
def require_no_logged_error(caplog):
    yield
    assert [record for record in caplog.get_records("call") if record.levelno >= logging.ERROR] == []


@contextlib.asynccontextmanager
async def issue_token(harness, name, role):
    async with harness.create_client(headers={"Authorization": f"Bearer {TOKEN}"}) as http:
        yield (await http.post("/api/tokens", json={"name": name, "role": role})).json()["token"]
        await http.delete(f"/api/tokens/{name}")


async def test_viewer_is_refused_by_every_button_and_nothing_changes(harness, sim, monkeypatch):
    instance, notifications, refused_labels = sim.running[0], [], set()
    await sim.ask_agent("Rent offer 5", call_launch(5), DONE)
    note = sim.controller.notes.add_note(1, "a loud fan")
    sim.controller.commands.set_directive(DirectiveKind.AVOID, machine_id=3)
    host = sim.controller.hosts.add_host("gpu1", 0)
    sim.change_settings(max_instances=9)
    sim.agent.agent_state.add_memory(Memory(at=0, text="a memory", author=Actor.OPERATOR, run_id=0), Actor.OPERATOR)
    sim.controller.triggers.add_trigger(sim.controller.triggers.prepare_trigger("daily 08:00"))
    message = sim.agent.send_message("Still waiting")
    monkeypatch.setattr("nicegui.ui.notify", lambda text, **_: notifications.append(text))

    async def walk_pages(http, paths):
        tables, version = read_all_tables(sim), sim.controller.state.version
        for path in paths:
            async with connect_page(http, path) as page:
                assert not any(secret in page.html for secret in secrets)
                async for label in page.walk_buttons():
                    if any("support has the viewer role" in text for text in notifications):
                        refused_labels.add(label.rpartition(": ")[2])
                    notifications.clear()
        assert (read_all_tables(sim), sim.controller.state.version) == (tables, version)

    async with issue_token(harness, "support", "viewer") as token, harness.create_client() as http:
        await http.post("/login", data={"token": token}, headers={"Origin": harness.url})
        secrets = (TOKEN, token, sim.identity.secret, *map(sim.identity.create_token, (host.id, instance.launch_id)))
        paths = [path.format(key=1 if "machines" in path else instance.launch_id, name=host.name) for path in PAGES]
        await walk_pages(http, paths)
        sim.controller.commands.retire_instance(instance.launch_id, keep_disk=True)
        sim.controller.commands.pause_launches()
        await walk_pages(http, ["/", f"/fleet/{instance.launch_id}"])

    assert KNOWN_CHANGES - refused_labels == set()
    sim.agent.agent_state.withdraw_message(message.id)
    sim.controller.notes.delete_note(note.id)
    sim.controller.hosts.remove_host(host.name)
    sim.controller.commands.resume_launches()


async def test_note_changes_keep_a_block_unless_the_operator_confirms(sim, page):
    dialog = page.get_by_role("dialog")
    sim.controller.commands.set_directive(DirectiveKind.AVOID, machine_id=7)
    for text in ("overheats", "slow disk"):
        sim.controller.notes.add_note(7, text, "avoid")
    await navigate_to(page, "/machines/7")

    await get_button(page, "Delete note").last.click()
    await expect(dialog).to_contain_text("Machine 7 stays blocked")
    await get_button(dialog, "Delete").click()
    await expect(page.locator(".note")).to_have_count(1)
    await get_button(page, "Edit note").click()
    await page.get_by_role("radio", name="Prefer").click()
    await get_button(dialog, "Save").click()
    await expect(page.get_by_text("Unblock machine 7?")).to_be_visible()
    assert 7 in sim.snapshot.avoid_directives

    await get_button(page, "Save and unblock").click()
    await expect(page.get_by_text("Saved. The machine is unblocked.")).to_be_visible()
    assert 7 not in sim.snapshot.avoid_directives


async def test_page_marks_exactly_the_notes_that_the_prompt_omits(sim, page):
    rented_id = sim.running[0].offer.machine_id
    texts = {rented_id: f"rented {'fan ' * 300}end", 8: f"unrented {'fan ' * 300}end"}
    for machine_id, text in texts.items():
        sim.controller.notes.add_note(machine_id, text)
    await sim.ask_agent("Any notes?", DONE)
    await navigate_to(page, "/agent")
    await page.get_by_role("button", name="Notes").click()

    await expect(page.locator(".note", has_text="left out of the agent's prompt")).to_have_text([re.compile("^unre")])
    assert (f": {texts[rented_id]}" in sim.prompt, texts[8] in sim.prompt) == (True, False)


async def test_chat_shows_each_message_once_while_the_model_is_down_and_withdraws_one(sim, page):
    sim.llm.reset(default_response=make_error_response(400, "the model is not loaded"))
    await navigate_to(page, "/agent")
    messages = page.locator(".message.outgoing", has_text="request")
    for count, text in enumerate(("first request", "second request"), start=1):
        await page.get_by_label("Message to the agent").fill(text)
        await page.keyboard.press("Enter")
        await expect(messages).to_have_count(count)
        await sim.run_for(1)
    await expect(page.get_by_role("log")).to_contain_text("The model failed")
    await expect(messages.locator(".prose")).to_have_text(["first request", "second request"])

    await get_button(messages.first, "Withdraw").click()
    await expect(messages.first).to_contain_text("withdrawn")
    sim.llm.reset()
    await sim.ask_agent("Are you back?", DONE)
    assert ("first request" in sim.sent_messages, "second request" in sim.sent_messages) == (False, True)


async def test_events_are_paged_and_searched_beyond_the_latest_thousand(sim, page):
    fields = {"at": sim.clock.now(), "kind": "note", "actor": Actor.OPERATOR}
    sim.store.save_changes([Event(message=f"entry {index}.", **fields) for index in range(1100)])
    await navigate_to(page, "/events")
    await get_button(page, "Older").click()
    await expect(page.locator("tbody").first).to_contain_text("entry 1049.")
    assert await page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]

    await page.get_by_label("Search events").fill("ENTRY 3.")
    await expect(page.locator("tbody")).to_have_text([re.compile(r"entry 3\.")])


async def test_costs_cover_exactly_the_chosen_dates(sim, page):
    first_day = datetime.fromtimestamp(sim.clock.now(), UTC).date() - timedelta(days=200)
    first_hour = int((sim.clock.now() // DAY - 200) * DAY // HOUR)
    amounts = {-1: 1000, 0: 11, 47: 22, 48: 1000}  # by hour
    zeros = dict.fromkeys(("warm_up", "idle", "disk", "traffic", "proofs"), 0)
    sim.store.save_changes(
        LedgerEntry(hour=first_hour + hour, launch_id="old", machine_id=1, proving=dollars, **zeros)
        for hour, dollars in amounts.items()
    )
    await navigate_to(page, "/costs")
    await page.get_by_label("To", exact=True).fill(str(first_day + timedelta(days=1)))
    await expect(page.get_by_role("alert").filter(has_text="is after To")).to_be_visible()
    await page.get_by_label("From", exact=True).fill(str(first_day))
    await expect(page.locator(".stat").first).to_contain_text("$33.00")
    await expect(page.locator("tbody b")).to_have_text(["$22.00", "$11.00"])


async def test_log_states_its_limit_and_shows_earlier_lines(sim, page):
    launch_id = sim.running[0].launch_id
    for start in (0, 600):
        lines = "".join(f"line {index}.\n" for index in range(start, start + 600))
        sim.controller.workers.append_log(launch_id, "cuzk", lines)
    await navigate_to(page, f"/fleet/{launch_id}")
    await expect(page.get_by_text("The last 1,000 lines are shown.")).to_be_visible()
    await expect(page.get_by_role("log")).not_to_contain_text("line 199.")
    await get_button(page, "Show earlier lines").click()
    await expect(page.get_by_role("log")).to_contain_text("line 0.")


async def test_logout_and_revocation_end_open_tabs_and_login_returns_to_the_page(harness, page):
    token_field = page.get_by_label("Operator token")
    response = await page.request.get("/no/such/page")
    await navigate_to(page, "/no/such/page")
    await expect(page.get_by_text("Page not found")).to_be_visible()
    await expect(page.get_by_role("link", name="Fleet", exact=True)).to_be_visible()
    assert response.status == 404

    await navigate_to(page, "/machines/9")
    await page.request.post("/logout", headers={"Origin": harness.url})  # as another tab does
    async with issue_token(harness, "night-shift", "operator") as token:
        await token_field.fill(token)
        await page.keyboard.press("Enter")
        await page.wait_for_function("window.did_handshake")
        await get_button(page, "Block").click()
        await expect(get_button(page, "Unblock")).to_be_visible()
        await navigate_to(page, "/agent")
        await expect(page.locator(".entry", has_text="machine 9")).to_contain_text("by operator (night-shift)")
    await expect(token_field).to_be_visible()
