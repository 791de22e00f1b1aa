"""The commands that report on a running fleet, and `ssh`."""

import json
from unittest.mock import patch

from tests.support.processes import create_deployment, wait_until


def test_reports_describe_an_instance_and_ssh_connects_to_it(tmp_path):
    with create_deployment(tmp_path, workload={"ssh": True}, demand={"target_proofs_hr": 0}) as deployment:
        run_cli = deployment.run_cli
        deployment.start_manager()
        assert run_cli("machines").stdout == "No machine has been rented yet.\n"
        deployment.http.post("/api/deploy", json={"offer_id": 3})
        deployment.http.post("/api/directives", json={"kind": "avoid", "machine_id": 7, "reason": "slow \x1b[2Jdisk"})
        deployment.emulator.create_foreign_instance("prover:0123456789ab:0a0a")
        (instance,) = wait_until(lambda: deployment.get_instances("loading"))
        instance_id = instance["vast_id"]
        wait_until(lambda: deployment.http.get(f"/api/instances/{instance_id}").json()["ssh"])

        assert "avoid: slow disk" in run_cli("machines").stdout
        wait_until(lambda: "warning  Another fleet id" in run_cli("alerts").stdout)
        shown = run_cli("show", instance_id).stdout
        assert ("State      loading since" in shown, "Machine    3 Texas, US" in shown) == (True, True)
        assert shown.endswith(run_cli("events", "--instance", instance_id).stdout)
        assert len(json.loads(run_cli("events", "--limit", 2, "--json").stdout)) == 2
        newest = run_cli("actions", "--limit", 1)
        assert "avoid machine 7" in newest.stdout
        (earlier,) = json.loads(run_cli("actions", "--before", newest.stderr.split()[-1], "--json").stdout)
        assert (earlier["action"].startswith("launch offer 3"), earlier["user"]) == (True, "operator")
        assert "this fleet has no instance 5" in run_cli("show", 5).stderr

        viewer = json.loads(run_cli("tokens", "create", "support", "--role", "viewer", "--json").stdout)
        with patch.dict(deployment.env, VASTFLEET_TOKEN=viewer["token"]):
            assert "support has the viewer role" in run_cli("shutdown", "--yes").stderr
        assert run_cli("tokens", "revoke", "support").stdout == "Revoked support.\n"

        (ssh := tmp_path / "ssh").write_text('#!/bin/sh\necho "$@"')
        ssh.chmod(0o755)
        deployment.env["PATH"] = str(tmp_path)
        port = 10_000 + instance_id % 30_000
        assert run_cli("ssh", instance_id, "uptime").stdout == f"-a -x -p {port} root@ssh.example.com -- uptime\n"

        deployment.http.post("/api/kill", json={"vast_id": instance_id})
        wait_until(lambda: "State      destroyed" in run_cli("show", instance_id).stdout)
        assert "avoid until 20" in run_cli("machines").stdout
        assert "its container is not running" in run_cli("ssh", instance_id).stderr
        rows = json.loads(run_cli("costs", "--by", "instance", "--json").stdout)["rows"]
        assert [row["key"] for row in rows] == [str(instance_id)]
