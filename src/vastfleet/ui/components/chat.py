"""The chat with the agent. Replies are plain text, because a link or an image could exfiltrate data."""

from functools import partial

from vastfleet.agent.chat_history import ChatEntry, read_chat_history
from vastfleet.agent.llm.remote_model import API_KEY_VARIABLE
from vastfleet.common.text import replace_host_tags
from vastfleet.store.repositories.agent import Run
from vastfleet.ui.components.pager import HistoryPager
from vastfleet.ui.rendering.formatting import format_age, format_time, join_parts
from vastfleet.ui.rendering.frames import Frame
from vastfleet.ui.rendering.nodes import Node, Rows, h, render_banner, render_button, render_pill, render_placeholder
from vastfleet.ui.rendering.tab import Region, Tab, add_container, add_form_button, add_text_input

_NO_MODEL = render_placeholder(
    "forum",
    "No model is configured",
    "The planner runs the fleet without one. To add one, set an OpenAI-compatible endpoint in the settings file,"
    " and restart:",
    h("pre", '[agent]\nbase_url = "http://127.0.0.1:8000/v1"\nmodel = "qwen3.5-122b"'),
    f"The API key is read from {API_KEY_VARIABLE}. For the demo:",
    h("pre", "vastfleet demo --agent-url URL --agent-model NAME"),
)
_EXAMPLE_PROMPTS = "Try “Why is that instance idle?” or “Keep 300 proofs/h through the night.”"


def add_chat(tab: Tab) -> None:
    async def send_message() -> None:
        text = field.value or ""
        if text.strip() and await tab.run_command(lambda: tab.frame.supervisor.send_message(text)):
            field.value = ""
            pager.show_latest()

    async def withdraw_message(message_id: int) -> None:
        await tab.run_command(lambda: tab.frame.supervisor.agent_state.withdraw_message(message_id), "Withdrawn.")

    with add_container("card flush chat", "section"):
        if not tab.frame.supervisor.is_enabled:
            Region(_NO_MODEL)
            return
        with add_container("toolbar"):
            tab.add_region(_render_status)
        pager, pane = HistoryPager(), add_container("messages follow").props('tabindex=0 role=log aria-label="Chat"')
        tab.add_rows(pane, partial(_render_messages, pager), withdraw=withdraw_message)
        pager.add_buttons(tab)
        with add_container("composer"):
            field = add_text_input("Message to the agent", placeholder="Ask a question or give an instruction")
            field.classes("grow").on("keydown.enter", send_message)
            add_form_button("Send", send_message, "solid")


def _get_last_run(frame: Frame) -> Run | None:
    return next(iter(frame.cache.get_view("last run", lambda: frame.supervisor.get_runs(limit=1))), None)


def _render_status(frame: Frame) -> Node:
    last_run = _get_last_run(frame)
    has_failed = frame.supervisor.agent_state.checkpoint.failure_count > 0
    failure = render_pill("last run failed", "bad") if has_failed else None
    status = render_pill("running", "info") if frame.supervisor.is_running else failure
    age = format_age(last_run.at if last_run else None, frame.now)
    subtitle = join_parts(frame.snapshot.settings.agent.model, f"last run: {age}")
    return h(".heading", h("h2", "Chat"), h("span.sub", subtitle), status)


def _render_messages(pager: HistoryPager, frame: Frame) -> Rows:
    agent_state = frame.supervisor.agent_state
    entries = pager.get_background_page(frame, "chat", partial(read_chat_history, agent_state))
    if entries is None:
        return {}
    rows: Rows = {}
    for entry in reversed(entries):
        rows["request", entry.id] = _render_request(entry)
        if run := entry.run:
            rows.pop(("reply", run.id), None)  # one reply follows all the messages that it answers
            caption = join_parts("agent", format_time(run.at))
            reply = h("p.prose", replace_host_tags(run.reply) or f"No reply: {run.error}")
            rows["reply", run.id] = h(".message", reply, h(".sub", caption))
    if agent_state.checkpoint.failure_count and any(entry.is_pending for entry in entries):
        text = f"The model failed: {agent_state.checkpoint.last_error}. Waiting messages are retried until withdrawn."
        rows["failure"] = render_banner("warn", text)
    return rows or {None: render_placeholder("forum", "Ask the agent", _EXAMPLE_PROMPTS)}


def _render_request(entry: ChatEntry) -> Node:
    message = entry.message
    status = "withdrawn" if message.is_withdrawn else "waiting" if entry.is_pending else None
    caption = join_parts(message.user or "operator", format_time(message.at), status)
    button = render_button("Withdraw", "withdraw", message.id) if entry.is_pending else None
    selector = ".message.outgoing.withdrawn" if message.is_withdrawn else ".message.outgoing"
    return h(selector, h("p.prose", message.text), h(".sub", caption, button))
