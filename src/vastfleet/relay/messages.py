"""The messages between the manager and the relay, which may run different versions.

The JSON keys must not change. A key is its field's alias, or the name of a field that has none.
"""

from dataclasses import dataclass, field
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, with_config

from vastfleet.domain.alerts import AlertCondition, Severity
from vastfleet.domain.demand import Batch, DemandReading
from vastfleet.domain.proof import Proof, ProofKind, ProofOutcome
from vastfleet.domain.quota import WorkSupply

# A call with no deadline has an infinite one, which the default setting would write as null.
_JSON_CONFIG = ConfigDict(ser_json_inf_nan="constants", serialize_by_alias=True)


@with_config(_JSON_CONFIG)
@dataclass(frozen=True, slots=True, kw_only=True)
class WorkerInfo:
    """The attributes of a live worker that the relay schedules by."""

    launch_id: Annotated[str, Field(alias="uuid")]
    machine_id: Annotated[int, Field(alias="machine_id")]
    rate: Annotated[float, Field(alias="rate")]
    cost_per_proof: Annotated[float, Field(alias="cost_per_proof")]
    is_trusted: Annotated[bool, Field(alias="proven")] = False  # its machine has accepted proofs, and none in doubt
    is_rate_estimated: Annotated[bool, Field(alias="rate_estimated")] = False  # no benchmark or delivered rate
    is_owned: Annotated[bool, Field(alias="owned")] = False  # the operator's own host, which gets work first
    is_accepting: Annotated[bool, Field(alias="taking")] = True  # false while it drains
    proof_kind: Annotated[ProofKind | None, Field(alias="proof_kind")] = None  # None if it takes any


@with_config(_JSON_CONFIG)
@dataclass(frozen=True, slots=True, kw_only=True)
class SyncRequest:
    """Sent every second."""

    workers: Annotated[list[WorkerInfo], Field(alias="crew")]
    max_wait: Annotated[float, Field(alias="max_wait")]
    heartbeat_timeout_s: Annotated[float, Field(alias="silence_s")]
    # The deadlines of the last response's `request_ids`.
    deadlines: Annotated[dict[str, float], Field(alias="deals")] = field(default_factory=dict)
    # The `run_id` and `last_sequence` of the last response that is stored.
    stored_cursor: Annotated[tuple[str, int], Field(alias="stored_through")] = ("", 0)
    confirmation_delay: Annotated[float, Field(alias="confirmation_delay")] = 60.0
    interval_s: Annotated[float, Field(alias="interval_s")] = 1.0  # until the next request
    now: Annotated[float | None, Field(alias="now")] = None  # on the manager's clock, which the relay follows


@dataclass(frozen=True, slots=True, kw_only=True)
class SyncResponse:
    """The response to a `SyncRequest`. It is sent as a `SyncResponseMessage`."""

    run_id: str  # changes when the relay restarts
    request_ids: list[str] = field(default_factory=list)  # the ids of the open calls
    proofs: list[Proof] = field(default_factory=list)  # repeated until `stored_cursor` acknowledges them
    last_sequence: int = 0
    failing_workers: dict[str, str] = field(default_factory=dict)  # the last error, by launch id
    suspect_workers: dict[str, str] = field(default_factory=dict)  # likewise, but the requests may be at fault
    supplies: dict[str, WorkSupply] = field(default_factory=dict)  # by launch id
    is_outdated: bool = False  # set by the client for a relay of release 0.1.0, which ignores proof kinds


class RelayMessage(BaseModel):
    """Its field names match those of a dataclass, so that it converts from and to that class by name."""

    model_config = _JSON_CONFIG | ConfigDict(from_attributes=True, validate_by_name=True)


class RenewalMessage(RelayMessage):
    leases: list[str]


class ProofMessage(RelayMessage):
    id: str
    at: float
    launch_id: str = Field(alias="uuid")
    machine_id: int
    request_id: str
    kind: ProofKind
    market: bool
    miner: int
    sector: int
    seconds: float
    outcome: ProofOutcome = "delivered"
    reason: str = ""

    @classmethod
    def from_proof(cls, proof: Proof) -> Self:
        return cls.model_validate(proof)


class SyncResponseMessage(RelayMessage):
    run_id: str = Field(alias="run")
    request_ids: list[str] = Field(alias="requests")
    proofs: list[ProofMessage]
    last_sequence: int = Field(alias="through")
    failing_workers: dict[str, str] = Field(alias="broken")
    suspect_workers: dict[str, str] = {}
    supplies: dict[str, WorkSupply] = {}

    @classmethod
    def from_response(cls, response: SyncResponse) -> Self:
        return cls.model_validate(response)

    def to_response(self) -> SyncResponse:
        fields = dict(self)
        fields["proofs"] = [Proof(**dict(proof)) for proof in self.proofs]
        return SyncResponse(**fields, is_outdated="suspect_workers" not in self.model_fields_set)


class AlertConditionMessage(RelayMessage):
    key: str
    severity: Severity
    message: str


type BatchRows = list[tuple[float, float, float]]  # the fields of Batch, in order


class ReadingMessage(RelayMessage):
    queued: int
    running: int
    oldest_wait_s: float | None
    completed_total: int | None
    backlog: BatchRows | None
    porep_backlog: BatchRows = []
    snap_backlog: BatchRows = []
    upcoming: BatchRows = Field(alias="coming")
    keep_warm: bool
    bottleneck: str | None
    stranded: int
    stuck: int
    alert_conditions: list[AlertConditionMessage] = Field(alias="concerns")

    @classmethod
    def from_reading(cls, reading: DemandReading) -> Self:
        return cls.model_validate(reading)

    def to_reading(self) -> DemandReading:
        fields = dict(self)
        fields["backlog"] = None if self.backlog is None else tuple(map(Batch._make, self.backlog))
        for name in ("porep_backlog", "snap_backlog", "upcoming"):
            fields[name] = tuple(map(Batch._make, fields[name]))
        fields["alert_conditions"] = tuple(AlertCondition(**dict(condition)) for condition in self.alert_conditions)
        return DemandReading(**fields)
