"""The relay with Curio's database, through real `serve` and `relay` processes."""

from tests.demand.fake_curio import FakeCurioDatabase, get_epoch
from tests.relay.harness import create_relay_deployment, start_relay, wait_for_workers
from tests.support.fake_cuzk import SNAP, make_prove_request
from tests.support.processes import wait_until
from vastfleet.common.units import HOUR


def test_deal_is_leased_first_and_failed_submission_marks_proof_suspect(tmp_path, database_url):
    sections = {"demand": {"source": "curio", "url": database_url}, "timeouts": {"heartbeat": "10m"}}
    with FakeCurioDatabase(database_url) as cluster, create_relay_deployment(tmp_path, **sections) as deployment:
        plain, deal, _without_a_call = cluster.add_snap(), cluster.add_snap(), cluster.add_porep()
        cluster.insert_row("sectors_snap_initial_pieces", sector_number=deal, direct_start_epoch=get_epoch(3 * HOUR))
        start_relay(deployment)
        requests = [make_prove_request(f"snap-1000-{n}", kind=SNAP, sector=n) for n in (plain, deal)]
        calls = [deployment.prove.future(request) for request in requests]
        deployment.start_manager()
        (worker,) = wait_for_workers(deployment, 1)
        assert deployment.http.get("/api/demand").json()["queued"] == 3

        def has_deal_deadline():
            reading = deployment.http.get(f"{deployment.control}/reading").json()
            return any(deadline < 1e10 for _, _, deadline in reading["backlog"])

        wait_until(has_deal_deadline)
        assert worker.start().prove_next() == requests[1]
        calls[1].result(30)

        wait_until(lambda: deployment.http.get("/api/proofs").json())
        cluster.insert_row("message_waits", signed_message_cid="bafy", executed_rcpt_exitcode=16)
        submitted = "UPDATE sectors_snap_pipeline SET after_prove = true, prove_msg_cid = 'bafy'"
        cluster.execute_sql(f"{submitted} WHERE sector_number = %s", deal)
        (proof,) = wait_until(lambda: deployment.http.get("/api/proofs?outcome=suspect").json(), timeout_s=20)
        assert (proof["uuid"], proof["sector"]) == (worker.launch_id, deal)
