"""The state of one run or MCP session, and the authority that its trigger gives it."""

from collections.abc import Callable
from enum import Enum, auto

from vastfleet.agent.exposure import EXPOSED_TEXT_DURATION, find_host_text
from vastfleet.agent.formatting import EXPOSURE_MARK, sanitize_text
from vastfleet.agent.operations.base import Operation
from vastfleet.agent.proposals import SHORT_ID_LENGTH, ProposalService
from vastfleet.agent.services import AgentServices
from vastfleet.agent.state import AgentState
from vastfleet.agent.tools.base import MAX_TEXT_LENGTH, ToolResult
from vastfleet.common.errors import ActionRejectedError, InvalidInputError, RejectionReason
from vastfleet.common.text import to_single_line
from vastfleet.common.units import DAY
from vastfleet.domain.actions import Decision
from vastfleet.policy.untrusted_text import remove_links_and_labels

AGENT_TEXT_DURATION = 7 * DAY
EXPOSURE_WARNING = "The model had read text from a rented host; approve only what you asked for."


class Caller(Enum):
    # Every change is a proposal, since code cannot tell a question from an order.
    OPERATOR_RUN = auto()
    # A change within the agent's own authority is applied, and any other is refused.
    UNATTENDED_RUN = auto()
    # A change within the agent's own authority is applied, and any other is a proposal.
    MCP_CLIENT = auto()


class ToolSession:
    def __init__(
        self, services: AgentServices, agent_state: AgentState, proposals: ProposalService, caller: Caller, run_id: int
    ) -> None:
        self.services = services
        self.state = services.state
        self.agent_state = agent_state
        self.proposals = proposals
        self.caller = caller
        self.run_id = run_id
        self.origin = "over MCP" if caller is Caller.MCP_CLIENT else f"run {run_id}"
        self.diagnosed_ids: set[str] = set()
        self.has_alerted = False
        self.decisions: dict[str, Decision] = {}  # applied or proposed, by id
        self.exposed_until: float | None = None  # when the text that it writes expires, once it is exposed

    def record_input(self, text: str) -> None:
        """Call it with everything that the model receives."""
        has_host_text, has_marked_text = find_host_text(text)
        if has_host_text:
            self.record_exposure()
        elif has_marked_text:
            self.exposed_until = self.agent_state.checkpoint.exposed_until

    def record_exposure(self) -> None:
        self.exposed_until = self.state.clock.now() + EXPOSED_TEXT_DURATION
        self.agent_state.record_exposure(self.exposed_until)

    def clean_text(self, text: str) -> str:
        text = text if self.exposed_until is None else remove_links_and_labels(text)
        if line := to_single_line(text, MAX_TEXT_LENGTH):
            return line
        raise InvalidInputError("the text is blank")

    def add_provenance(self, text: str) -> str:
        """The provenance is a prefix, so that truncating a long `text` cannot remove it."""
        return f"({self.origin}{'' if self.exposed_until is None else f', {EXPOSURE_MARK}'}) {self.clean_text(text)}"

    def get_text_expiry(self) -> float:
        """Return when a note, memory or alert expires that the operator has not approved."""
        now = self.state.clock.now()
        if self.exposed_until is not None and self.exposed_until <= now:
            raise build_authority_error("the host text that you saw has expired, and cannot be stored again")
        return now + AGENT_TEXT_DURATION if self.exposed_until is None else self.exposed_until

    def has_authority(self, check: Callable[[], None] = lambda: None) -> bool:
        """Return whether a change can be applied without approval. `check` raises if it exceeds a limit."""
        if self.caller is Caller.OPERATOR_RUN:
            return False
        try:
            check()
        except ActionRejectedError:
            if self.caller is Caller.UNATTENDED_RUN:
                raise
            return False
        return True

    def submit_fleet_change(self, operation: Operation, reason: str) -> ToolResult:
        """In the `operator` control mode, even a change within the agent's limits needs approval."""
        if self.has_authority() and self.state.settings.fleet.pilot != "operator":
            return self.apply_without_approval(operation, reason)
        return self._create_proposal(operation, reason)

    def apply_without_approval(self, operation: Operation, reason: str = "its own decision") -> ToolResult:
        """Only for a change for which `has_authority` returned True."""
        decision = self.proposals.apply_without_approval(operation, self.add_provenance(reason))
        self.decisions[decision.id] = decision
        return ToolResult(f"Done: {sanitize_text(decision.summary, 400)}")

    def propose_operation(self, operation: Operation, reason: str = "in reply to a request") -> ToolResult:
        if self.caller is Caller.UNATTENDED_RUN:
            raise build_authority_error("only the operator can ask for this change")
        return self._create_proposal(operation, reason)

    def _create_proposal(self, operation: Operation, reason: str) -> ToolResult:
        warning = "" if self.exposed_until is None else EXPOSURE_WARNING
        decision = self.proposals.propose_operation(operation, self.add_provenance(reason), warning)
        self.decisions[decision.id] = decision
        effects = [sanitize_text(effect, 400) for effect in decision.effects if effect != EXPOSURE_WARNING]
        command = f"Nothing changes until the operator runs `vastfleet approve {decision.id[:SHORT_ID_LENGTH]}`."
        return ToolResult(
            f"Waiting for approval: {sanitize_text(decision.summary, 400)}", " ".join([*effects, command])
        )


def build_authority_error(reason: str) -> ActionRejectedError:
    return ActionRejectedError(RejectionReason.UNAUTHORIZED, reason)
