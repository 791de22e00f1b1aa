"""The agent's public interface and its periodic task."""

import asyncio
from collections.abc import Iterator

from vastfleet.agent.formatting import EXPOSURE_MARK
from vastfleet.agent.llm.remote_model import API_KEY_VARIABLE
from vastfleet.agent.llm.responses import LanguageModel
from vastfleet.agent.proposals import ProposalService
from vastfleet.agent.runner import AgentRunner
from vastfleet.agent.schedule import RunScheduler
from vastfleet.agent.services import AgentServices
from vastfleet.agent.state import MAX_OPERATOR_TEXT_LENGTH, AgentState
from vastfleet.agent.triggers import AGENT_ALERT_PREFIX, has_instruction
from vastfleet.common.errors import ConflictError, InvalidInputError
from vastfleet.common.text import replace_host_tags, strip_unprintable
from vastfleet.common.units import HOUR, format_duration
from vastfleet.control.tasks.loop_status import LoopStatus
from vastfleet.domain.alerts import AlertCondition
from vastfleet.domain.events import Actor
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.store.repositories.agent import AgentRepository, Memory, Message, Run

NO_MODEL_MESSAGE = (
    "no agent is configured. Under [agent], set base_url to an OpenAI-compatible endpoint and model to a "
    f"model that it serves, then restart `vastfleet serve`. A key goes in {API_KEY_VARIABLE}."
)
UNAPPLIED_PLAN_TIMEOUT = HOUR
MIN_POLL_INTERVAL_S = 0.02  # so that a burst of events does not starve request handling


class Supervisor:
    """One task calls `run_once` repeatedly, so runs never overlap. With no `model`, there is no such task."""

    def __init__(self, services: AgentServices, loop_status: LoopStatus, model: LanguageModel | None) -> None:
        self._services = services
        self._state = state = services.state
        self._loop_status = loop_status
        self._model = model
        self.is_enabled = model is not None
        self.is_running = False
        has_state = self.is_enabled or AgentRepository(state.store.database).get_checkpoint()
        self._agent_state = AgentState(state) if has_state else None
        self.proposals = ProposalService(services, lambda: self.agent_state)
        self._scheduler = RunScheduler(state.settings.agent, state.clock.now())
        self._wake_event = state.create_wake_event()
        self._plan_pending_since: float | None = None

    @property
    def agent_state(self) -> AgentState:
        """Created on first use, since a fleet without a model needs it only for MCP clients."""
        self._agent_state = self._agent_state or AgentState(self._state)
        return self._agent_state

    def send_message(self, text: str) -> Message:
        """Store the operator's message, and start a run as soon as none is in progress."""
        if not self.is_enabled:
            raise ConflictError(NO_MODEL_MESSAGE)
        if len(text) > MAX_OPERATOR_TEXT_LENGTH or not (text := strip_unprintable(text).strip()):
            raise InvalidInputError(f"text length must be 1 to {MAX_OPERATOR_TEXT_LENGTH} characters, got {len(text)}")
        message = self.agent_state.add_operator_message(text)
        self._wake_event.set()
        return message

    def get_answer(self, message_id: int) -> Run | None:
        """Return the first finished run that received the message, or else one that failed while it was pending."""
        agent_state = self.agent_state
        if (sent := agent_state.repository.find_message(message_id)) and sent.is_withdrawn:
            raise ConflictError(f"message {message_id} was withdrawn")
        runs = agent_state.repository.get_runs_since_message(message_id, limit=10)
        if pending := next((message for message in agent_state.inbox if message.id == message_id), None):
            # Older messages may fill every run for as long as the model fails.
            runs += [run for run in agent_state.repository.get_runs(limit=1) if run.at >= pending.at and run.error]
        return next((run for run in runs if run.outcome == "done" or (run.error and run.outcome != "withdrawn")), None)

    def get_conversation(
        self, *, limit: int = 200, after: int | None = None, before: int | None = None
    ) -> list[Message]:
        """Return the messages that follow the id `after`, or else the latest, up to the id `before`. Oldest first."""
        agent_state = self._agent_state
        return agent_state.repository.get_messages(limit=limit, after=after, before=before) if agent_state else []

    def get_runs(self, *, limit: int = 50) -> list[Run]:
        """Newest first."""
        return self._agent_state.repository.get_runs(limit) if self._agent_state else []

    def get_memories(self) -> list[Memory]:
        return self._agent_state.get_memories() if self._agent_state else []

    def delete_memory(self, memory_id: int) -> None:
        self.agent_state.delete_memory(memory_id, Actor.OPERATOR)

    async def run_once(self) -> None:
        agent_state, clock = self.agent_state, self._state.clock
        assert self._model, "run_once requires a model"
        await self._model.connect()
        if agent_state.copy_events():
            await asyncio.sleep(0)
            return
        snapshot, plan = self._state.take_snapshot(), self._loop_status.plan
        due_at, trigger = self._scheduler.get_next_run(agent_state.inbox, agent_state.checkpoint, snapshot, plan)
        if due_at > snapshot.now:
            # Poll too: a new plan does not set the wake event, and elapsed time alone can cause an emergency.
            await self._wake_event.wait(min(due_at - snapshot.now, snapshot.settings.timeouts.heartbeat_interval))
        else:
            self._scheduler.record_run_start(agent_state.inbox, snapshot, plan)
            is_instructed = any(map(has_instruction, agent_state.get_next_batch()))
            self.is_running = True
            try:
                await AgentRunner(self._services, agent_state, self.proposals, self._model, trigger).execute_run()
            finally:
                self.is_running = False
                self._scheduler.record_run_end(clock.now())
            if is_instructed:
                self._publish_reply(self.get_runs(limit=1)[0])
        await clock.sleep(MIN_POLL_INTERVAL_S)

    def is_unavailable(self, snapshot: FleetSnapshot) -> bool:
        """Return True if there is no model, its last run failed, or it has ignored an emergency or the plan."""
        if not self.is_enabled:
            return True
        has_emergency = self._scheduler.has_unhandled_emergency(snapshot, self._loop_status.plan)
        return has_emergency or self.agent_state.checkpoint.failure_count > 0 or self._is_plan_withheld(snapshot)

    def get_alert_conditions(self, snapshot: FleetSnapshot) -> Iterator[AlertCondition]:
        if self._agent_state:
            yield from self._agent_state.get_alert_conditions(snapshot)
        if self.is_enabled:
            yield from self.agent_state.check_model_health(snapshot)
            yield from self._check_unapplied_plan(snapshot)

    def _publish_reply(self, run: Run) -> None:
        if run.outcome == "done":
            origin = f"run {run.id}" if run.exposed_until is None else f"run {run.id}, {EXPOSURE_MARK}"
            self._services.triggers.publish_reply(f"The agent says ({origin}) {replace_host_tags(run.reply)}")

    def _is_plan_withheld(self, snapshot: FleetSnapshot) -> bool:
        """Return True if a run has left the plan unapplied while it may have been obeying a host."""
        checkpoint, pending_since = self.agent_state.checkpoint, self._plan_pending_since
        has_seen_plan = pending_since is not None and (checkpoint.last_run_at or 0) >= pending_since
        return has_seen_plan and snapshot.now < checkpoint.exposed_until

    def _check_unapplied_plan(self, snapshot: FleetSnapshot) -> Iterator[AlertCondition]:
        """Detect a model that responds validly but never acts, which `check_model_health` does not report."""
        plan = self._loop_status.plan
        is_in_control = snapshot.settings.fleet.pilot == "agent" and not self.is_unavailable(snapshot)
        if not (is_in_control and plan and plan.actions):
            self._plan_pending_since = None
            return
        self._plan_pending_since = self._plan_pending_since or snapshot.now
        if snapshot.now - self._plan_pending_since >= UNAPPLIED_PLAN_TIMEOUT:
            message = f"The agent has left the plan unapplied for {format_duration(UNAPPLIED_PLAN_TIMEOUT)}. "
            message += "See `vastfleet plan`, or set fleet.pilot to planner."
            yield AlertCondition(f"{AGENT_ALERT_PREFIX}plan", "warning", message)
