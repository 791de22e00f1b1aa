"""Two `serve` processes on a real PostgreSQL."""

import os
import signal
from contextlib import contextmanager

import httpx2
import psycopg
import pytest
from websockets.sync.client import connect

from tests.relay.harness import create_relay_deployment, make_prove_response, start_relay, wait_for_workers
from tests.support.fake_cuzk import COMPLETED, FakeCuzk, compute_expected_proof, make_prove_request, parse_prove_result
from tests.support.fake_workers import (
    AcknowledgementRecorder,
    is_create_request,
    make_fixed_size_settings,
    run_fake_workers,
)
from tests.support.processes import create_deployment, kill_process_group, wait_until
from vastfleet.sim.emulator.wire import ConnectionDroppedError, NoResponseError


@contextmanager
def start_replica_pair(deployment, database_url):
    """Yield the leader's deployment and the follower's, each with its `process`."""
    deployment.update_settings(fleet={"database": database_url})
    deployment.process = deployment.start_manager()
    replica = deployment.create_replica("replica")
    replica.process = replica.start_manager()
    assert "Following the leader" in replica.read_log()
    yield deployment, replica
    assert "Traceback" not in deployment.read_log() + replica.read_log()


@contextmanager
def start_idle_replica_pair(tmp_path, database_url, instance_count, **sections):
    """The fleet launches nothing until `raise_target` is called."""
    with create_deployment(tmp_path, **make_fixed_size_settings(instance_count, **sections)) as deployment:
        deployment.update_settings(demand={"target_proofs_hr": 0})
        with start_replica_pair(deployment, database_url) as (_, replica):
            yield deployment, replica, AcknowledgementRecorder(deployment.emulator, instance_count)


def raise_target(deployment):
    deployment.http.patch("/api/settings", json={"target_proofs_hr": 500}).raise_for_status()


def test_follower_takes_over_when_leader_is_killed_during_create(tmp_path, database_url):
    with (
        start_idle_replica_pair(tmp_path, database_url, 2) as (deployment, replica, recorder),
        run_fake_workers(deployment.world, replica),
    ):

        def kill_leader(request, forward):
            response = forward(request)
            if not is_create_request(request):
                return response
            recorder.interceptor = None
            os.kill(deployment.process.pid, signal.SIGKILL)
            raise ConnectionDroppedError

        assert recorder.write_note(replica).is_success
        recorder.interceptor = kill_leader
        raise_target(replica)
        deployment.process.wait(60)

        # The follower holds the request during the failover, but it may time out on a slow machine.
        wait_until(lambda: recorder.write_note(replica).is_success)
        deployment.start_manager()

        recorder.assert_consistent(deployment)
        assert len(deployment.world.all_instances) == 2
        assert "Following the leader" in deployment.read_log()


def test_late_create_from_suspended_leader_is_destroyed_within_two_polls(tmp_path, database_url):
    with (
        start_idle_replica_pair(tmp_path, database_url, 1, timeouts={"boot": "10s"}) as (deployment, replica, recorder),
        run_fake_workers(deployment.world, replica) as running_ids,
    ):
        held_requests, list_counts_at_destroy = [], []

        def suspend_leader(request, forward):
            if request.method == "DELETE":
                list_counts_at_destroy.append(deployment.emulator.counts["list"])
            elif is_create_request(request) and not held_requests:
                held_requests.append(request)
                os.kill(deployment.process.pid, signal.SIGSTOP)
                raise NoResponseError
            return forward(request)

        recorder.interceptor = suspend_leader
        raise_target(replica)
        wait_until(lambda: running_ids, timeout_s=120)  # the new leader abandons the create and launches again
        recorder.assert_consistent(replica)
        (replacement_id,) = deployment.world.instances

        late_request = held_requests[0]
        headers = {"Authorization": late_request.authorization}
        url = late_request.origin + late_request.path
        httpx2.put(url, content=late_request.body, headers=headers, trust_env=False).raise_for_status()
        initial_list_count = deployment.emulator.counts["list"]
        wait_until(lambda: list_counts_at_destroy)
        os.kill(deployment.process.pid, signal.SIGCONT)  # only now, so that its listings are not counted

        wait_until(lambda: list(deployment.world.instances) == [replacement_id])
        assert list_counts_at_destroy[0] - initial_list_count <= 2
        wait_until(lambda: "Following the leader" in deployment.read_log())
        assert "no longer leads" in deployment.read_log()
        running = wait_until(lambda: deployment.get_instances("running"))
        assert [instance["vast_id"] for instance in running] == [replacement_id]
        assert len(deployment.world.all_instances) == 2


def test_follower_proxies_dashboard_and_takes_over_when_leader_stops(tmp_path, database_url):
    with start_idle_replica_pair(tmp_path, database_url, 1) as (deployment, replica, _):
        address = replica.sections["server"]["listen"]
        with httpx2.Client(base_url=f"http://{address}", trust_env=False, timeout=60) as browser:
            browser.get(replica.http.post("/api/login-link").json()["path"])
            page = browser.get("/fleet")
            assert page.status_code == 200
            cookie = "; ".join(f"{name}={value}" for name, value in browser.cookies.items())
            url = f"ws://{address}/_nicegui_ws/socket.io/?EIO=4&transport=websocket"
            with connect(
                url, origin=f"http://{address}", additional_headers={"Cookie": cookie}, proxy=None
            ) as websocket:
                assert '"sid"' in websocket.recv(60)

            deployment.process.terminate()

            assert deployment.process.wait(60) == 0
            assert wait_until(lambda: browser.get("/fleet").status_code == 200)
            assert "This replica leads" in replica.read_log()


def test_replica_with_different_secrets_is_rejected(tmp_path, database_url):
    with create_deployment(tmp_path, fleet={"database": database_url}, demand={"target_proofs_hr": 0}) as deployment:
        deployment.start_manager()
        replica = deployment.create_replica("replica")
        identity = replica.directory / "prover.identity"

        replica.env["VASTFLEET_TOKEN"] = "another"
        assert "same VASTFLEET_TOKEN" in replica.run_cli("serve").stderr
        identity.write_text('{"fleet_id": "0123456789ab", "secret": "other"}')
        assert "its own database" in replica.run_cli("serve").stderr
        identity.unlink()
        assert "prover.identity is missing" in replica.run_cli("serve").stderr
        assert not identity.exists()


@pytest.mark.parametrize("fault", ["block_connections", "freeze_processes"])
def test_leader_stops_spend_without_database_and_records_it_on_recovery(tmp_path, postgres, database_url, fault):
    with (
        start_idle_replica_pair(tmp_path, database_url, 1) as (deployment, replica, recorder),
        run_fake_workers(deployment.world, replica) as running_ids,
    ):
        raise_target(replica)
        wait_until(lambda: running_ids)
        (instance,) = deployment.world.instances.values()

        with getattr(postgres, fault)(database_url):
            assert recorder.write_note(replica).status_code == 503
            wait_until(lambda: "store_unavailable" in replica.get_alert_keys())
            with httpx2.Client(base_url=replica.http.base_url, trust_env=False, timeout=60) as browser:
                browser.get(replica.http.post("/api/login-link").json()["path"])
                assert "The database is unavailable" in browser.get("/").text
                assert str(instance.id) in browser.get("/fleet").raise_for_status().text
            instance.change_prices(gpu_dph=20)
            wait_until(lambda: not deployment.world.instances)
            assert replica.run_cli("shutdown").returncode == 0
            wait_until(lambda: '"shutting_down":true' in (replica.directory / "prover.marker").read_text())

        wait_until(lambda: "store_unavailable" not in replica.get_alert_keys())
        assert "destroyed" in [event["kind"] for event in replica.http.get("/api/events").json()]
        assert len(deployment.world.all_instances) == 1
        assert "no longer leads" not in deployment.read_log()


def test_leader_that_alone_lost_database_steps_down_and_hands_over_pause(tmp_path, postgres, database_url):
    role = database_url.rpartition("/")[2]
    with (
        psycopg.connect(database_url, autocommit=True) as admin,
        create_deployment(tmp_path, demand={"target_proofs_hr": 0}) as deployment,
    ):
        admin.execute(f"CREATE ROLE {role} LOGIN SUPERUSER PASSWORD 'throwaway'")
        deployment.update_settings(fleet={"database": postgres.get_url(role, user=role)})
        deployment.start_manager()
        replica = deployment.create_replica("replica", fleet={"database": database_url})
        replica.start_manager()

        admin.execute(f"ALTER ROLE {role} NOLOGIN")
        admin.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = %s", [role])
        deployment.http.post("/api/pause").raise_for_status()

        wait_until(lambda: "another replica has taken over" in deployment.read_log())
        assert wait_until(lambda: replica.http.get("/api/summary").json().get("paused"))


def test_leased_proof_survives_leader_failover_and_database_outage(tmp_path, postgres, database_url):
    requests = [
        make_prove_request(f"porep-1000-{sector}", bytes([sector]) * 2_000_000, sector=sector) for sector in range(2)
    ]
    with (
        create_relay_deployment(tmp_path, timeouts={"heartbeat": "3m"}) as relay_deployment,
        start_replica_pair(relay_deployment, database_url) as (deployment, replica),
    ):
        start_relay(deployment)
        (worker,) = wait_for_workers(deployment, 1)
        worker.http.base_url = f"http://{replica.sections['server']['worker_listen']}"
        worker.start()
        first = deployment.prove.future(requests[0], timeout=600)
        lease, request = worker.acquire_lease()
        assert request == requests[0]

        kill_process_group(deployment.process)
        second = deployment.prove.future(requests[1], timeout=600)

        assert wait_until(lambda: worker.submit_result(lease, make_prove_response(request)) == 200)
        with postgres.block_connections(database_url):
            assert worker.prove_next() == requests[1]
            results = [parse_prove_result(call.result(60)) for call in (first, second)]
        assert [(each.status, each.proof) for each in results] == [
            (COMPLETED, compute_expected_proof(request)) for request in requests
        ]
        wait_until(lambda: replica.http.get("/api/proofs").is_success)
        wait_until(lambda: sorted(row["sector"] for row in replica.http.get("/api/proofs").json()) == [0, 1])


def test_proofs_survive_failover_restart_and_new_port_without_public_url(tmp_path, database_url):
    cuzk = FakeCuzk(tmp_path / "cuzk", delay_s=600)
    requests = [
        make_prove_request(f"porep-1000-{sector}", bytes([sector]) * 2_000_000, sector=sector) for sector in range(2)
    ]
    sections = {
        "server": {"public_url": ""},
        "workload": cuzk.get_workload_settings(),
        "timeouts": {"heartbeat": "30s"},
    }
    with (
        create_relay_deployment(tmp_path, **sections) as relay_deployment,
        start_replica_pair(relay_deployment, database_url) as (deployment, replica),
    ):
        start_relay(deployment)
        instance_id = wait_until(lambda: deployment.get_instances("loading"))[0]["vast_id"]
        worker = deployment.start_container(instance_id, **cuzk.get_environment())
        first = deployment.prove.future(requests[0], timeout=600)
        wait_until(lambda: cuzk.read_events("proving"))

        deployment.process.terminate()
        wait_until(lambda: "This replica leads" in replica.read_log() and replica.http.get("/api/summary").is_success)
        assert replica.http.post("/api/pause").is_success
        replica.process.terminate()
        replica.process.wait(60)
        cuzk.set_options(delay_s=0)
        wait_until(lambda: cuzk.read_events("proved"))
        replica.update_settings(server={"public_url": "https://fleet.example.com"})  # only for later launches
        replica.start_manager()
        assert parse_prove_result(first.result(60)).proof == compute_expected_proof(requests[0])
        assert len(cuzk.read_events("proving")) == 1

        kill_process_group(worker)
        deployment.emulator.containers[instance_id].map_ports()
        deployment.start_container(instance_id, **cuzk.get_environment())
        second = deployment.prove.future(requests[1], timeout=600)
        assert parse_prove_result(second.result(90)).proof == compute_expected_proof(requests[1])


def test_shutdown_uses_leader_or_runs_standalone(tmp_path, postgres, database_url):
    with create_deployment(tmp_path, fleet={"database": database_url}, **make_fixed_size_settings(1)) as deployment:
        leader = deployment.start_manager()
        replica = deployment.create_replica("replica")  # where no `serve` runs
        wait_until(lambda: deployment.world.instances)

        assert replica.run_cli("shutdown").returncode == 0
        assert not deployment.world.instances
        assert deployment.http.get("/api/summary").json()["shut_down"]

        deployment.http.post("/api/resume")
        wait_until(lambda: deployment.world.instances)
        leader.terminate()
        leader.wait(60)
        with postgres.block_connections(database_url):
            without_database = replica.run_cli("shutdown")
        assert (without_database.returncode, deployment.world.instances) == (1, {})
        assert "would rent the fleet again" in without_database.stderr

        assert replica.run_cli("shutdown").returncode == 0
        deployment.start_manager()
        assert deployment.http.get("/api/summary").json()["paused"]


def test_restored_database_is_rejected_by_another_fleet(tmp_path, database_url):
    with create_deployment(tmp_path) as deployment:
        serve = deployment.start_manager()
        wait_until(lambda: deployment.get_instances("loading"))
        kill_process_group(serve)
        sqlite_path, instance_ids = deployment.directory / "vastfleet.db", list(deployment.world.instances)
        deployment.update_settings(fleet={"database": database_url})
        replica = deployment.create_replica("replica")
        identity = replica.directory / "prover.identity"

        identity.write_text('{"fleet_id": "0123456789ab", "secret": "other"}')
        assert "vastfleet.db belongs to fleet" in replica.run_cli("restore", sqlite_path).stderr
        assert "Is `vastfleet serve` running?" in deployment.run_cli("costs").stderr
        assert "with 1 instance" in deployment.run_cli("restore", sqlite_path).stdout
        for database in (database_url, f"sqlite:///{sqlite_path}"):
            replica.update_settings(fleet={"database": database})
            identity.write_text('{"fleet_id": "0123456789ab", "secret": "other"}')
            assert "its own database" in replica.run_cli("serve").stderr
            assert "by label only" in replica.run_cli("shutdown").stderr
            identity.unlink()
            assert "prover.identity is missing" in replica.run_cli("serve").stderr
            assert not identity.exists()

        assert list(deployment.world.instances) == instance_ids
        assert "Launches stay paused" in deployment.run_cli("shutdown").stdout
        assert not deployment.world.instances
