"""The operator's messages, each with the run that answered it. A failed run answers nothing, since it is retried."""

from typing import NamedTuple

from vastfleet.agent.state import AgentState
from vastfleet.store.repositories.agent import HANDLED_OUTCOMES, AgentRepository, Message, Run

RUN_SEARCH_LIMITS = (2, 10_000)  # the second is needed only after an outage of the model


class ChatEntry(NamedTuple):
    message: Message
    is_pending: bool
    run: Run | None

    @property
    def id(self) -> int:
        return self.message.id


def read_chat_history(agent_state: AgentState, before: int | None, limit: int) -> list[ChatEntry]:
    """Newest first: the latest, or those that precede the message id `before`."""
    repository, cursor, entries = agent_state.repository, agent_state.checkpoint.message_cursor, []
    for message in reversed(repository.get_messages(limit=limit, before=before, role="user")):
        is_pending = message.id > cursor and not message.is_withdrawn
        run = None if is_pending or message.is_withdrawn else _find_answer(repository, message.id)
        entries.append(ChatEntry(message, is_pending, run))
    return entries


def _find_answer(repository: AgentRepository, message_id: int) -> Run | None:
    runs = (run for limit in RUN_SEARCH_LIMITS for run in repository.get_runs_since_message(message_id, limit))
    return next((run for run in runs if run.outcome in HANDLED_OUTCOMES), None)
