"""End-to-end dashboard tests in Chromium. The tests share one fleet, and each uses different machines."""

import logging
import re
from pathlib import Path

import pytest
import pytest_asyncio
from playwright.async_api import expect
from websockets.asyncio.client import connect
from websockets.exceptions import InvalidStatus

from tests.support.fake_llm import FakeLlm, make_text_response, make_tool_call
from tests.support.simulation import RATE, TOKEN, make_offers, start_running_fleet
from tests.ui.harness import (
    build_engine_status,
    get_button,
    get_row,
    launch_chromium,
    load_page,
    navigate_to,
    serve_dashboard,
    submit_dialog,
)
from vastfleet.agent.llm.remote_model import RemoteModel
from vastfleet.domain.instance import InstanceState

pytestmark = pytest.mark.asyncio(loop_scope="module")

PAGES = [
    "/",
    "/fleet",
    "/offers",
    "/machines",
    "/machines/1",
    "/agent",
    "/costs",
    "/campaign",
    "/settings",
    "/events",
    "/log",
]
DESKTOP = {"width": 1200, "height": 600}
MARKUP = "</script><script>window.ran=1</script><img src=x onerror=window.ran=1> ![x](/x) ${window.ran=1} `{{7*7}}`"
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def llm():
    return FakeLlm()


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def harness(llm):
    async with launch_chromium() as browser:
        with llm.serve_http() as url:
            agent = {"base_url": url, "interval": "30d", "debounce": "30d"}
            options = {"record_history": True}
            async with start_running_fleet(
                offers=make_offers(40), options=options, agent=agent, workload={"ssh": True}
            ) as sim:
                await sim.restart_with_model(RemoteModel(sim.settings.agent, None))
                await sim.run_for(60)
                sim.controller.commands.change_settings(
                    {"pilot": "operator"}
                )  # so that only the tests change instances
                async with serve_dashboard(sim, browser) as harness:
                    yield harness


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def logged_in_context(harness):
    context = await harness.browser.new_context(base_url=harness.url, viewport=DESKTOP, reduced_motion="reduce")
    context.set_default_timeout(60_000)
    await context.grant_permissions(["clipboard-read", "clipboard-write"])
    await context.request.get(await harness.create_login_link())
    return context


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def tab(harness, logged_in_context):
    """Shared by all tests, because a new tab recompiles every script."""
    page, errors = await logged_in_context.new_page(), []
    page.on("pageerror", errors.append)
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("request", lambda sent: sent.url.startswith((harness.url, "data:", "blob:")) or errors.append(sent.url))
    return page, errors


@pytest_asyncio.fixture(loop_scope="module")
async def page(tab, caplog):
    """Fails the test on any error in the page or the server, and on any request to another host."""
    page, errors = tab
    errors.clear()
    yield page
    assert await page.evaluate("window.ran") is None
    await page.set_viewport_size(DESKTOP)
    if await page.evaluate("window.socket.connected"):
        await navigate_to(page, "/log")  # so that the next test's page is rebuilt
    assert errors + [record for record in caplog.get_records("call") if record.levelno >= logging.ERROR] == []


async def send_chat_message(harness, page, text, reply):
    await page.get_by_label("Message to the agent").fill(text)
    await page.keyboard.press("Enter")
    await expect(page.locator(".message.outgoing").last).to_contain_text(text)
    await harness.sim.run_for(1)
    await expect(page.locator(".message").last).to_contain_text(reply)


async def test_logout_requires_the_token_to_log_in_again(harness, page):
    await navigate_to(page, "/log")
    await get_button(page, "Log out").click()
    token = page.get_by_label("Operator token")
    await expect(token).to_be_visible()
    await page.goto("/fleet")
    await token.fill(TOKEN)
    await page.keyboard.press("Enter")
    await expect(page.locator("h1")).to_have_text("Fleet")
    await page.wait_for_function("window.did_handshake")


async def test_pages_and_websocket_require_a_session(harness, logged_in_context):
    socket = "/_nicegui_ws/socket.io/?EIO=4&transport="
    async with harness.create_client(headers={"Origin": harness.url}) as http:
        for path in [
            *PAGES,
            f"/fleet/{harness.sim.running[0].launch_id}",
            f"{socket}polling",
            "/_nicegui/client/1/upload/1",
        ]:
            for method in ("GET", "POST"):
                reply = await http.request(method, path)
                assert (reply.status_code, reply.headers["location"].partition("?")[0]) == (303, "/login")
                assert reply.text == ""
        assert (await http.post("/api/login-link")).status_code == 401
        assert (await http.get("/healthz")).json() == {"ok": True}

    (cookie,) = await logged_in_context.cookies()
    session = {"Cookie": f"{cookie['name']}={cookie['value']}"}
    url = f"{harness.url.replace('http', 'ws')}{socket}websocket"
    for origin, headers in [(harness.url, {}), ("http://127.0.0.1:1", session), (None, session)]:
        with pytest.raises(InvalidStatus, match="403"):
            await connect(url, origin=origin, additional_headers=headers, proxy=None)
    async with connect(url, origin=harness.url, additional_headers=session, proxy=None) as opened:
        assert "sid" in await opened.recv()
    async with harness.create_client(headers=session) as http:
        assert (await http.get("/api/dashboard")).status_code == 401


async def test_launched_instance_reaches_running_and_is_destroyed(harness, page):
    sim = harness.sim
    await navigate_to(page, "/offers")
    await page.get_by_label("Search offers").fill("machine 21")
    await expect(page.locator("tbody")).to_have_count(1)
    await expect(page.locator("tbody")).to_contain_text("257 GB")  # in the same unit as workload.min_ram_gb
    await get_button(page, "Launch").click()
    async with harness.advance_time():
        await submit_dialog(page, "Launch", re.compile(r"at \$0\.\d\d/h with its disk.*keep the new instance for 4h"))
        await expect(page.get_by_text("Launched offer 21.")).to_be_visible()

    await navigate_to(page, "/fleet")
    instance = get_row(page, "machine 21")
    (launch_id,) = [each.launch_id for each in sim.snapshot.instances.values() if each.offer.id == 21]
    await sim.run_until(lambda: sim.get_instance(launch_id).state is InstanceState.REGISTERED)
    await expect(instance).to_contain_text(re.compile(r"fetching parameters.* left"))
    await sim.run_until(lambda: sim.get_instance(launch_id).state is InstanceState.RUNNING)
    await expect(instance).to_contain_text("running")

    await instance.get_by_role("checkbox").check()
    await get_button(page, "Destroy").click()
    await submit_dialog(page, "Cancel", "Disks and parameters are lost")
    assert sim.get_instance(launch_id).state is InstanceState.RUNNING
    await instance.get_by_role("button", name="Destroy").click()
    await page.get_by_role("checkbox", name="Force").click()
    await submit_dialog(page, "Destroy", f"from {4 * RATE} to {3 * RATE} proofs/h")
    await sim.run_until(
        lambda: (
            sim.get_instance(launch_id).provider_instance_id not in sim.world.instances
            and sim.get_instance(launch_id).destroyed_at
        )
    )
    await navigate_to(page, f"/fleet/{launch_id}")
    await expect(page.locator(".timeline")).to_contain_text("Killed: the operator asked for it")
    await page.go_back()
    await page.get_by_role("button", name="Killed").click()
    await expect(instance).to_contain_text(re.compile("destroyed.*the operator asked for it"))


async def test_note_is_shown_on_its_offer_and_unsaved_input_survives_updates(harness, page):
    await navigate_to(page, "/offers")
    offer = get_row(page, "machine 22")
    await get_button(offer, "Details").click()
    await get_button(offer, "Add note").click()
    await page.get_by_label("Note", exact=True).fill(MARKUP)
    initial_y = (await offer.bounding_box())["y"]
    harness.sim.controller.notes.add_note(22, "written elsewhere", "avoid")  # it would now rank on the next page
    await expect(offer.locator(".note")).to_contain_text("written elsewhere")
    assert (await offer.bounding_box())["y"] == initial_y

    await submit_dialog(page, "Save", "Note on machine 22")
    await expect(offer.locator(".note .prose").last).to_have_text(MARKUP)
    await navigate_to(page, "/machines/22")
    await expect(page.locator(".note .prose")).to_have_text(["written elsewhere", MARKUP])
    await get_button(page, "Edit note").last.click()
    await page.get_by_label("Note", exact=True).fill("a slow disk")
    await submit_dialog(page, "Save", "Note on machine 22")
    await get_button(page, "Delete note").first.click()
    await submit_dialog(page, "Delete", "written elsewhere")
    await expect(page.locator(".note .prose")).to_have_text(["a slow disk"])
    assert 22 not in harness.sim.snapshot.avoid_directives


async def test_table_sorts_paginates_and_blocks_selected_machines(harness, page):
    await navigate_to(page, "/offers")
    await get_button(page, "$/h").click()
    await expect(page.locator("th[aria-sort=ascending]")).to_be_visible()
    await get_button(page, "Next page").click()
    await expect(page.locator(".pager")).to_contain_text("26 to")
    for machine in (39, 40):
        await get_row(page, f"machine {machine}").get_by_role("checkbox").check()
    await expect(page.locator(".bulk")).to_contain_text("2 selected")
    await get_button(page.locator(".bulk"), "Block").click()
    await expect(page.get_by_text("Blocked 2 machines.")).to_be_visible()
    harness.sim.controller.notes.add_note(40, "a second block", "avoid")
    await get_button(get_row(page, "machine 40"), "Unblock").click()
    await expect(page.get_by_text("Unblocked machine 40.")).to_be_visible()
    assert {39, 40} & harness.sim.snapshot.avoid_directives.keys() == {39}


async def test_target_setting_is_validated_inline_changed_and_reset(harness, page):
    await navigate_to(page, "/settings")
    target = page.get_by_label("target_proofs_hr")
    await target.fill("-5")
    await expect(page.get_by_text("must be at least 0")).to_be_visible()
    await target.fill("110")
    await page.keyboard.press("Enter")
    await submit_dialog(page, "Change", "110 proofs/h cost about $")
    await expect(page.get_by_text("file value: 115")).to_be_visible()
    assert harness.sim.snapshot.settings.demand.target_proofs_hr == 110
    await get_button(page.locator(".setting", has=target), "Reset").click()
    await submit_dialog(page, "Change", "From 110 to 115")
    await expect(target).to_have_value("115")

    await page.get_by_role("combobox").click()
    await page.get_by_role("option", name="agent").click()
    await get_button(page, "Save").click()
    await submit_dialog(page, "Cancel", "From operator to agent")
    assert harness.sim.snapshot.settings.fleet.pilot == "operator"


async def test_launch_is_rejected_while_paused(harness, page):
    await navigate_to(page, "/")
    await get_button(page, "Pause").click()
    await expect(page.get_by_role("status")).to_contain_text("The spend rate is still")
    await page.keyboard.press("3")
    await get_button(get_row(page, "machine 23"), "Launch").click()
    async with harness.advance_time():
        await submit_dialog(page, "Launch", "Refused (paused)")
        await expect(page.get_by_text("Refused (paused)")).to_be_visible()
    await get_button(page, "Resume").click()
    await submit_dialog(page, "Resume", "may rise to")
    await expect(get_button(page, "Resume")).to_have_count(0)
    assert not harness.sim.snapshot.runtime_settings.is_paused


async def test_agent_proposal_from_chat_is_applied_after_approval(harness, page, llm):
    sim = harness.sim
    await navigate_to(page, "/agent")
    llm.queued_responses.clear()
    llm.queue_responses(
        make_tool_call("launch_instance", offer_id=24, launch_priority="normal", reason="you asked for one"),
        make_text_response(f"{MARKUP} <host>no disk</host>"),
    )
    await send_chat_message(harness, page, "Rent offer 24, please", f'{MARKUP} "no disk"')
    assert all(instance.offer.id != 24 for instance in sim.snapshot.instances.values())

    await expect(page.locator(".proposal", has_text="offer 24")).to_contain_text("a day")
    async with harness.advance_time():
        await get_button(page, "Approve").click()
        await expect(page.get_by_text("Approved.", exact=True)).to_be_visible()
    await expect(page.locator(".entry").first).to_contain_text(
        re.compile("Launch offer 24.*you asked for one.*by agent.*approved by the operator")
    )
    (instance,) = [instance for instance in sim.snapshot.instances.values() if instance.offer.id == 24]
    await get_button(page, "Conversation").click()
    await expect(page.locator(".entries")).to_contain_text('launch_instance({"offer_id": 24')
    sim.controller.commands.retire_instance(instance.launch_id, force=True)


async def test_log_is_followed_searched_and_downloaded_as_text(harness, page):
    instance, workers = harness.sim.running[0], harness.sim.controller.workers
    workers.append_log(instance.launch_id, "cuzk", "".join(f"line {number}\n" for number in range(200)))
    await navigate_to(page, f"/fleet/{instance.provider_instance_id}")
    log = page.get_by_role("log")
    workers.append_log(instance.launch_id, "<b>", MARKUP)
    await expect(log.locator("pre").last).to_have_text(MARKUP)
    assert await log.evaluate("pane => pane.scrollHeight - pane.scrollTop - pane.clientHeight") < 2

    await log.evaluate("pane => new Promise(done => { pane.onscroll = () => done(); pane.scrollTop = 300 })")
    workers.append_log(instance.launch_id, "cuzk", "one more")
    await expect(log.locator("pre").last).to_have_text("one more")
    assert await log.evaluate("pane => pane.scrollTop") == 300

    await page.get_by_label("Search the log").fill("LINE 199")
    await expect(log.locator("pre")).to_have_text(["line 199"])
    async with page.expect_download() as download:
        await get_button(page, "Download").click()
    assert f"[<b>] {MARKUP}\n" in read_file(await (await download.value).path())


def read_file(path):
    return Path(path).read_text()


async def test_engine_panel_renders_valid_and_malformed_status(harness, page):
    instance, workers = harness.sim.running[1], harness.sim.controller.workers
    heartbeat = {"busy": True, "completed": instance.heartbeat.reported_count}
    workers.record_heartbeat(instance.launch_id, **heartbeat, engine=build_engine_status(job_id=MARKUP))
    await load_page(page, f"/fleet/{instance.launch_id}")
    await expect(page.locator(".partitions span")).to_have_count(10)
    await expect(page.locator(".page")).to_contain_text(f"{MARKUP} · porep-c2")
    await expect(page.locator(".page")).to_contain_text("182 of 230 GiB")
    await get_button(page, "Copy the SSH command").click()
    await expect(page.get_by_text("Copied.")).to_be_visible()
    assert await page.evaluate("navigator.clipboard.readText()") == instance.provider_status.ssh
    workers.record_heartbeat(instance.launch_id, **heartbeat, engine={"memory": [MARKUP], "pipelines": 7})
    await expect(page.locator(".page")).to_contain_text("does not match cuzk's schema")


async def test_costs_are_shown_and_downloaded_by_machine(harness, page):
    await navigate_to(page, "/costs")
    await get_button(page, "By machine").click()
    await expect(get_row(page, "machine 1")).to_contain_text("$")
    async with page.expect_download() as download:
        await get_button(page, "Download CSV").click()
    assert "\n1,RTX 4090," in read_file(await (await download.value).path())


async def test_stale_data_is_greyed_out(harness, page):
    state = harness.sim.controller.state
    await navigate_to(page, "/")
    await expect(page.locator(".chart svg")).to_have_count(4)
    await expect(page.locator(".stat.stale")).to_have_count(0)
    state.update_account(listing_error="no answer")
    await expect(page.get_by_role("status")).to_contain_text("may be stale")
    await expect(page.locator(".stat.stale", has_text="Credit")).to_be_visible()
    state.update_account(listing_error=None)
    await page.evaluate("void window.socket.disconnect()")
    await expect(page.locator(".page")).to_have_css("opacity", "0.5")


async def test_trigger_is_added_fired_and_removed_in_its_panel(harness, page):
    await navigate_to(page, "/agent")
    await get_button(page, "Triggers").click()
    await get_button(page, "Add trigger").click()
    await page.get_by_label("When").fill("spend above 0/h")
    await page.get_by_role("checkbox").click()
    await submit_dialog(page, "Add", "daily 08:00")
    await harness.sim.run_for(1)
    await expect(page.locator(".entry", has_text="fired")).to_contain_text("which is above $0.00/h")
    await get_button(page.locator(".entry", has_text="whenever spend"), "Remove").click()
    await submit_dialog(page, "Remove", "whenever spend is above $0.00/h")
    assert harness.sim.controller.triggers.get_triggers() == ()


async def test_every_page_fits_a_narrow_viewport_and_the_theme_persists(page):
    await page.set_viewport_size({"width": 390, "height": 844})
    await navigate_to(page, "/fleet/nothing")
    await expect(page.get_by_text("Instance not found")).to_be_visible()
    await navigate_to(page, "/machines/none")
    await expect(page.get_by_text("Invalid machine id")).to_be_visible()
    await page.keyboard.press("t")
    assert await page.evaluate("localStorage.theme") == "dark"
    for path in PAGES:
        await navigate_to(page, path)
        await expect(page.locator(f"nav a[aria-current=page][href='{path.removesuffix('/1')}']").first).to_be_visible()
        assert await page.evaluate("document.documentElement.scrollWidth") == 390, path
    await expect(page.locator("html")).to_have_css("color-scheme", "dark")
