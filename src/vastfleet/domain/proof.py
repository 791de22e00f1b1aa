"""The kinds of proof, and the record of a relayed proof: the instance that computed it, and its outcome."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

ProofKind = Literal["porep", "snap"]
ProofOutcome = Literal[
    "delivered",
    "rejected",  # Curio sent the same request again
    "suspect",  # a Snap whose submission failed, perhaps because of it
    "failed",  # this instance could not compute it, and another could
]

PROOF_KINDS: tuple[ProofKind, ...] = ("porep", "snap")
PROOF_KIND_NAMES: Mapping[ProofKind, str] = {"porep": "PoRep", "snap": "Snap"}
INVALID_PROOF = "the Snap proof failed verification"  # a `reason`
SNAP_WORK_FACTOR = 1.6  # a Snap has 16 partitions and a PoRep 10; no measurement of its duration is published


def get_work_factor(kind: ProofKind | None) -> float:
    """Return the work of one proof in PoReps, which are the unit of every rate."""
    return SNAP_WORK_FACTOR if kind == "snap" else 1.0


@dataclass(frozen=True, slots=True, kw_only=True)
class Proof:
    id: str  # the lease id
    at: float
    launch_id: str
    machine_id: int
    request_id: str
    kind: ProofKind
    market: bool  # for the Snark market, so `miner` is a customer
    miner: int
    sector: int
    seconds: float  # from the lease to the result
    outcome: ProofOutcome = "delivered"
    reason: str = ""
