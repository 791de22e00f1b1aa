"""Selects the worker for a call. `counts` is the number of leases that each worker holds, by launch id."""

from collections.abc import Iterable, Mapping, Sequence

from vastfleet.common.units import HOUR, MINUTE
from vastfleet.domain.proof import get_work_factor
from vastfleet.relay.messages import WorkerInfo
from vastfleet.relay.server.calls import Call, Lease

PREFETCH_TIME = 5 * MINUTE  # of work, beyond the two proofs that any worker may hold
MAX_DEPTH = 20  # cuzk gains nothing past this
MAX_PREFERENCE_WAIT = 10 * MINUTE
MAX_OWNED_WAIT_S = 5.0  # for an idle owned host that is between two lease requests
MIN_MOVE_GAIN = 5 * MINUTE  # cuzk cannot cancel a job, so a move wastes a proof
MIN_LEASE_TIMEOUT = 15 * MINUTE
TIMEOUT_FACTOR = 3  # of the expected time
ESTIMATED_RATE_TIMEOUT_FACTOR = 6


def estimate_seconds(proof_count: int, worker: WorkerInfo) -> float:
    return proof_count * HOUR / max(worker.rate, 1.0)


def compute_depth(worker: WorkerInfo) -> int:
    return min(MAX_DEPTH, 2 + round(PREFETCH_TIME / estimate_seconds(1, worker)))


def compute_lease_timeout(worker: WorkerInfo) -> float:
    """A worker that exceeds this finishes every later lease too late as well, since cuzk cannot cancel a job."""
    expected_s = get_work_factor(worker.proof_kind) * estimate_seconds(compute_depth(worker), worker)
    factor = ESTIMATED_RATE_TIMEOUT_FACTOR if worker.is_rate_estimated else TIMEOUT_FACTOR
    return max(MIN_LEASE_TIMEOUT, factor * expected_s)


def select_fastest(workers: Iterable[WorkerInfo], counts: Mapping[str, int]) -> WorkerInfo | None:
    """Prefer an owned host; then the first to finish, to the minute; then the least loaded; then the cheapest."""

    def compute_rank(worker: WorkerInfo) -> tuple[bool, float, int, float]:
        load = counts.get(worker.launch_id, 0)
        return not worker.is_owned, estimate_seconds(load + 1, worker) // MINUTE, load, worker.cost_per_proof

    return min(workers, key=compute_rank, default=None)


def select_eligible(
    call: Call, workers: Sequence[WorkerInfo], due_at: float, now: float, *, verifies_snaps: bool
) -> Sequence[WorkerInfo]:
    """Until a timeout, a retry waits for an untried machine, and a Snap that cannot be verified for a trusted one."""
    workers = [worker for worker in workers if call.job and worker.proof_kind in (None, call.job.kind)]
    untried = [worker for worker in workers if worker.machine_id not in call.tried_machine_ids]
    allowed = workers if now >= call.retry_at else untried
    timeout = min(MAX_PREFERENCE_WAIT, max(MINUTE, (due_at - call.queued_at) / 2))
    if now - call.queued_at >= timeout:
        return allowed
    is_unverified = not verifies_snaps and call.job is not None and call.job.kind == "snap"
    return [worker for worker in untried if is_unverified and worker.is_trusted] or untried or allowed


def reserve_for_owned(
    call: Call, workers: Sequence[WorkerInfo], counts: Mapping[str, int], now: float
) -> Sequence[WorkerInfo]:
    """Return the idle owned hosts among `workers`, or all of `workers` if there is none or `call` cannot wait."""
    idle_hosts = [worker for worker in workers if worker.is_owned and not counts.get(worker.launch_id)]
    return idle_hosts if idle_hosts and now - call.queued_at < MAX_OWNED_WAIT_S else workers


def select_movable_leases(leases: Iterable[Lease], counts: Mapping[str, int], idle: WorkerInfo) -> list[Lease]:
    """Select each worker's last lease if `idle` would finish it at least MIN_MOVE_GAIN sooner, largest gain first."""
    last_leases = {lease.worker.launch_id: lease for lease in leases if counts[lease.worker.launch_id] > 1}

    def compute_gain(lease: Lease) -> float:
        return estimate_seconds(counts[lease.worker.launch_id], lease.worker) - estimate_seconds(1, idle)

    movable = (lease for lease in last_leases.values() if not (lease.call.was_moved or lease.worker.is_owned))
    return sorted((lease for lease in movable if compute_gain(lease) >= MIN_MOVE_GAIN), key=compute_gain, reverse=True)
