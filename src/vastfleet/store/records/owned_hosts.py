"""The stored form of an owned host. It holds no token, since a token is derived from the id."""

from typing import Literal, Self

from pydantic import BaseModel

from vastfleet.domain.owned_host import HostState, OwnedHost
from vastfleet.domain.proof import ProofKind


class OwnedHostRecord(BaseModel):
    """Converts by field name. No field has a default, so renaming one in OwnedHost raises an error."""

    id: str
    name: str
    machine_id: int
    dph: float
    state: HostState
    state_since: float
    next_step: Literal["prepare", "benchmark", "run"]
    worker_sha256: str
    proof_kind: ProofKind
    bench_rate: float | None
    failure: str | None
    suspension_count: int
    suspended_until: float
    heard_at: float | None
    is_busy: bool
    last_busy_at: float
    proof_count: int
    unproductive_s: float
    measured_s: float
    measured_proofs: float
    warm_up_s: float
    proving_s: float
    idle_s: float
    unrecorded_proof_count: int

    @classmethod
    def from_domain(cls, host: OwnedHost) -> Self:
        return cls.model_validate(host, from_attributes=True)

    def to_domain(self) -> OwnedHost:
        return OwnedHost(**dict(self))
