"""The deliveries and failures of each worker, kept until the manager has stored them."""

import itertools
from collections import OrderedDict, defaultdict, deque
from dataclasses import dataclass, field, replace

from vastfleet.common.units import HOUR
from vastfleet.domain.proof import INVALID_PROOF, Proof
from vastfleet.relay.messages import SyncResponse
from vastfleet.relay.server.journal_store import JournalStore
from vastfleet.relay.server.protobuf import Job

MAX_RECENT_ENTRIES = 20_000
MAX_PROOFS_PER_SYNC = 500
MAX_CONSECUTIVE_FAILURES = 5  # distinct failed requests plus lease releases, since a worker's last proof
MAX_CONSECUTIVE_ATTEMPTS = 10  # failed leases since a worker's last proof, including repeats of one request
CORRELATION_WINDOW = 2 * HOUR  # longer than the replacement of an instance
NO_RESPONSE = "cuzk did not respond"


def insert_bounded[K, V](entries: OrderedDict[K, V], key: K, value: V) -> K | None:
    """Return the key that was evicted, if any."""
    entries[key] = value
    return entries.popitem(last=False)[0] if len(entries) > MAX_RECENT_ENTRIES else None


def _get_request_key(job: Job) -> str:
    return f"{job.request_id}:{job.size}:{job.checksum}"


@dataclass
class _FailureStreak:
    """A worker's failures since its last delivered proof."""

    errors: dict[str, str] = field(default_factory=dict)  # by request id
    release_times: list[float] = field(default_factory=list)
    attempt_count: int = 0

    @property
    def last_error(self) -> str:
        return next(reversed(self.errors.values()), NO_RESPONSE)

    @property
    def is_failing(self) -> bool:
        """An invalid proof does not count, since an invalid input also causes one."""
        error_count = sum(error != INVALID_PROOF for error in self.errors.values())
        return error_count + len(self.release_times) >= MAX_CONSECUTIVE_FAILURES

    @property
    def is_suspect(self) -> bool:
        """The same requests keep coming back, so no other machine serves their kind and can show what is at fault."""
        is_ambiguous = len(self.errors) > 1 or self.last_error == INVALID_PROOF
        return is_ambiguous and self.attempt_count >= MAX_CONSECUTIVE_ATTEMPTS and not self.is_failing


class Journal:
    def __init__(self, run_id: str, store: JournalStore | None = None) -> None:
        self.delivered_total = 0
        self.delivered_at: dict[str, float] = {}  # of each worker's last proof, by launch id
        self._run_id = run_id
        self._store = store
        self._unstored = deque(store.load_unstored() if store else ())
        self._sequence = itertools.count(self._unstored[-1][0] + 1 if self._unstored else 1)
        self._delivered = OrderedDict(store.load_delivered() if store else ())  # by request key
        self._streaks: defaultdict[str, _FailureStreak] = defaultdict(_FailureStreak)  # by launch id
        self._invalid_times: dict[int, float] = {}  # of the last invalid proof, by machine id

    def record_delivery(self, job: Job, proof: Proof, failures: list[Proof], *, is_verified: bool) -> None:
        """A delivery proves that the request is valid, so the other workers' `failures` are recorded only now."""
        self.delivered_total += 1
        self.delivered_at[proof.launch_id] = proof.at
        if not is_verified:  # otherwise a repeated request says nothing about the proof
            self._save_delivered(job, proof)
        self._streaks.pop(proof.launch_id, None)
        others = {failure.launch_id: failure for failure in failures if failure.launch_id != proof.launch_id}
        is_correlated = bool(self.get_correlated_machine_ids(proof.at))
        for failure in others.values():
            is_at_fault = failure.reason == INVALID_PROOF and failure.machine_id != proof.machine_id
            self._append_proof(replace(failure, outcome="rejected") if is_at_fault and not is_correlated else failure)
        self._append_proof(proof)

    def forget_delivery(self, job: Job) -> None:
        """Curio did not receive the proof after all, so a repeated request is no rejection."""
        if self._delivered.pop(request_key := _get_request_key(job), None) and self._store:
            self._store.delete_delivered(request_key)

    def reject_previous_proof(self, job: Job) -> Proof | None:
        """If Curio already received a proof for `job`, it could not use it: mark it as rejected and return it."""
        previous = self._delivered.get(_get_request_key(job))
        if previous and previous.outcome != "rejected":
            self._append_proof(rejected := replace(previous, outcome="rejected", reason="Curio requested it again"))
            self._save_delivered(job, rejected)
        return previous

    def record_failure(self, failure: Proof) -> None:
        streak = self._streaks[failure.launch_id]
        streak.errors[failure.request_id] = failure.reason
        streak.attempt_count += 1

    def record_invalid_proof(self, machine_id: int, now: float) -> None:
        self._invalid_times[machine_id] = now

    def get_correlated_machine_ids(self, now: float) -> list[int]:
        """Return the machines with a recent invalid proof if there are several, which suggests a common cause."""
        machine_ids = [machine_id for machine_id, at in self._invalid_times.items() if now - at < CORRELATION_WINDOW]
        return machine_ids if len(machine_ids) > 1 else []

    def record_release(self, launch_id: str, leased_at: float, now: float) -> None:
        """A restart of cuzk releases all of a worker's leases, and counts once."""
        times = self._streaks[launch_id].release_times
        if not times or leased_at >= times[-1]:
            times.append(now)

    def count_consecutive_failures(self, launch_id: str) -> int:
        return len(self._streaks[launch_id].errors)

    def build_response(self, stored_cursor: tuple[str, int], live_ids: set[str], now: float) -> SyncResponse:
        run_id, stored_sequence = stored_cursor
        if run_id == self._run_id and self._unstored and self._unstored[0][0] <= stored_sequence:
            self._unstored = deque(entry for entry in self._unstored if entry[0] > stored_sequence)
            if self._store:
                self._store.delete_unstored(stored_sequence)
        self.delivered_at = {launch_id: at for launch_id, at in self.delivered_at.items() if launch_id in live_ids}
        for launch_id in self._streaks.keys() - live_ids:
            del self._streaks[launch_id]
        batch = list(itertools.islice(self._unstored, MAX_PROOFS_PER_SYNC))
        streaks, is_correlated = self._streaks.items(), bool(self.get_correlated_machine_ids(now))
        return SyncResponse(
            run_id=self._run_id,
            proofs=[proof for _, proof in batch],
            last_sequence=batch[-1][0] if batch else 0,
            failing_workers={launch_id: streak.last_error for launch_id, streak in streaks if streak.is_failing},
            suspect_workers={
                launch_id: streak.last_error for launch_id, streak in streaks if streak.is_suspect and not is_correlated
            },
        )

    def _append_proof(self, proof: Proof) -> None:
        self._unstored.append(entry := (next(self._sequence), proof))
        if self._store:
            self._store.add_unstored(*entry)

    def _save_delivered(self, job: Job, proof: Proof) -> None:
        evicted_key = insert_bounded(self._delivered, request_key := _get_request_key(job), proof)
        if self._store:
            self._store.save_delivered(request_key, proof)
            if evicted_key:
                self._store.delete_delivered(evicted_key)
