"""An open call from Curio, and a worker's lease on it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from vastfleet.common.units import MINUTE
from vastfleet.domain.proof import Proof, ProofOutcome
from vastfleet.relay.messages import WorkerInfo
from vastfleet.relay.server.protobuf import Job

# The Snark market allows 45 minutes from the match, and Curio needs some of them before and after its call.
MARKET_CALL_TIMEOUT = 35 * MINUTE
MAX_LEASE_DURATION = 10 * MINUTE  # of a typical worker that holds all the leases it may


@dataclass(eq=False, kw_only=True)
class Call:
    id: str
    opened_at: float
    expires_at: float = math.inf  # when Curio cancels it
    send_response: Callable[[bytes], None]
    job: Job | None = None  # known once the request is in the spool
    lease: Lease | None = None
    is_verifying: bool = False  # its lease has ended with a SnapResult
    is_answered: bool = False
    proof: Proof | None = None
    is_recorded: bool = False  # `proof` is in the journal
    queued_at: float = 0.0  # when it last became available to lease
    retry_at: float = 0.0  # when the machines in `tried_machine_ids` may lease it again
    tried_machine_ids: list[int] = field(default_factory=list)
    failures: list[Proof] = field(default_factory=list)
    failed_machine_ids: set[int] = field(default_factory=set)  # machines whose cuzk failed it, or did not respond
    was_moved: bool = False

    def is_expiring(self, now: float) -> bool:
        """Such calls are leased last. Otherwise, behind an old queue, each would be cancelled while it is proved."""
        return self.expires_at - now < MAX_LEASE_DURATION

    def compute_deadline(self, deadlines: Mapping[str, float]) -> float:
        if self.job is None:
            return self.expires_at
        market = self.opened_at + MARKET_CALL_TIMEOUT if self.job.is_for_market else math.inf
        return min(self.expires_at, market, deadlines.get(self.job.request_id, math.inf))


@dataclass(eq=False, kw_only=True)
class Lease:
    id: str
    call: Call
    job: Job
    worker: WorkerInfo
    granted_at: float
    expires_at: float
    renewed_at: float  # the last renewal, or the end of the download
    is_sending: bool = True

    def build_proof(self, now: float, outcome: ProofOutcome, reason: str = "") -> Proof:
        return Proof(
            id=self.id,
            at=now,
            launch_id=self.worker.launch_id,
            machine_id=self.worker.machine_id,
            request_id=self.job.request_id,
            kind=self.job.kind,
            market=self.job.is_for_market,
            miner=self.job.miner,
            sector=self.job.sector,
            seconds=now - self.granted_at,
            outcome=outcome,
            reason=reason,
        )


@dataclass(eq=False, frozen=True)
class SnapResult:
    """A worker's proof that awaits verification."""

    lease: Lease
    proof: bytes


@dataclass(eq=False, frozen=True)
class PendingLeaseRequest:
    """A worker that is waiting for a lease."""

    launch_id: str
    resolve: Callable[[Lease | None], None]  # called with None if the worker stops accepting work, or changes kind
