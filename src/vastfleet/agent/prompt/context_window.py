"""Selects the part of the transcript that a request contains. The stored transcript is never truncated."""

import json
import re
from collections.abc import Iterable, Sequence

from vastfleet.agent.formatting import estimate_tokens, sanitize_text
from vastfleet.store.repositories.agent import Message, Run

UNMASKED_STEP_COUNT = 3  # each step is a call and its result
PRIORITY_EXCHANGE_COUNT = 3
MAX_NO_OP_RUNS = 3  # more examples of inaction would bias the model towards it
MAX_HISTORY_TEXT_LENGTH = 500  # characters of an earlier question or answer
VOLATILE_TITLE = "Now"  # of the first section of the prompt that changes with every run
FRAMING_TOKENS = 6  # added to each message by a chat template

type Exchange = list[Message]  # an earlier run, from its user turn to its answer


def estimate_message_tokens(messages: Iterable[Message]) -> int:
    return sum(estimate_tokens(_render_message(message)) + FRAMING_TOKENS for message in messages)


def _render_message(message: Message) -> str:
    if message.role != "tool":
        return message.text
    call = json.dumps({"name": message.tool, "arguments": message.arguments})
    return f"<tool_call>{call}</tool_call><tool_response>{message.result}</tool_response>"


def mask_result(message: Message) -> Message:
    """Replace a tool result with its summary, so that text from a host does not reach later runs."""
    if message.role != "tool":
        return message
    return message.model_copy(update={"result": f"[earlier result: {message.text}]"})


def select_history(runs: Sequence[Run], calls: Sequence[Message], max_tokens: int) -> list[Exchange]:
    """Return the `runs` (given newest first) that fit, oldest first. The operator's latest exchanges have priority."""
    completed = [run for run in runs if run.outcome == "done"]
    requested = [run for run in completed if run.operator_text]
    candidate_ids = {call.run_id for call in calls} | {run.id for run in (*requested, *completed[:MAX_NO_OP_RUNS])}
    candidates = [run for run in runs if run.id in candidate_ids]
    selected: dict[int, Exchange] = {}
    for run in sorted(candidates, key=lambda run: run not in requested[:PRIORITY_EXCHANGE_COUNT]):
        complete = _build_exchange(run, [mask_result(call) for call in calls if call.run_id == run.id])
        exchange = complete if estimate_message_tokens(complete) <= max_tokens else _build_exchange(run, [])
        if (max_tokens := max_tokens - estimate_message_tokens(exchange)) < 0:
            break
        selected[run.id] = exchange
    return [selected[run_id] for run_id in sorted(selected)]


def _build_exchange(run: Run, calls: Sequence[Message]) -> Exchange:
    opening = f"Earlier run {run.id} ({run.event_summary or run.trigger})."
    if run.operator_text:
        opening += f" The operator said: {sanitize_text(run.operator_text, MAX_HISTORY_TEXT_LENGTH)}"
    reply = sanitize_text(run.reply, MAX_HISTORY_TEXT_LENGTH) or "(The run was aborted. My calls remain in effect.)"
    return [Message(at=run.at, role="user", text=opening), *calls, Message(at=run.at, role="assistant", text=reply)]


def fit_messages(
    history: Sequence[Exchange], prompt: Message, steps: Sequence[Message], unseen_count: int, max_tokens: int
) -> list[Message]:
    """To fit `max_tokens`, drop earlier runs, then mask results, then drop steps. `prompt` is always kept.

    The last `unseen_count` steps have not been sent yet, so they are masked only to save tokens.
    """
    masked_count = max(0, len(steps) - max(UNMASKED_STEP_COUNT, unseen_count))
    exchanges, kept = list(history), [*map(mask_result, steps[:masked_count]), *steps[masked_count:]]
    excess = sum(map(estimate_message_tokens, (*exchanges, _split_prompt(prompt), kept))) - max_tokens
    while excess > 0 and exchanges:
        excess -= estimate_message_tokens(exchanges.pop(0))
    for index in range(masked_count, len(kept) - 1):
        if excess > 0:
            excess -= estimate_message_tokens([kept[index]]) - estimate_message_tokens([mask_result(kept[index])])
            kept[index] = mask_result(kept[index])
    while excess > 0 and len(kept) > 1:
        excess -= estimate_message_tokens([kept.pop(0)])
    if not exchanges:
        return [prompt, *kept]
    *stable, volatile = _split_prompt(prompt)
    return [*stable, *(*exchange for exchange in exchanges), volatile, *kept]


def _split_prompt(prompt: Message) -> list[Message]:
    """The stable sections precede the earlier runs, which change with every run and so end the shared prefix."""
    parts = re.split(f"\n\n(?=## {VOLATILE_TITLE}\n)", prompt.text, maxsplit=1)
    return [prompt.model_copy(update={"text": part}) for part in parts]
