"""The actions that an actor can propose. Each has a one-sentence `reason`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from vastfleet.domain.directives import Directive
from vastfleet.domain.events import Actor
from vastfleet.domain.instance import RetireCause
from vastfleet.domain.proof import ProofKind
from vastfleet.domain.provider import Offer


@dataclass(frozen=True, slots=True, kw_only=True)
class Launch:
    offer: Offer
    expected_rate: float
    reason: str
    bid: float | None = None
    skip_benchmark: bool = False
    kind: Literal["launch"] = "launch"

    @property
    def gpu_dph(self) -> float:
        return self.offer.gpu_dph if self.bid is None else self.bid


@dataclass(frozen=True, slots=True, kw_only=True)
class Retire:
    """Drain an instance if it is busy, then destroy it or, with `keep_disk`, stop it."""

    launch_id: str
    cause: RetireCause
    reason: str
    keep_disk: bool = False
    force: bool = False  # skips the drain; from an operator it also overrides rule 5
    penalize_machine: bool = False
    kind: Literal["retire"] = "retire"


@dataclass(frozen=True, slots=True, kw_only=True)
class Start:
    """Restart a stopped instance, or cancel a drain."""

    launch_id: str
    reason: str
    kind: Literal["start"] = "start"


@dataclass(frozen=True, slots=True, kw_only=True)
class EndDrain:
    launch_id: str
    reason: str
    kind: Literal["end_drain"] = "end_drain"


@dataclass(frozen=True, slots=True, kw_only=True)
class MarkOutbid:
    launch_id: str
    reason: str
    kind: Literal["mark_outbid"] = "mark_outbid"


@dataclass(frozen=True, slots=True, kw_only=True)
class ChangeProofKind:
    launch_id: str
    proof_kind: ProofKind
    reason: str
    kind: Literal["change_proof_kind"] = "change_proof_kind"


@dataclass(frozen=True, slots=True, kw_only=True)
class SetDirective:
    """Add a directive, replacing any earlier one on the same subject."""

    directive: Directive
    reason: str
    kind: Literal["direct"] = "direct"


@dataclass(frozen=True, slots=True, kw_only=True)
class RevokeDirective:
    directive_id: str
    reason: str
    kind: Literal["revoke"] = "revoke"


InstanceAction = Retire | Start | EndDrain | MarkOutbid | ChangeProofKind
Action = Launch | InstanceAction | SetDirective | RevokeDirective


@dataclass(frozen=True, slots=True, kw_only=True)
class OperationCall:
    """A change by the agent. `agent.operations` defines the documents in `operation` and `undo_steps`."""

    operation: Mapping[str, Any]
    reason: str
    destroyed_ids: frozenset[str] = frozenset()  # the instances that its proposal shows as destroyed
    added_daily_cost: float = 0.0  # the dollars a day that its proposal shows for a change of the target
    undo_steps: Sequence[Mapping[str, Any]] = ()  # known once it is applied


@dataclass(frozen=True, slots=True, kw_only=True)
class Decision:
    """A proposed action and its outcome."""

    id: str
    at: float
    actor: Actor
    action: Action | OperationCall
    summary: str  # such as "destroy #123"
    outcome: Literal["done", "refused", "pending", "declined", "expired", "failed"]
    effects: Sequence[str] = ()  # of a proposal, as sentences
    detail: str = ""  # the cause of a rejection, or of a failure at the provider
    launch_id: str | None = None
    user: str | None = None  # who requested, approved or declined it
