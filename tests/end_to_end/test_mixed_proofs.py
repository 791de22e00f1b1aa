"""PoRep and Snap calls through real `relay`, `serve` and worker processes, to a fake cuzk with a memory budget."""

import grpc
import pytest

from tests.relay.harness import create_relay_deployment, start_relay
from tests.support.fake_cuzk import (
    COMPLETED,
    POREP,
    SNAP,
    FakeCuzk,
    compute_expected_proof,
    make_prove_request,
    parse_prove_result,
)
from tests.support.processes import wait_until
from tests.support.simulation import make_offers

POREP_64_GIB = 9
DEMAND = {"source": "relay", "target_proofs_hr": 0, "max_wait": "10m"}


def make_requests(count, snap_interval):
    kinds = [("snap", SNAP) if sector % snap_interval == 1 else ("porep", POREP) for sector in range(count)]
    return [
        make_prove_request(f"{name}-1000-{sector}", kind=kind, sector=sector)
        for sector, (name, kind) in enumerate(kinds)
    ]


def start_next_instance(deployment, cuzk):
    (instance,) = wait_until(lambda: deployment.get_instances("loading"))
    deployment.start_container(instance["vast_id"], **cuzk.get_environment())
    return instance["vast_id"]


def assert_valid_proofs(calls, requests):
    results = [parse_prove_result(call.result(180)) for call in calls]
    assert [(result.status, result.proof) for result in results] == [
        (COMPLETED, compute_expected_proof(request)) for request in requests
    ]


@pytest.mark.parametrize(("ram_gib", "budget"), [(128, "99GiB"), (256, "183GiB"), (512, "351GiB")])
def test_one_instance_delivers_200_mixed_proofs_without_stalling(tmp_path, ram_gib, budget):
    cuzk = FakeCuzk(tmp_path / "cuzk", ram_gib=ram_gib, time_scale=0.0002)
    requests = make_requests(200, snap_interval=5)
    with create_relay_deployment(
        tmp_path,
        offers=make_offers(cpu_ram=ram_gib * 1024),
        workload=cuzk.get_workload_settings(),
        demand=DEMAND,
        limits={"max_instances": 1},
        relay={"confirmation_delay": "0.001s"},  # the fake cuzk is thousands of times faster than a real one
    ) as deployment:
        start_relay(deployment)
        deployment.start_manager()
        calls = [deployment.prove.future(request, timeout=8 * 3600) for request in requests]
        start_next_instance(deployment, cuzk)
        assert_valid_proofs(calls, requests)
        assert len(deployment.world.all_instances) == 1

    # One daemon for each kind, and each proof computed once, so nothing hung, crashed or was retried.
    assert [event["settings"]["memory"]["total_budget"] for event in cuzk.read_events("cuzk")] == [budget] * 2
    assert len(cuzk.read_events("proving")) == len(requests)
    assert not cuzk.read_events("oom")


def test_64_gib_request_rents_nothing_and_invalid_snap_is_proved_again_elsewhere(tmp_path):
    faulty_cuzk = FakeCuzk(tmp_path / "faulty", fault="flipped_bit")
    healthy_cuzk = FakeCuzk(tmp_path / "healthy")
    request = make_prove_request("snap-1000-1", kind=SNAP)
    with create_relay_deployment(tmp_path, workload=healthy_cuzk.get_workload_settings(), demand=DEMAND) as deployment:
        start_relay(deployment)
        deployment.start_manager()
        with pytest.raises(grpc.RpcError, match="64 GiB") as error:
            deployment.prove(make_prove_request("porep-1000-2", registered_proof=POREP_64_GIB), timeout=30)
        assert error.value.code() is grpc.StatusCode.INVALID_ARGUMENT
        assert not deployment.world.all_instances

        call = deployment.prove.future(request, timeout=8 * 3600)
        start_next_instance(deployment, faulty_cuzk)
        wait_until(lambda: faulty_cuzk.read_events("proved"))
        deployment.http.patch("/api/settings", json={"target_proofs_hr": 70}).raise_for_status()
        start_next_instance(deployment, healthy_cuzk)
        assert_valid_proofs([call], [request])
        assert len(healthy_cuzk.read_events("proved")) == 1
        assert {instance.disk_gb for instance in deployment.world.instances.values()} == {90}
