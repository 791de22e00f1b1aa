"""The command that `hosts add` prints, against `serve` and `relay`, with a fake cuzk."""

import json
import re
from pathlib import Path

from tests.relay.harness import create_relay_deployment, start_relay
from tests.support.fake_cuzk import FakeCuzk, compute_expected_proof, make_prove_request, parse_prove_result
from tests.support.processes import kill_process_group, wait_until
from tests.worker.fakes import PYTHON


def test_printed_command_proves_across_restarts_until_host_is_removed(tmp_path):
    cuzk = FakeCuzk(tmp_path / "cuzk")
    (foreign_directory := tmp_path / "curio parameters").mkdir()
    (foreign_file := foreign_directory / "pce-porep-32g.bin").write_text("another cuzk's cache")
    sections = {
        "server": {"public_url": ""},
        "workload": cuzk.get_workload_settings(params_dir=str(foreign_directory)),
        "demand": {"source": "relay", "target_proofs_hr": 0},
        "timeouts": {"heartbeat": "8s", "abandoned": "3s"},
    }
    with create_relay_deployment(tmp_path, **sections) as deployment:

        def assert_proof_is_delivered(sector):
            request = make_prove_request(f"porep-1000-{sector}", sector=sector)
            result = parse_prove_result(deployment.prove(request, timeout=120, wait_for_ready=True))
            assert result.proof == compute_expected_proof(request)
            wait_until(lambda: get_host()["proofs"] == sector)

        def get_host():
            return deployment.http.get("/api/hosts").json()[0]

        def run_command():
            env = {"HOME": str(tmp_path / "home directory"), **cuzk.get_environment()}
            env["PATH"] = f"{Path(PYTHON).parent}:{env['PATH']}"
            return deployment.spawn_process("host", ["sh", "-c", command], env)

        relay, serve = start_relay(deployment), deployment.start_manager()
        added = deployment.run_cli("hosts", "add", "gpu1.lan", "--cost-per-hour", "0.25")
        (command,) = added.stdout.splitlines()
        assert "works only on the manager's machine" in added.stderr
        worker = run_command()
        wait_until(lambda: get_host()["state"] == "ready")
        assert_proof_is_delivered(1)
        assert Path(f"/proc/{cuzk.read_events('proved')[-1]['pid']}/oom_score_adj").read_text() == "1000\n"

        # A changed job is a new release, which the running worker must fetch by itself.
        for process in (serve, relay):
            kill_process_group(process)
        deployment.update_settings(workload={"cuzk_stall_timeout": "17m"})
        start_relay(deployment), deployment.start_manager()
        wait_until(lambda: "restarting the worker" in deployment.read_log("host"))
        assert_proof_is_delivered(2)

        kill_process_group(worker)
        worker = run_command()
        wait_until(lambda: deployment.read_log("host").count("starting run") == 3)
        assert_proof_is_delivered(3)
        assert re.search(r"gpu1.lan +ready +porep +\d+ +0.25 +3", deployment.run_cli("status").stdout)
        assert "starting benchmark" in deployment.run_cli("hosts", "logs", "gpu1.lan").stdout

        assert deployment.run_cli("hosts", "remove", "gpu1.lan").returncode == 0
        assert worker.wait(60) == 1
        assert deployment.run_cli("hosts", "add", "gpu1.lan").returncode == 0
        assert run_command().wait(60) == 1
        assert deployment.read_log("host").count("the manager refuses the token") == 2
        assert [host["state"] for host in json.loads(deployment.run_cli("hosts", "list", "--json").stdout)] == ["added"]
        assert not deployment.world.all_instances

    assert list(foreign_directory.iterdir()) == [foreign_file]
    for log_name in ("relay", "serve", "host"):
        assert "Traceback" not in deployment.read_log(log_name)
