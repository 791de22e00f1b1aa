"""The chat's state that survives a restart: handled updates, unanswered messages and the outbox."""

import logging
from collections.abc import Mapping

from pydantic import BaseModel

from vastfleet.chat.client import split_text
from vastfleet.control.state import FleetState
from vastfleet.store.engines import StoreUnavailableError
from vastfleet.store.repositories.checkpoints import load_checkpoint, save_checkpoint

log = logging.getLogger(__name__)

CHECKPOINT_ID = "telegram"
MAX_OUTBOX_LENGTH = 100  # for each user


class OutgoingMessage(BaseModel):
    text: str
    buttons: Mapping[str, str] = {}


class Question(BaseModel):
    """A user's message that awaits the agent's reply."""

    user_id: int
    message_id: int
    is_failure_reported: bool = False


class ChatRecord(BaseModel):
    # Ids, not an offset: after a week without updates, Telegram may continue from a lower id.
    handled_update_ids: list[int] = []
    # The update that is being passed to the agent, and the last id in the conversation before that.
    started_update: tuple[int, int] | None = None
    questions: list[Question] = []
    announced_proposal_ids: dict[int, list[str]] = {}  # by user id
    outboxes: dict[int, list[OutgoingMessage]] = {}  # by user id, oldest first


class ChatState:
    def __init__(self, state: FleetState) -> None:
        self._state = state
        self.record = load_checkpoint(state.store.database, CHECKPOINT_ID, ChatRecord) or ChatRecord()
        self._saved_record = self.record.model_copy(deep=True)
        self.wake_events = {user_id: state.create_wake_event() for user_id in state.settings.telegram.user_ids}

    def get_outbox(self, user_id: int) -> list[OutgoingMessage]:
        return self.record.outboxes.setdefault(user_id, [])

    def enqueue_text(self, user_id: int, text: str, buttons: Mapping[str, str] | None = None) -> None:
        """`buttons` go under the last part of a long text."""
        outbox, messages = self.get_outbox(user_id), [OutgoingMessage(text=part) for part in split_text(text)]
        if messages and buttons:
            messages[-1].buttons = buttons
        outbox += messages
        if len(outbox) > MAX_OUTBOX_LENGTH:
            log.warning("The outbox of Telegram user %d is full, so its oldest messages are dropped", user_id)
            del outbox[:-MAX_OUTBOX_LENGTH]
        self.wake_events[user_id].set()

    def save_record(self) -> None:
        """During a database outage the chat continues from memory, and a later call stores the record."""
        if self.record == self._saved_record or self._state.store_failure:
            return
        try:
            save_checkpoint(self._state.store.database, CHECKPOINT_ID, self.record)
            self._saved_record = self.record.model_copy(deep=True)
        except StoreUnavailableError as error:
            log.warning("The state of the Telegram chat could not be stored: %s", error)
