"""Stored actions and decisions."""

from typing import Any, Literal, Self

from pydantic import BaseModel, Field

from vastfleet.domain.actions import (
    Action,
    ChangeProofKind,
    Decision,
    EndDrain,
    Launch,
    MarkOutbid,
    OperationCall,
    Retire,
    RevokeDirective,
    SetDirective,
    Start,
)
from vastfleet.domain.events import Actor
from vastfleet.domain.instance import RetireCause
from vastfleet.domain.proof import ProofKind
from vastfleet.store.records.fleet import DirectiveRecord
from vastfleet.store.records.machines import OfferRecord


class LaunchRecord(BaseModel):
    offer: OfferRecord
    expected_rate: float
    reason: str
    bid: float | None = None
    skip_benchmark: bool = False
    kind: Literal["launch"] = "launch"

    @classmethod
    def from_domain(cls, action: Launch) -> Self:
        return cls(
            offer=OfferRecord.from_domain(action.offer),
            expected_rate=action.expected_rate,
            reason=action.reason,
            bid=action.bid,
            skip_benchmark=action.skip_benchmark,
        )

    def to_domain(self) -> Launch:
        return Launch(
            offer=self.offer.to_domain(),
            expected_rate=self.expected_rate,
            reason=self.reason,
            bid=self.bid,
            skip_benchmark=self.skip_benchmark,
        )


class RetireRecord(BaseModel):
    uuid: str
    cause: RetireCause
    reason: str
    keep_disk: bool = False
    force: bool = False
    blame: bool = False
    kind: Literal["retire"] = "retire"

    @classmethod
    def from_domain(cls, action: Retire) -> Self:
        return cls(
            uuid=action.launch_id,
            cause=action.cause,
            reason=action.reason,
            keep_disk=action.keep_disk,
            force=action.force,
            blame=action.penalize_machine,
        )

    def to_domain(self) -> Retire:
        return Retire(
            launch_id=self.uuid,
            cause=self.cause,
            reason=self.reason,
            keep_disk=self.keep_disk,
            force=self.force,
            penalize_machine=self.blame,
        )


class StartRecord(BaseModel):
    uuid: str
    reason: str
    kind: Literal["start"] = "start"

    @classmethod
    def from_domain(cls, action: Start) -> Self:
        return cls(uuid=action.launch_id, reason=action.reason)

    def to_domain(self) -> Start:
        return Start(launch_id=self.uuid, reason=self.reason)


class EndDrainRecord(BaseModel):
    uuid: str
    reason: str
    kind: Literal["end_drain"] = "end_drain"

    @classmethod
    def from_domain(cls, action: EndDrain) -> Self:
        return cls(uuid=action.launch_id, reason=action.reason)

    def to_domain(self) -> EndDrain:
        return EndDrain(launch_id=self.uuid, reason=self.reason)


class MarkOutbidRecord(BaseModel):
    uuid: str
    reason: str
    kind: Literal["mark_outbid"] = "mark_outbid"

    @classmethod
    def from_domain(cls, action: MarkOutbid) -> Self:
        return cls(uuid=action.launch_id, reason=action.reason)

    def to_domain(self) -> MarkOutbid:
        return MarkOutbid(launch_id=self.uuid, reason=self.reason)


class ChangeProofKindRecord(BaseModel):
    uuid: str
    proof_kind: ProofKind
    reason: str
    kind: Literal["change_proof_kind"] = "change_proof_kind"

    @classmethod
    def from_domain(cls, action: ChangeProofKind) -> Self:
        return cls(uuid=action.launch_id, proof_kind=action.proof_kind, reason=action.reason)

    def to_domain(self) -> ChangeProofKind:
        return ChangeProofKind(launch_id=self.uuid, proof_kind=self.proof_kind, reason=self.reason)


class SetDirectiveRecord(BaseModel):
    directive: DirectiveRecord
    reason: str
    kind: Literal["direct"] = "direct"

    @classmethod
    def from_domain(cls, action: SetDirective) -> Self:
        return cls(directive=DirectiveRecord.from_domain(action.directive), reason=action.reason)

    def to_domain(self) -> SetDirective:
        return SetDirective(directive=self.directive.to_domain(), reason=self.reason)


class RevokeDirectiveRecord(BaseModel):
    directive_id: str
    reason: str
    kind: Literal["revoke"] = "revoke"

    @classmethod
    def from_domain(cls, action: RevokeDirective) -> Self:
        return cls(directive_id=action.directive_id, reason=action.reason)

    def to_domain(self) -> RevokeDirective:
        return RevokeDirective(directive_id=self.directive_id, reason=self.reason)


class OperationCallRecord(BaseModel):
    operation: dict[str, Any]
    reason: str
    destroyed_ids: frozenset[str] = frozenset()
    added_daily_cost: float = 0.0
    undo_steps: tuple[dict[str, Any], ...] = ()
    kind: Literal["operation"] = "operation"

    @classmethod
    def from_domain(cls, call: OperationCall) -> Self:
        return cls(
            operation=call.operation,
            reason=call.reason,
            destroyed_ids=call.destroyed_ids,
            added_daily_cost=call.added_daily_cost,
            undo_steps=call.undo_steps,
        )

    def to_domain(self) -> OperationCall:
        return OperationCall(
            operation=self.operation,
            reason=self.reason,
            destroyed_ids=self.destroyed_ids,
            added_daily_cost=self.added_daily_cost,
            undo_steps=self.undo_steps,
        )


type ActionRecord = (
    LaunchRecord
    | RetireRecord
    | StartRecord
    | EndDrainRecord
    | MarkOutbidRecord
    | ChangeProofKindRecord
    | SetDirectiveRecord
    | RevokeDirectiveRecord
)


class DecisionRecord(BaseModel):
    id: str
    at: float
    actor: Actor
    action: ActionRecord | OperationCallRecord = Field(discriminator="kind")
    summary: str
    outcome: Literal["done", "refused", "pending", "declined", "expired", "failed"]
    effects: tuple[str, ...] = ()
    detail: str = ""
    uuid: str | None = None
    user: str | None = None

    @classmethod
    def from_domain(cls, decision: Decision) -> Self:
        action = decision.action
        return cls(
            id=decision.id,
            at=decision.at,
            actor=decision.actor,
            action=OperationCallRecord.from_domain(action)
            if isinstance(action, OperationCall)
            else convert_action(action),
            summary=decision.summary,
            outcome=decision.outcome,
            effects=decision.effects,
            detail=decision.detail,
            uuid=decision.launch_id,
            user=decision.user,
        )

    def to_domain(self) -> Decision:
        return Decision(
            id=self.id,
            at=self.at,
            actor=self.actor,
            action=self.action.to_domain(),
            summary=self.summary,
            outcome=self.outcome,
            effects=self.effects,
            detail=self.detail,
            launch_id=self.uuid,
            user=self.user,
        )


def convert_action(action: Action) -> ActionRecord:
    match action:
        case Launch():
            return LaunchRecord.from_domain(action)
        case Retire():
            return RetireRecord.from_domain(action)
        case Start():
            return StartRecord.from_domain(action)
        case EndDrain():
            return EndDrainRecord.from_domain(action)
        case MarkOutbid():
            return MarkOutbidRecord.from_domain(action)
        case ChangeProofKind():
            return ChangeProofKindRecord.from_domain(action)
        case SetDirective():
            return SetDirectiveRecord.from_domain(action)
        case RevokeDirective():
            return RevokeDirectiveRecord.from_domain(action)
