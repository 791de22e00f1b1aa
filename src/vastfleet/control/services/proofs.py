"""Records which instance computed each proof, and penalises machines for bad proofs."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from vastfleet.common.text import to_single_line
from vastfleet.common.units import HOUR
from vastfleet.control.services.actions import ActionService
from vastfleet.control.state import FleetState
from vastfleet.domain.actions import Retire
from vastfleet.domain.alerts import AlertCondition
from vastfleet.domain.events import Actor, Event
from vastfleet.domain.instance import InstanceState, RetireCause
from vastfleet.domain.machine import Failure
from vastfleet.domain.proof import INVALID_PROOF, Proof
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.policy.owned_hosts import suspend_host
from vastfleet.policy.untrusted_text import remove_links_and_labels
from vastfleet.store.engines import StoreUnavailableError
from vastfleet.store.repositories.proofs import ProofRepository
from vastfleet.store.store import StoredChange

# An instance is destroyed when this many of its recent proofs have the outcome. One rejection is not enough,
# because Curio also repeats a request after its own failures.
BAD_PROOF_THRESHOLDS = {"rejected": 2, "failed": 5}
MIN_PLAUSIBLE_PROOF_S = 10.0  # a fraction of the fastest GPU's time, so one invalid proof that is faster is enough
RECENT_PROOF_COUNT = 50
OUTCOME_TEXTS = {"rejected": "was rejected", "suspect": "may be wrong", "failed": "failed, but succeeded elsewhere"}
ALERT_DURATION = HOUR


class ProofService:
    def __init__(self, state: FleetState, actions: ActionService, repository: ProofRepository) -> None:
        self._state = state
        self._actions = actions
        self._repository = repository
        self._delivered_counts: dict[str, int] = {}
        self._verified_count_ids: set[str] = set()  # launch ids whose count is the store's
        self._flagged_request_ids: set[str] = set()
        self._last_suspect_event: Event | None = None

    def record_proofs(self, proofs: Sequence[Proof]) -> None:
        """Store the new proofs. A bad one is committed with its penalty, since a stored proof is not checked again."""
        new_proofs = self._filter_new(proofs)
        for proof in new_proofs:
            self._verified_count_ids.discard(proof.launch_id)
            if proof.outcome == "delivered" and proof.launch_id in self._delivered_counts:
                self._delivered_counts[proof.launch_id] += 1
        self._state.commit(*(proof for proof in new_proofs if proof.outcome == "delivered"), notify=False)
        for proof in new_proofs:
            if proof.outcome != "delivered":
                self._record_bad_proof(proof)

    def count_delivered_proofs(self, launch_id: str) -> int:
        """During a database outage the count continues in memory, or every instance would miss its quota."""
        if launch_id not in self._verified_count_ids and not self._state.store_failure:
            with contextlib.suppress(StoreUnavailableError):
                # An outage may count a proof twice, and a count that decreased would be taken for a new worker's.
                stored_count = self._repository.count_delivered(launch_id)
                self._delivered_counts[launch_id] = max(stored_count, self._delivered_counts.get(launch_id, 0))
                self._verified_count_ids.add(launch_id)
        if host := self._state.owned_hosts.get(launch_id):
            return self._delivered_counts.setdefault(launch_id, host.proof_count)
        instance = self._state.instances.get(launch_id)
        last_count = instance.heartbeat.reported_count if instance and instance.heartbeat else 0
        return self._delivered_counts.setdefault(launch_id, last_count)

    def flag_failed_snaps(self, failed_snaps: Mapping[str, str]) -> None:
        """Mark as suspect the Snap proofs whose submission failed: the only sign of a wrong one that the relay did
        not detect. There is no penalty, because a batch fails as a whole and the chain has other reasons to reject it.
        """
        for request_id in failed_snaps.keys() - self._flagged_request_ids:
            attempts = self._repository.find_proofs(RECENT_PROOF_COUNT, request_id=request_id)
            if proof := next((attempt for attempt in attempts if attempt.outcome != "failed"), None):
                reason = to_single_line(f"its submission failed: {failed_snaps[request_id]}")
                self.record_proofs([replace(proof, outcome="suspect", reason=reason)])
        self._flagged_request_ids = set(failed_snaps)

    def destroy_faulty_instance(
        self, launch_id: str, reason: str, *changes: StoredChange, penalize: bool = True
    ) -> None:
        """Destroy the instance unless that is under way, or suspend an owned host. Commit `changes` with that."""
        instance = self._state.instances.get(launch_id)
        # The guard allows any live instance to be retired for a fault, so `changes` cannot be lost to a rejection.
        if instance and instance.state is not InstanceState.KILLED:
            cause = RetireCause.FAULT
            retire = Retire(launch_id=launch_id, cause=cause, reason=reason, force=True, penalize_machine=penalize)
            self._actions.submit_actions([retire], Actor.MAINTENANCE, *changes)
        elif host := self._state.owned_hosts.get(launch_id):
            self._state.commit(suspend_host(host, reason, self._state.take_snapshot()), *changes)
        else:
            self._state.commit(*changes)

    def get_alert_conditions(self, snapshot: FleetSnapshot) -> Iterator[AlertCondition]:
        if self._last_suspect_event and snapshot.now - self._last_suspect_event.at < ALERT_DURATION:
            yield AlertCondition("proof_doubted", "warning", remove_links_and_labels(self._last_suspect_event.message))

    def _filter_new(self, proofs: Sequence[Proof]) -> list[Proof]:
        if not self._state.store_failure:
            with contextlib.suppress(StoreUnavailableError):
                return self._repository.filter_new(proofs)
        unsaved = {(proof.id, proof.outcome) for proof in self._get_unsaved_proofs()} if proofs else set()
        return [proof for proof in proofs if (proof.id, proof.outcome) not in unsaved]

    def _get_unsaved_proofs(self) -> Iterator[Proof]:
        return (change for change in self._state.writer.backlog if isinstance(change, Proof))

    def _record_bad_proof(self, proof: Proof) -> None:
        snapshot, instance = self._state.take_snapshot(), self._state.find_instance(proof.launch_id)
        reason = f"{proof.request_id} {OUTCOME_TEXTS[proof.outcome]} ({proof.reason})"
        subject = f"{instance.name if instance else 'An instance'} on machine {proof.machine_id}"
        if host := snapshot.owned_hosts.get(proof.launch_id):
            subject = f"Owned host {host.name}"
        event = Event(
            at=snapshot.now,
            kind=f"proof_{proof.outcome}",
            actor=Actor.MAINTENANCE,
            launch_id=proof.launch_id,
            message=f"{subject}: {reason}",
            data={"request_id": proof.request_id, "machine_id": proof.machine_id},
        )
        changes: list[StoredChange] = [proof, event]
        if proof.outcome == "rejected" and (machine := snapshot.machines.get(proof.machine_id)):
            changes.append(machine.with_failure(Failure(at=snapshot.now, reason=reason, launch_id=proof.launch_id)))
        threshold = BAD_PROOF_THRESHOLDS.get(proof.outcome)
        if proof.outcome == "rejected" and proof.reason == INVALID_PROOF and proof.seconds < MIN_PLAUSIBLE_PROOF_S:
            reason = f"it returned a proof after only {proof.seconds:.1f} s, and {reason}"
            self.destroy_faulty_instance(proof.launch_id, reason, *changes)
        elif threshold and (count := self._count_same_outcome(proof)) >= threshold:
            reason = f"{count} of its latest proofs were bad; the last: {reason}"
            self.destroy_faulty_instance(proof.launch_id, reason, *changes)
        else:
            self._state.commit(*changes)
        if proof.outcome != "failed":
            self._last_suspect_event = event

    def _count_same_outcome(self, proof: Proof) -> int:
        """Count the instance's latest proofs with the outcome of `proof`, as if `proof` were already stored."""
        stored: list[Proof] = []
        with contextlib.suppress(StoreUnavailableError):
            stored = self._repository.find_proofs(RECENT_PROOF_COUNT, launch_id=proof.launch_id)
        known = (*stored, *self._get_unsaved_proofs(), proof)
        by_id = {other.id: other for other in known if other.launch_id == proof.launch_id}
        latest = sorted(by_id.values(), key=lambda other: other.at)[-RECENT_PROOF_COUNT:]
        return sum(other.outcome == proof.outcome for other in latest)
