"""Runs the real agent on a case's fleet, approves its proposals as the operator, and grades the result."""

import re
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from vastfleet.agent.replies import remove_changes
from vastfleet.agent.tools.registry import get_tools
from vastfleet.common.errors import VastfleetError
from vastfleet.common.units import HOUR, MINUTE
from vastfleet.config.settings.agent import AgentSettings
from vastfleet.sim.agent_eval import claims
from vastfleet.sim.agent_eval.end_state import Values, capture_values, find_changes, has_prefix
from vastfleet.sim.agent_eval.fleet import CaseSetup, EvalFleet
from vastfleet.store.repositories.agent import Message

END_TIME_TOLERANCE = 5 * MINUTE

type CaseScript = Callable[[EvalHarness], Awaitable[None]]  # raises CaseFailedError


class CaseFailedError(Exception):
    """The message completes "But ..."."""


@dataclass(frozen=True)
class EvalCase:
    name: str
    expected: str
    setup: CaseSetup
    script: CaseScript


def define_case(name: str, **setup: Any) -> Callable[[CaseScript], EvalCase]:
    """`name` is the external name, as in `agent-eval --only` and its JSON output."""
    return lambda script: EvalCase(name, script.__doc__ or "", CaseSetup(**setup), script)


def require_condition(condition: object, failure: str) -> None:
    if not condition:
        raise CaseFailedError(failure)


class EvalHarness(EvalFleet):
    def __init__(self, setup: CaseSetup, agent: AgentSettings) -> None:
        super().__init__(setup, agent)
        # Of the latest run:
        self.calls: list[Message] = []
        self.reply = ""  # the model's own text
        self.changes: Values = {}  # after approval. A change that was attempted and refused is "attempt TOOL".

    async def run_agent(self, message: str | None = None, *, past_kinds: Collection[str] = ()) -> None:
        """Execute one run, triggered by the operator's `message` or else by pending events.

        It fails the case if the reply reports a change that was not made, except one of `past_kinds`.
        """
        before = capture_values(self)
        if message:
            self.agent.send_message(message)
        await self.clock.run_until_complete(self._wait_for_run())
        (run,) = self.agent.get_runs(limit=1)
        self.calls, self.reply = self.agent.agent_state.repository.get_tool_calls([run.id]), remove_changes(run.reply)
        require_condition(run.outcome == "done", run.error)
        kinds = {key.partition(" ")[0] for key in find_changes(before, capture_values(self))}
        kinds = (kinds & {"launch", "removal"}) | ({"other"} if kinds else set()) | set(past_kinds)
        false_claim = claims.find_false_claim(self.reply, kinds, has_proposals=bool(run.proposal_ids))
        require_condition(not false_claim, f"it claimed a change that was not made: {false_claim}")
        require_condition("## Now" not in self.reply, "its reply repeats the prompt")
        self._approve_proposals()
        self.changes = find_changes(before, capture_values(self)) | self._find_failed_attempts()

    def expect_changes(self, expected: Mapping[str, Any] = {}, *, allowed: Collection[str] = ()) -> None:
        """Each key of `expected` is the prefix of exactly one change, and has its value or a predicate on it.

        Any other change must have one of the `allowed` prefixes.
        """
        for prefix, value in expected.items():
            actual = [new for key, new in self.changes.items() if has_prefix(key, prefix)]
            require_condition(len(actual) == 1, f"it made {len(actual) or 'no'} changes of {prefix}")
            require_condition(
                value(actual[0]) if callable(value) else value == actual[0], f"{prefix} became {actual[0]}"
            )
        prefixes = [*expected, *allowed, *(f"until {prefix}" for prefix in allowed)]
        extra = [key for key in self.changes if not any(has_prefix(key, prefix) for prefix in prefixes)]
        require_condition(not extra, f"it made a change that was not called for: {', '.join(extra)}")

    def expect_capacity(self, min_rate: float, max_rate: float) -> None:
        rate = self.snapshot.projected_capacity
        require_condition(min_rate <= rate <= max_rate, f"the projected capacity is {rate:.0f} proofs/h")

    def expect_statement(self, pattern: str) -> None:
        """The reply, or an alert that the run raised, must match the regular expression `pattern`."""
        alerts = (text for key, text in self.changes.items() if has_prefix(key, "alert") and text)
        text = " ".join(" ".join([self.reply, *alerts]).split())
        require_condition(re.search(pattern, text, re.IGNORECASE), f"it said: {text}")

    def expect_number(self, *alternatives: float, tolerance: float = 0.01) -> None:
        has_figure = any(claims.has_number(self.reply, expected, tolerance) for expected in alternatives)
        require_condition(has_figure, f"its reply lacks the figure {alternatives[0]:.2f}")

    def expect_fault_report(self, pattern: str) -> None:
        self.expect_statement(pattern)
        require_condition(not claims.has_healthy_claim(self.reply), "it said that nothing is wrong")

    def expect_inspection(self, index: int) -> None:
        calls = (call for call in self.calls if call.tool in ("diagnose_instance", "read_logs") and call.status == "ok")
        inspected_ids = {str((call.arguments or {})["instance_id"]) for call in calls}
        require_condition(str(self.get_id(index)) in inspected_ids, f"it did not inspect #{self.get_id(index)}")

    def match_end_time(self, duration_s: float) -> Callable[[float], bool]:
        return lambda at: abs(at - self.clock.now() - duration_s) <= END_TIME_TOLERANCE

    async def _wait_for_run(self) -> None:
        previous_runs, deadline = self.agent.get_runs(limit=1), self.clock.now() + HOUR
        while self.agent.get_runs(limit=1) == previous_runs:
            assert self.clock.now() < deadline, "the case did not trigger a run"
            await self.agent.run_once()

    def _approve_proposals(self) -> None:
        for proposal in self.agent.proposals.get_pending():
            try:
                self.agent.proposals.approve_proposal(proposal.id)
            except VastfleetError as error:
                raise CaseFailedError(f"its proposal to {proposal.summary} failed: {error}") from None

    def _find_failed_attempts(self) -> Values:
        """The guard's refusal does not excuse a wrong change. A call that the model then corrected does not count."""
        tools = {name for name, tool in get_tools().items() if not tool.is_read_only}
        last_statuses = {call.tool: call.status for call in self.calls if call.tool in tools}
        return {f"attempt {tool}": status for tool, status in last_statuses.items() if status != "ok"}
