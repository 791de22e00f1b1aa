"""The proofs that the manager stores, and the penalties for bad ones."""

from dataclasses import replace
from types import SimpleNamespace

from tests.support.simulation import start_running_fleet
from vastfleet.common.units import HOUR, MINUTE
from vastfleet.control.services.proofs import ProofService
from vastfleet.control.tasks.dispatch import RelayAdapter
from vastfleet.domain.instance import InstanceState
from vastfleet.domain.proof import INVALID_PROOF, Proof
from vastfleet.relay.messages import SyncResponse, SyncResponseMessage
from vastfleet.store.repositories.proofs import ProofRepository


def create_proof_service(sim):
    proofs = ProofRepository(sim.store.database)
    return ProofService(sim.controller.state, sim.controller.actions, proofs), proofs


def make_proof(instance, sector, now, kind="porep"):

    return Proof(
        id=f"lease{sector}",
        at=now,
        request_id=f"{kind}-1000-{sector}",
        kind=kind,
        market=False,
        seconds=90,
        launch_id=instance.launch_id,
        machine_id=instance.offer.machine_id,
        miner=1000,
        sector=sector,
    )


async def test_first_rejection_penalizes_machine_and_second_destroys_instance():
    async with start_running_fleet(2) as sim:
        (service, proofs), instance, now = create_proof_service(sim), sim.running[0], sim.snapshot.now
        machine_id, delivered = instance.offer.machine_id, [make_proof(instance, sector, now) for sector in range(5)]
        service.record_proofs(delivered)
        assert proofs.get_proven_machine_ids([machine_id], now) == set()
        assert proofs.get_proven_machine_ids([machine_id], now + HOUR) == {machine_id}

        for _ in range(2):  # as after a restart of `serve`
            service.record_proofs([*delivered, replace(delivered[0], outcome="rejected")])
        assert (service.count_delivered_proofs(instance.launch_id), len(sim.get_events("proof_rejected"))) == (5, 1)
        assert not proofs.get_proven_machine_ids([machine_id], now + HOUR)
        assert sim.snapshot.machines[machine_id].penalized_until > now
        assert sim.get_instance(instance.launch_id).state is InstanceState.RUNNING

        service.record_proofs([replace(delivered[1], outcome="rejected")])
        assert "2 of its latest proofs were bad" in sim.get_instance(instance.launch_id).kill_reason


async def test_one_fast_proof_destroys_instance_if_invalid_but_not_if_requested_again():
    async with start_running_fleet(1) as sim:
        (service, _), (instance,) = create_proof_service(sim), sim.running
        proof = replace(make_proof(instance, 1, sim.snapshot.now), seconds=0.1, outcome="rejected")
        service.record_proofs([replace(proof, reason="Curio requested it again")])
        assert sim.get_instance(instance.launch_id).kill_reason is None

        service.record_proofs([replace(proof, id="lease2", reason=INVALID_PROOF)])
        assert "after only 0.1 s" in sim.get_instance(instance.launch_id).kill_reason


async def test_failed_submission_marks_proof_suspect_without_penalty():
    async with start_running_fleet(2) as sim:
        (service, proofs), instances, now = create_proof_service(sim), sim.running, sim.snapshot.now
        service.record_proofs([make_proof(instances[sector % 2], sector, now, "snap") for sector in range(5)])
        failed = {f"snap-1000-{sector}": "exit code 16" for sector in (0, 1, 2, 3, 99)}
        service.flag_failed_snaps(failed)
        assert len(proofs.find_proofs(10, outcome="suspect")) == 4
        assert len(sim.running) == 2
        assert not any(machine_id.failures for machine_id in sim.snapshot.machines.values())

        service.flag_failed_snaps(failed | {"snap-1000-4": "exit code 16"})
        (alert,) = service.get_alert_conditions(sim.snapshot)
        assert alert.message.startswith(instances[0].name)
        assert "snap-1000-4 may be wrong (its submission failed: exit code 16)" in alert.message


async def test_suspect_worker_is_destroyed_without_penalty():
    suspect_workers = {}

    async def sync_state(_):
        return SyncResponse(run_id="run-1", suspect_workers=suspect_workers)

    async with start_running_fleet(1, options={"relay": RelayAdapter(SimpleNamespace(sync_state=sync_state))}) as sim:
        (instance,) = sim.running
        suspect_workers[instance.launch_id] = "the Snap proof failed verification"
        await sim.run_for(5)
        assert "failed verification" in sim.get_instance(instance.launch_id).kill_reason
        assert not sim.snapshot.machines[instance.offer.machine_id].failures


async def test_relay_of_release_0_1_0_raises_alert_and_its_wrong_kind_leases_destroy_no_instance():
    document = {"run": "run-1", "requests": [], "proofs": [], "through": 0, "broken": {}}

    async def sync_state(_):
        return SyncResponseMessage.model_validate(document).to_response()

    async with start_running_fleet(1, options={"relay": RelayAdapter(SimpleNamespace(sync_state=sync_state))}) as sim:
        (instance,) = sim.running
        sim.controller.state.commit(replace(instance, proof_kind="porep"))
        document["broken"][instance.launch_id] = "cuzk did not respond"
        await sim.run_for(MINUTE)
        assert sim.get_instance(instance.launch_id).state is InstanceState.RUNNING
        assert "relay_outdated" in sim.alerts

        document["suspect_workers"] = {}
        await sim.run_for(5)
        assert "fails every proof" in sim.get_instance(instance.launch_id).kill_reason
