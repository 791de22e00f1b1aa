"""Constructs the chat's tasks."""

from vastfleet.agent.supervisor import Supervisor
from vastfleet.chat.client import TelegramClient
from vastfleet.chat.handler import UpdateHandler
from vastfleet.chat.poller import PollTask
from vastfleet.chat.sender import SendTask
from vastfleet.chat.state import ChatState
from vastfleet.control.services.outcomes import OutcomeTracker
from vastfleet.control.services.summaries import SummaryService
from vastfleet.control.state import FleetState


def build_chat_tasks(
    state: FleetState,
    client: TelegramClient,
    supervisor: Supervisor,
    summaries: SummaryService,
    outcomes: OutcomeTracker,
) -> tuple[PollTask, list[SendTask]]:
    """Each user has a task, so that one who is rate limited delays no other."""
    chat = ChatState(state)
    senders = [SendTask(state, client, chat, supervisor, user_id) for user_id in state.settings.telegram.user_ids]
    return PollTask(state, client, chat, UpdateHandler(chat, supervisor, summaries, outcomes)), senders
