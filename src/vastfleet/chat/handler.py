"""Handles a listed user's commands, messages and button presses."""

from vastfleet.agent.supervisor import Supervisor
from vastfleet.chat.state import ChatState, Question
from vastfleet.chat.updates import ButtonPress, ChatMessage, Update
from vastfleet.common.errors import ConflictError, VastfleetError
from vastfleet.common.text import strip_unprintable
from vastfleet.control.services.outcomes import (
    INTERACTIVE_WAIT_S,
    OutcomeTracker,
    describe_failure,
    describe_unconfirmed,
)
from vastfleet.control.services.summaries import SummaryService
from vastfleet.domain.actions import Decision
from vastfleet.policy.access import Principal, Role, act_as
from vastfleet.policy.untrusted_text import remove_links_and_labels
from vastfleet.store.repositories.agent import Message

HELP_TEXT = """\
/status: the fleet now
/summary: the last 24 hours
/proposals: the proposals that await approval
Other text goes to the agent, if a model is configured. Nothing changes until you approve its proposal."""


def build_buttons(decision_id: str) -> dict[str, str]:
    return {"Approve": f"approve:{decision_id}", "Decline": f"decline:{decision_id}"}


class UpdateHandler:
    def __init__(
        self, chat: ChatState, supervisor: Supervisor, summaries: SummaryService, outcomes: OutcomeTracker
    ) -> None:
        self._chat = chat
        self._supervisor = supervisor
        self._summaries = summaries
        self._outcomes = outcomes

    def handle_update(self, user_id: int, update: Update) -> Decision | None:
        """Return the proposal that `update` resolved, if any. It does not await, so each update is atomic."""
        message = update.press.message if update.press else update.message
        is_private = message is not None and (message.chat.type, message.chat.id) == ("private", user_id)
        try:
            with act_as(Principal(name=f"telegram:{user_id}", role=Role.OPERATOR)):
                if update.press:
                    decision = self._resolve_proposal(update.press, is_private=is_private)
                    verb = "Declined" if decision.outcome == "declined" else "Approved"
                    self._chat.enqueue_text(user_id, f"{verb}: {decision.summary}.")
                    return decision
                if message and is_private:
                    self._chat.enqueue_text(user_id, self._handle_message(user_id, update.update_id, message))
        except VastfleetError as error:
            self._chat.enqueue_text(user_id, f"{'Nothing changed' if update.press else 'Error'}: {error}")
        return None

    async def report_outcome(self, user_id: int, decision: Decision) -> None:
        """Send a message if vast.ai refuses a launch or start of `decision`, or does not answer in time."""
        (decision,) = await self._outcomes.wait_for_outcomes([decision], INTERACTIVE_WAIT_S)
        text = describe_failure(decision) if decision.outcome == "failed" else describe_unconfirmed([decision])
        self._chat.enqueue_text(user_id, remove_links_and_labels(text))  # the cause may quote a host

    def is_press_pending(self, press: ButtonPress) -> bool:
        """Return True if the proposal of `press` still awaits approval."""
        return any(press.data in build_buttons(each.id).values() for each in self._supervisor.proposals.get_pending())

    def _resolve_proposal(self, press: ButtonPress, *, is_private: bool) -> Decision:
        proposals, (verb, _, decision_id) = self._supervisor.proposals, press.data.partition(":")
        if not is_private or verb not in ("approve", "decline"):
            raise ConflictError("that button is not from this chat")
        proposals.expire_pending()
        if not self.is_press_pending(press):
            raise ConflictError("that proposal has expired, or is already approved or declined")
        return proposals.approve_proposal(decision_id) if verb == "approve" else proposals.decline_proposal(decision_id)

    def _handle_message(self, user_id: int, update_id: int, message: ChatMessage) -> str:
        """Return the immediate reply, which may be empty."""
        if not message.text or message.forward_origin:  # the author of a forwarded text is not the operator
            return "Only text that you type is accepted."
        if not message.text.startswith("/"):
            sent = self._send_to_agent(update_id, message.text)
            self._chat.record.questions.append(Question(user_id=user_id, message_id=sent.id))
            return ""
        match message.text.split()[0].partition("@")[0].lower():
            case "/status":
                return self._summaries.build_status()
            case "/summary":
                return self._summaries.build_summary()
            case "/proposals":
                self._chat.record.announced_proposal_ids.pop(user_id, None)  # so that they are sent again
                return f"Open proposals: {len(self._supervisor.proposals.get_pending())}"
        return HELP_TEXT

    def _send_to_agent(self, update_id: int, text: str) -> Message:
        """The message and the chat's record are two writes, so the intent is stored first in case of a crash."""
        record, supervisor = self._chat.record, self._supervisor
        if record.started_update and record.started_update[0] == update_id:
            later = supervisor.get_conversation(limit=1, after=record.started_update[1])
            if later and (later[0].role, later[0].text) == ("user", strip_unprintable(text).strip()):
                return later[0]
        record.started_update = update_id, max((each.id for each in supervisor.get_conversation(limit=1)), default=0)
        self._chat.save_record()
        return supervisor.send_message(text)
