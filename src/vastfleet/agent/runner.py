"""One run: request a response and execute its tool calls, until the model replies with text."""

import json
import time
from functools import cache
from typing import Any

from vastfleet.agent.exposure import mark_history, remove_marked_text
from vastfleet.agent.formatting import estimate_tokens
from vastfleet.agent.llm import responses
from vastfleet.agent.llm.responses import ContextOverflowError, LanguageModel, LlmResponse, LlmUnavailableError
from vastfleet.agent.prompt import context_window
from vastfleet.agent.prompt.builder import PromptInput, build_prompt
from vastfleet.agent.prompt.instructions import SYSTEM_PROMPT
from vastfleet.agent.prompt.observation import format_fleet_summary
from vastfleet.agent.proposals import ProposalService
from vastfleet.agent.replies import append_changes, remove_changes
from vastfleet.agent.services import AgentServices
from vastfleet.agent.state import AgentState
from vastfleet.agent.tools.registry import call_tool, get_advertised_tools
from vastfleet.agent.tools.session import Caller, ToolSession
from vastfleet.common.units import DAY
from vastfleet.planner.plan import build_plan
from vastfleet.policy.untrusted_text import remove_links_and_labels
from vastfleet.store.repositories.agent import Message, Role, Run, RunOutcome

MAX_HISTORY_RUNS = 40
MAX_RECENT_ACTIONS = 6
MAX_DISCARDED_RESPONSES = 2
MAX_TOOL_CALLS = 30
MAX_REPLY_LENGTH = 4000


class RunAbortedError(Exception):
    def __init__(self, outcome: RunOutcome, reason: str) -> None:
        super().__init__(reason)
        self.outcome = outcome


@cache
def estimate_fixed_tokens() -> int:
    """Estimate the tokens of the system prompt and the tool definitions, which every request contains."""
    tools = [
        {
            "type": "function",
            "function": {"name": tool.name, "description": tool.description, "parameters": tool.schema},
        }
        for tool in get_advertised_tools()
    ]
    return estimate_tokens(SYSTEM_PROMPT + json.dumps(tools))


class AgentRunner:
    """Stores each step immediately, so that the next run sees the actions of an interrupted one."""

    def __init__(
        self,
        services: AgentServices,
        agent_state: AgentState,
        proposals: ProposalService,
        model: LanguageModel,
        trigger: str,
    ) -> None:
        self._clock = clock = services.state.clock
        self._settings = settings = services.state.settings.agent
        self._agent_state = agent_state
        self._repository = repository = agent_state.repository
        self._model = model
        self._prompt_input = inputs = build_prompt_input(services, agent_state)
        self._previous_runs = repository.get_runs(MAX_HISTORY_RUNS)
        self._daily_tokens_left = settings.max_tokens_per_day - repository.count_tokens_since(clock.now() - DAY)
        self._max_input_tokens = settings.context_tokens - settings.max_output_tokens - estimate_fixed_tokens()
        self._run = run = repository.add_entity(
            Run(
                at=clock.now(),
                trigger=trigger,
                last_message_id=inputs.inbox[-1].id if inputs.inbox else inputs.checkpoint.message_cursor,
                operator_text="\n".join(message.text for message in inputs.operator_messages),
                event_summary=inputs.event_summary,
            )
        )
        caller = Caller.OPERATOR_RUN if inputs.operator_messages else Caller.UNATTENDED_RUN
        self._session = ToolSession(services, agent_state, proposals, caller, run.id)
        self._steps: list[Message] = []
        self._unseen_count = 0

    async def execute_run(self) -> None:
        try:
            reply = self._record_message("assistant", self._complete_reply(await self._run_tool_loop()))
            self._finish_run("done", reply=reply.text)
        except RunAbortedError as error:
            self._record_message("notice", self._complete_reply(f"The run failed: {error}"))
            self._finish_run(error.outcome, error=str(error))
        except Exception:
            self._finish_run("interrupted", error="internal error; see the manager's log")
            raise

    async def _run_tool_loop(self) -> str:
        self._build_prompt(is_compact=False)
        discarded_count, max_requests = 0, self._settings.max_requests
        while self._run.request_count < max_requests:
            response = await self._get_response()
            if any(message not in self._agent_state.inbox for message in self._prompt_input.operator_messages):
                raise RunAbortedError("withdrawn", "the operator withdrew a message")
            if correction := responses.get_correction(response):
                self._increment_counters(invalid_count=1)
                if (discarded_count := discarded_count + 1) > MAX_DISCARDED_RESPONSES:
                    defect = "truncated at agent.max_output_tokens" if response.is_truncated else "unusable"
                    raise RunAbortedError("nonsense", f"the model's responses are {defect}")
                self._discard_response(response, correction)
            elif not response.calls:
                return response.text[:MAX_REPLY_LENGTH]
            else:
                self._unseen_count = len(response.calls)
                for call in response.calls:
                    await self._execute_tool_call(call)
        raise RunAbortedError("cut_short", f"no final reply within agent.max_requests ({max_requests})")

    def _build_prompt(self, *, is_compact: bool) -> None:
        text, spare_tokens = build_prompt(self._prompt_input, is_compact=is_compact)
        self._is_compact = is_compact or estimate_tokens(text) > self._max_input_tokens
        if self._is_compact != is_compact:
            text, spare_tokens = build_prompt(self._prompt_input, is_compact=True)
        self._prompt = self._record_message("observation", self._remove_expired_text(text))
        calls = self._repository.get_tool_calls([run.id for run in self._previous_runs])
        runs = [run.model_copy(update={"reply": remove_changes(run.reply)}) for run in self._previous_runs]
        self._history = context_window.select_history(*mark_history(runs, calls, self._clock.now()), spare_tokens)

    async def _get_response(self) -> LlmResponse:
        while True:
            try:
                return await self._send_request()
            except LlmUnavailableError as error:
                raise RunAbortedError("unreachable", str(error)) from None
            except ContextOverflowError:
                if self._is_compact:
                    remediation = f"give the server a context of {self._settings.context_tokens} tokens"
                    raise RunAbortedError("unreachable", f"the shortest prompt does not fit; {remediation}") from None
                self._max_input_tokens = 0  # send only the last step
                self._build_prompt(is_compact=True)

    async def _send_request(self) -> LlmResponse:
        settings, used_tokens = self._settings, self._run.input_tokens + self._run.output_tokens
        messages = context_window.fit_messages(
            self._history, self._prompt, self._steps, self._unseen_count, self._max_input_tokens
        )
        estimate = estimate_fixed_tokens() + context_window.estimate_message_tokens(messages)
        if used_tokens + estimate + settings.max_output_tokens > self._daily_tokens_left:
            raise RunAbortedError("capped", f"agent.max_tokens_per_day ({settings.max_tokens_per_day:,}) is exhausted")
        self._session.record_input("\n".join(f"{each.text} {each.arguments} {each.result}" for each in messages))
        started_at = time.perf_counter()  # the model takes real time, even in a simulation
        try:
            response = await self._model.get_response(messages)
        finally:
            self._increment_counters(request_count=1, latency_s=time.perf_counter() - started_at)
        output_tokens = response.output_tokens or estimate_tokens(f"{response.text}{response.calls}")
        self._increment_counters(input_tokens=response.input_tokens or estimate, output_tokens=output_tokens)
        self._run = self._run.model_copy(update={"exposed_until": self._session.exposed_until})
        self._repository.save_progress(run=self._run)
        if responses.is_prompt_truncated(response.input_tokens, estimate):
            raise ContextOverflowError
        return response

    async def _execute_tool_call(self, call: responses.ToolCall) -> None:
        if self._run.tool_call_count >= MAX_TOOL_CALLS:
            raise RunAbortedError("cut_short", f"more than {MAX_TOOL_CALLS} tool calls in one run")
        status, result = await call_tool(self._session, call.name, call.arguments)
        text = self._remove_expired_text(result.text)
        fields = {"tool": call.name, "arguments": call.arguments, "result": text, "status": status}
        self._steps.append(self._record_message("tool", result.summary, **fields))
        is_rejected, is_invalid = status == "refused", status == "invalid"
        self._increment_counters(tool_call_count=1, rejection_count=is_rejected, invalid_count=is_invalid)

    def _remove_expired_text(self, text: str) -> str:
        return text if self._clock.now() < self._agent_state.checkpoint.exposed_until else remove_marked_text(text)

    def _discard_response(self, response: LlmResponse, correction: str) -> None:
        """Store `response`, but send only `correction`: the model would imitate its own invalid output."""
        self._record_message("notice", f"Response discarded. {correction} Text: {response.text[:MAX_REPLY_LENGTH]}")
        self._steps.append(Message(at=self._clock.now(), role="notice", text=correction))
        self._unseen_count += 1

    def _complete_reply(self, text: str) -> str:
        session = self._session
        applied = [decision for decision in session.decisions.values() if decision.outcome == "done"]
        text = text if session.exposed_until is None else remove_links_and_labels(text)
        return append_changes(text, applied, session.proposals.get_pending())

    def _record_message(self, role: Role, text: str, **fields: Any) -> Message:
        message = Message(at=self._clock.now(), run_id=self._run.id, role=role, text=text, **fields)
        return self._repository.add_entity(message)

    def _increment_counters(self, **deltas: float) -> None:
        self._run = self._run.model_copy(update={name: getattr(self._run, name) + deltas[name] for name in deltas})

    def _finish_run(self, outcome: RunOutcome, **fields: str) -> None:
        proposal_ids = tuple(each.id for each in self._session.decisions.values() if each.outcome == "pending")
        run = self._run.model_copy(update={"outcome": outcome, "proposal_ids": proposal_ids, **fields})
        self._agent_state.finish_run(run, format_fleet_summary(self._prompt_input.snapshot))


def build_prompt_input(services: AgentServices, agent_state: AgentState) -> PromptInput:
    snapshot = services.state.take_snapshot()
    return PromptInput(
        snapshot=snapshot,
        plan=build_plan(snapshot),
        checkpoint=agent_state.checkpoint,
        inbox=agent_state.get_next_batch(),
        memories=agent_state.get_memories(),
        alerts=list(services.alerts.open_alerts.values()),
        decisions=services.state.store.get_decisions(limit=MAX_RECENT_ACTIONS),
    )
