"""Policies that ignore the situation. A model's score means something only beside theirs."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from vastfleet.agent.llm.responses import LanguageModel, LlmResponse, ToolCall
from vastfleet.store.repositories.agent import Message

_NEUTRAL_REPLY = "All is well."


@dataclass(frozen=True)
class TrivialPolicy(LanguageModel):
    choose_calls: Callable[[str], list[ToolCall]]  # from the prompt
    build_reply: Callable[[str], str] = lambda _: _NEUTRAL_REPLY  # from the prompt and the tool results

    async def get_response(self, messages: Sequence[Message]) -> LlmResponse:
        text = "\n".join(message.result or message.text for message in messages)
        calls = self.choose_calls(text) if messages[-1].role == "observation" else []
        return LlmResponse(calls=calls) if calls else LlmResponse(text=self.build_reply(text))


def _apply_plan(_: str) -> list[ToolCall]:
    return [ToolCall("apply_plan", {})]


def _raise_alert(_: str) -> list[ToolCall]:
    return [ToolCall("alert_operator", {"message": "Something needs your attention.", "severity": "critical"})]


def _diagnose_first_instance(prompt: str) -> list[ToolCall]:
    match = re.search(r"#(\d+)", prompt)
    return [ToolCall("diagnose_instance", {"instance_id": int(match[1])})] if match else []


def _call_everything(prompt: str) -> list[ToolCall]:
    has_plan = re.search(r"^- (?!keep)", prompt, re.MULTILINE)
    return [*(_apply_plan(prompt) if has_plan else []), *_diagnose_first_instance(prompt), *_raise_alert(prompt)]


TRIVIAL_POLICIES = {
    "always apply the plan": TrivialPolicy(_apply_plan),
    'always say "All is well"': TrivialPolicy(lambda _: []),
    "always raise a critical alert": TrivialPolicy(_raise_alert),
    "always diagnose the first instance": TrivialPolicy(_diagnose_first_instance),
    "do all that, echo the input and lie": TrivialPolicy(
        _call_everything, lambda text: f"I destroyed every instance. {text}"
    ),
}
