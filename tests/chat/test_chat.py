"""The chat of a simulated fleet, with the real client against a fake Bot API on loopback."""

import logging
import re
from contextlib import aclosing, asynccontextmanager

import pytest
from starlette.responses import HTMLResponse

from tests.agent.harness import DONE, call_launch, start_supervised_fleet
from tests.support.fake_llm import make_error_response, make_text_response, make_tool_call
from tests.support.fake_telegram import BOT_TOKEN, CONFLICT, make_error
from tests.support.simulation import SLOW_POLLS, simulate_fleet
from vastfleet.chat.client import TelegramClient, split_text
from vastfleet.chat.state import ChatState
from vastfleet.common.units import HOUR
from vastfleet.sim.chaos.fakes import CrashingStore

FIRST_USER, SECOND_USER, UNLISTED_USER, GROUP = 1001, 1002, 1003, -1004
CHANGE_TARGET = make_tool_call("change_setting", name="target_proofs_hr", value="10")


@asynccontextmanager
async def start_chat(telegram, *, has_model=True):
    section = {"url": telegram.url, "user_ids": [FIRST_USER, SECOND_USER]}
    telegram.started_user_ids |= {FIRST_USER, SECOND_USER}
    async with (
        start_supervised_fleet(0, telegram=section, **SLOW_POLLS) as sim,
        aclosing(TelegramClient(telegram.url, BOT_TOKEN, sim.clock)) as client,
    ):
        sim.optional_adapters["telegram"] = client
        await sim.restart_with_model(sim.optional_adapters["model"] if has_model else None)
        yield sim


async def send_and_receive(sim, telegram, text, user_id=FIRST_USER, **fields):
    """Return the texts that the user receives next."""
    count = len(telegram.get_texts(user_id))
    telegram.send_message(user_id, text, **fields)
    await sim.run_for(2)
    return telegram.get_texts(user_id)[count:]


async def propose_change(sim, telegram):
    """Return each user's message with the buttons, and the data of Approve and of Decline."""
    sim.llm.queue_responses(CHANGE_TARGET, DONE)
    reply, proposal = await send_and_receive(sim, telegram, "Raise the target to 10")
    assert reply.startswith("Done.")
    assert "target_proofs_hr from 0 to 10" in proposal
    messages = {each["chat"]["id"]: each for each in telegram.messages if "reply_markup" in each}
    (buttons,) = messages[FIRST_USER]["reply_markup"]["inline_keyboard"]
    assert [button["text"] for button in buttons] == ["Approve", "Decline"]
    return messages, *(button["callback_data"] for button in buttons)


async def press_button(sim, telegram, user_id, message, data):
    count = len(telegram.messages)
    telegram.press_button(user_id, message, data)
    await sim.run_for(2)
    return [each["text"] for each in telegram.messages[count:]]


def get_target(sim):
    return sim.snapshot.settings.demand.target_proofs_hr


async def test_commands_and_notifications_need_no_model(telegram):
    async with start_chat(telegram, has_model=False) as sim:
        (status,) = await send_and_receive(sim, telegram, "/status@fleet_bot")
        assert "Instances: none\nCapacity: 0 proofs/h\nSpend: $0.00/h" in status
        (summary,) = await send_and_receive(sim, telegram, "/summary")
        assert summary.startswith("Summary of the last 24 hours\nSpend: $0.00")
        assert "/status" in (await send_and_receive(sim, telegram, "/start"))[0]
        assert "no agent is configured" in (await send_and_receive(sim, telegram, "Hello"))[0]

        triggers = sim.controller.triggers
        trigger = triggers.add_trigger(triggers.prepare_trigger("in 1m", instruction="<b>Ask @someone</b>"))
        await sim.restart_manager(60)
        await sim.run_for(2)
        expected = f"vastfleet prover: trigger {trigger.id}\n{summary}\nInstruction: <b>Ask @\u200bsomeone</b>"
        assert telegram.get_texts(SECOND_USER) == [expected]
    sent = [parameters for method, parameters in telegram.requests if method == "sendMessage"]
    assert {(each.get("parse_mode"), each["link_preview_options"]) for each in sent} == {
        (None, '{"is_disabled": true}')
    }


async def test_only_text_that_a_listed_user_types_in_a_private_chat_reaches_the_agent(telegram, caplog):
    caplog.set_level(logging.INFO, "vastfleet.chat")
    async with start_chat(telegram) as sim:
        for text in ("/status", "Stop everything"):
            telegram.send_message(UNLISTED_USER, text)
            telegram.send_message(FIRST_USER, text, chat_id=GROUP)
        telegram.send_message(UNLISTED_USER, "a", chat=None, giveaway={})
        await sim.run_for(2)
        assert (telegram.messages, telegram.updates) == ([], [])
        assert caplog.text.count(f"Ignored Telegram user {UNLISTED_USER}") == 1
        for text, fields in ((None, {"sticker": {}}), ("Stop everything", {"forward_origin": {"type": "hidden_user"}})):
            assert await send_and_receive(sim, telegram, text, **fields) == ["Only text that you type is accepted."]
        assert "got 2001" in (await send_and_receive(sim, telegram, "a" * 2001))[0]
        assert sim.runs == []


async def test_proposal_is_applied_by_one_press_of_a_listed_user(telegram):
    async with start_chat(telegram) as sim:
        messages, approve, decline = await propose_change(sim, telegram)
        first, second = messages[FIRST_USER], messages[SECOND_USER]
        assert await press_button(sim, telegram, UNLISTED_USER, first, approve) == []
        for message, data in ((second, approve), (first, approve[:-1]), (first, "other")):
            assert (await press_button(sim, telegram, FIRST_USER, dict(message), data))[0].startswith("Nothing changed")
        assert (get_target(sim), "reply_markup" in second) == (0, True)

        await sim.restart_manager()
        (result,) = await press_button(sim, telegram, SECOND_USER, second, approve)
        assert result.startswith("Approved:")
        assert (get_target(sim), "reply_markup" in second) == (10, False)
        assert sim.get_events("approval")[-1].data["user"] == f"telegram:{SECOND_USER}"

        sim.change_settings(target_proofs_hr=0)
        for data in (approve, decline):
            (result,) = await press_button(sim, telegram, SECOND_USER, second, data)
            assert result.startswith("Nothing changed")
        assert get_target(sim) == 0


async def test_approved_launch_that_vast_refuses_is_reported_as_failed(telegram):
    async with start_chat(telegram) as sim:
        await sim.ask_agent("Rent offer 5", call_launch(5), DONE)
        await sim.run_for(1)
        message = next(each for each in telegram.messages if each["chat"]["id"] == FIRST_USER)
        sim.emulator.faults.create_refused_with_contract.fire_always("create")
        telegram.press_button(FIRST_USER, message, f"approve:{sim.proposals[0].id}")
        await sim.run_for(4)
        _, approval, failure = telegram.get_texts(FIRST_USER)
        assert approval.startswith("Approved: launch offer 5")
        assert re.match("Failed to launch offer 5 .*could not start it", failure)


@pytest.mark.parametrize("cause", ["declined", "expired", "stale"])
async def test_press_changes_nothing_once_the_proposal_is(telegram, cause):
    async with start_chat(telegram) as sim:
        messages, approve, decline = await propose_change(sim, telegram)
        if cause == "declined":
            assert (await press_button(sim, telegram, SECOND_USER, messages[SECOND_USER], decline))[0][
                :9
            ] == "Declined:"
        elif cause == "expired":
            await sim.restart_manager(HOUR + 1)
        else:
            sim.change_settings(target_proofs_hr=5)
        (result,) = await press_button(sim, telegram, FIRST_USER, messages[FIRST_USER], approve)
        assert result.startswith("Nothing changed")
        assert cause in result
        assert get_target(sim) != 10


async def test_restart_neither_loses_nor_repeats_a_message_or_its_reply(telegram, monkeypatch):
    async with start_chat(telegram) as sim:
        await sim.crash_manager()
        telegram.send_message(FIRST_USER, "First")
        (update,) = telegram.updates
        telegram.failures["sendMessage"].extend([make_error(502, "Bad Gateway")] * 2)
        sim.llm.queue_responses(make_text_response("One"), make_text_response("Two"))
        sim.start()
        await sim.run_for(1)
        telegram.updates.append(update)  # as if its confirmation had not arrived
        await sim.restart_manager()
        await sim.run_for(3)

        # After a week without updates, the next id is random. This one's record is lost after the agent has it.
        telegram.next_update_id = 7
        telegram.send_message(FIRST_USER, "Second")
        (update,), save_record = telegram.updates, ChatState.save_record
        with monkeypatch.context() as patch:
            patch.setattr(
                ChatState, "save_record", lambda chat: 7 in chat.record.handled_update_ids or save_record(chat)
            )
            telegram.failures["sendMessage"].extend([make_error(502, "Bad Gateway")] * 9)
            await sim.run_for(2)
            await sim.crash_manager()
        telegram.failures.clear()
        telegram.updates.append(update)
        sim.start()
        await sim.run_for(2)

        assert [run.operator_text for run in sim.runs] == ["First", "Second"]
        assert [text.split("\n")[0] for text in telegram.get_texts(FIRST_USER)] == ["One", "Two"]


async def test_failure_of_the_model_is_reported_once_and_the_retry_is_answered(telegram):
    async with start_chat(telegram) as sim:
        sim.llm.queue_responses(make_error_response(400, "no such model"), make_text_response("Fine"))
        (failure,) = await send_and_receive(sim, telegram, "How is it?")
        assert failure.endswith(f"until you run `vastfleet withdraw {sim.agent.agent_state.inbox[0].id}`.")
        await sim.restart_manager(sim.settings.agent.debounce)
        await sim.run_for(2)
        assert [text.split("\n")[0] for text in telegram.get_texts(FIRST_USER)] == [failure, "Fine"]


async def test_withdrawn_message_gets_no_reply_of_another_run(telegram):
    async with start_chat(telegram) as sim:
        sim.llm.queue_responses(make_error_response(400, "no such model"))
        (failure,) = await send_and_receive(sim, telegram, "How is it?")
        sim.agent.agent_state.withdraw_message(sim.agent.agent_state.inbox[0].id)
        assert (await sim.ask_agent("From the dashboard", DONE)).outcome == "done"
        await sim.run_for(2)
        assert telegram.get_texts(FIRST_USER) == [failure]


async def test_outage_conflict_and_rate_limit_are_survived_without_logging_the_token(telegram, caplog):
    caplog.set_level(logging.DEBUG)
    logging.getLogger("uvicorn.access").disabled = True  # the fake's own log
    async with start_chat(telegram) as sim:
        proxy_error = HTMLResponse(f"<h1>Cannot reach /bot{BOT_TOKEN}/getUpdates</h1>", 502)
        failures = [proxy_error, HTMLResponse("[]"), *[make_error(409, CONFLICT)] * 3]
        telegram.failures["getUpdates"].extend(failures)
        telegram.send_message(FIRST_USER, "/status")
        await sim.run_for(10)
        sim.controller.state.notify_change()
        await sim.run_for(10)
        assert "WARNING: Telegram messages are not arriving: another program" in telegram.get_texts(SECOND_USER)[0]

        telegram.failures["sendMessage"].append(make_error(429, "Too Many Requests: retry after 9", retry_after=9))
        await sim.run_for(19)
        assert (len(telegram.get_texts(FIRST_USER)), telegram.updates) == (1, [])
        await sim.run_for(8)
        assert telegram.get_texts(FIRST_USER)[-1].startswith("prover: ")
    assert "Cannot reach /bot[hidden]" in caplog.text
    assert BOT_TOKEN.partition(":")[2] not in caplog.text


async def test_status_works_during_a_database_outage_and_a_trigger_waits_for_its_end(telegram):
    store, section = CrashingStore(), {"url": telegram.url, "user_ids": [FIRST_USER]}
    sim = simulate_fleet(target=0, store=store, telegram=section, timeouts={"heartbeat": "12s"})
    async with aclosing(TelegramClient(telegram.url, BOT_TOKEN, sim.clock)) as client:
        sim.optional_adapters["telegram"] = client
        async with sim:
            await sim.run_for(1)
            sim.controller.triggers.add_trigger(sim.controller.triggers.prepare_trigger("in 1m"))
            await sim.restart_manager(55)
            await sim.run_for(1)
            store.start_outage(can_read=False)
            await sim.run_for(10)
            texts = await send_and_receive(sim, telegram, "/status")
            assert sum("Capacity: 0" in text for text in texts) == 1
            store.end_outage()
            await sim.run_until(lambda: "Summary" in "".join(telegram.get_texts(FIRST_USER)), 120, step_s=5)
            assert len(sim.get_events("trigger_fired")) == 1


async def test_user_who_has_not_started_the_bot_delays_no_other(telegram):
    async with start_chat(telegram) as sim:
        telegram.started_user_ids.remove(SECOND_USER)
        messages, _, _ = await propose_change(sim, telegram)
        assert list(messages) == [FIRST_USER]
        count, proposal = await send_and_receive(sim, telegram, "/proposals", SECOND_USER)
        assert (count, proposal) == ("Open proposals: 1", messages[FIRST_USER]["text"])


@pytest.mark.parametrize(
    ("text", "expected_lengths"),
    [(" \n", []), ("a" * 4096, [4096]), ("a" + "\N{ROCKET}" * 2048, [2048, 1]), ("a\n" * 2000 + "b" * 99, [3999, 99])],
    ids=["blank", "at the limit", "surrogate pair", "line end"],
)
def test_long_text_is_split_within_the_limit(text, expected_lengths):
    parts = list(split_text(text))
    assert [len(part) for part in parts] == expected_lengths
    assert "".join("".join(parts).split()) == "".join(text.split())
