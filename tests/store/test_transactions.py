"""Related changes are stored together or not at all, whichever write the process crashes after."""

from contextlib import suppress
from functools import partial

import pytest

from tests.support.simulation import simulate_fleet, start_running_fleet
from vastfleet.control.services.proofs import ProofService
from vastfleet.domain.instance import InstanceState
from vastfleet.domain.proof import Proof
from vastfleet.sim.chaos.fakes import CrashingStore
from vastfleet.store.engines import StoreUnavailableError
from vastfleet.store.repositories.proofs import ProofRepository


def crash_at_next_write(store, operation, *, after):
    store.schedule_crash(0, after_write=after, on_crash=lambda: None)
    with suppress(StoreUnavailableError):  # a change that starts no spending waits in the backlog instead
        operation()
    assert store.database.failure == "the manager crashed"
    store.database.failure = None  # as in a new process


@pytest.mark.parametrize(
    ("operation", "expected_stances", "expected_directives"),
    [
        (lambda notes, _: notes.add_note(7, "Fast.", "prefer"), {"avoid", "prefer"}, ["prefer"]),
        (lambda notes, note: notes.edit_note(note.id, "Fast.", "prefer"), {"prefer"}, ["prefer"]),
        (lambda notes, note: notes.edit_note(note.id, "Repaired.", "neutral"), {"neutral"}, []),
        (lambda notes, note: notes.edit_note(note.id, "Repaired.", None), {None}, []),
        (lambda notes, note: notes.delete_note(note.id), set(), []),
    ],
    ids=["add", "edit", "edit to neutral", "remove stance", "delete"],
)
async def test_note_and_directive_are_stored_in_one_write(operation, expected_stances, expected_directives):
    store = CrashingStore()
    async with simulate_fleet(store=store) as sim:
        note = sim.controller.notes.add_note(7, "Slow.", "avoid")
        crash_at_next_write(store, lambda: operation(sim.controller.notes, note), after=True)

        assert {note.stance for note in store.get_notes()} == expected_stances
        assert [directive.kind for directive in store.get_directives()] == expected_directives


@pytest.mark.parametrize("after", [False, True])
async def test_rejected_proofs_are_penalised_once_despite_crashes(after):
    store = CrashingStore()
    async with start_running_fleet(1, store=store) as sim:
        instance = sim.running[0]
        machine_id = instance.offer.machine_id

        def record_proof(proof):
            service = ProofService(sim.controller.state, sim.controller.actions, ProofRepository(store.database))
            service.record_proofs([proof])

        for sector in (1, 2):
            proof = Proof(
                id=f"lease{sector}",
                at=sim.snapshot.now,
                launch_id=instance.launch_id,
                machine_id=machine_id,
                request_id=f"porep-1000-{sector}",
                kind="porep",
                market=False,
                miner=1000,
                sector=sector,
                seconds=90,
                outcome="rejected",
            )
            crash_at_next_write(store, partial(record_proof, proof), after=after)
            await sim.restart_manager()
            record_proof(proof)  # the relay repeats a proof until the manager acknowledges it

        assert len(sim.get_events("proof_rejected")) == 2
        assert store.find_instance(instance.launch_id).state is InstanceState.KILLED
        reasons = [failure.reason.split()[0] for failure in sim.snapshot.machines[machine_id].failures]
        assert reasons == ["porep-1000-1", "porep-1000-2", "2"]
