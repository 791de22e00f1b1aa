"""Sends one user the agent's replies, new proposals and the rest of their outbox."""

import logging

from vastfleet.agent.proposals import format_proposal
from vastfleet.agent.supervisor import Supervisor
from vastfleet.chat.client import MessageRejectedError, TelegramClient
from vastfleet.chat.handler import build_buttons
from vastfleet.chat.state import ChatState, Question
from vastfleet.common.errors import ConflictError
from vastfleet.common.text import replace_host_tags
from vastfleet.common.units import MINUTE, compute_backoff
from vastfleet.control.state import FleetState
from vastfleet.control.tasks.alert_delivery import DOWN_FAILURE_COUNT
from vastfleet.domain.notification import NotificationError
from vastfleet.store.repositories.agent import Run

log = logging.getLogger(__name__)

MIN_RETRY_DELAY_S = 1.0
MAX_RETRY_DELAY = MINUTE
MIN_CHECK_INTERVAL_S = 0.2  # so that a burst of changes causes one check
RECENT_RUN_COUNT = 20


class SendTask:
    def __init__(
        self, state: FleetState, client: TelegramClient, chat: ChatState, supervisor: Supervisor, user_id: int
    ) -> None:
        self._state = state
        self._client = client
        self._chat = chat
        self._supervisor = supervisor
        self._user_id = user_id
        self._failure_count = 0

    async def run_once(self) -> None:
        if not self._state.store_failure:
            self._enqueue_replies()
        self._enqueue_proposals()
        self._chat.save_record()
        if self._chat.get_outbox(self._user_id):
            await self._send_next_message()
        else:
            await self._state.clock.sleep(MIN_CHECK_INTERVAL_S)
            await self._chat.wake_events[self._user_id].wait(MINUTE)

    def _get_questions(self) -> list[Question]:
        return [question for question in self._chat.record.questions if question.user_id == self._user_id]

    def _enqueue_replies(self) -> None:
        if not (questions := self._get_questions()):
            return
        runs = self._supervisor.get_runs(limit=RECENT_RUN_COUNT)
        replies = [self._resolve_question(question, runs) for question in questions]
        for _, text in dict.fromkeys(filter(None, replies)):  # one run may answer several messages
            self._chat.enqueue_text(self._user_id, text)

    def _resolve_question(self, question: Question, runs: list[Run]) -> tuple[int, str] | None:
        """Return a run's id and the text to send for it, if any is new."""
        try:
            first_run = self._supervisor.get_answer(question.message_id)
        except ConflictError:  # the message was withdrawn
            self._chat.record.questions.remove(question)
            return None
        if all(message.id != question.message_id for message in self._supervisor.agent_state.inbox):
            self._chat.record.questions.remove(question)
            run = _find_answer(runs, question) or first_run
            return (run.id, replace_host_tags(run.reply) or f"No reply: {run.error}") if run else None
        if first_run is None or question.is_failure_reported:
            return None
        question.is_failure_reported = True
        retry = f"Your message is retried until you run `vastfleet withdraw {question.message_id}`."
        return first_run.id, f"The agent's model failed: {first_run.error}. {retry}"

    def _enqueue_proposals(self) -> None:
        if self._supervisor.is_running and self._get_questions():  # so that the buttons follow the reply
            return
        announced, pending = self._chat.record.announced_proposal_ids, self._supervisor.proposals.get_pending()
        for decision in pending:
            if decision.id not in announced.get(self._user_id, ()):
                self._chat.enqueue_text(
                    self._user_id, f"Proposal {format_proposal(decision)}", build_buttons(decision.id)
                )
        announced[self._user_id] = [decision.id for decision in pending]

    async def _send_next_message(self) -> None:
        outbox = self._chat.get_outbox(self._user_id)
        message = outbox[0]
        try:
            await self._client.send_text(self._user_id, message.text, message.buttons)
        except MessageRejectedError as error:
            log.warning("Telegram rejected a message to user %d: %s", self._user_id, error)
        except NotificationError as error:
            self._failure_count += 1
            if self._failure_count <= DOWN_FAILURE_COUNT:
                log.warning("A message to Telegram user %d failed and will be retried: %s", self._user_id, error)
            await self._state.clock.sleep(compute_backoff(self._failure_count, MIN_RETRY_DELAY_S, MAX_RETRY_DELAY))
            return
        self._failure_count = 0
        outbox[:] = [each for each in outbox if each is not message]


def _find_answer(runs: list[Run], question: Question) -> Run | None:
    """Return the first of `runs`, which are newest first, that handled the message. Failed runs may precede it."""
    finished = (run for run in reversed(runs) if run.outcome in ("done", "cut_short") and run.operator_text)
    return next((run for run in finished if run.last_message_id >= question.message_id), None)
