"""An instance that release 0.1.0 launched, with its start script and worker, works with this manager."""

import hashlib
import io
import json
import shutil
import zipfile
from contextlib import closing
from pathlib import Path

from tests.contracts.stored_records import make_instance
from tests.relay.harness import create_relay_deployment, start_relay
from tests.support.fake_cuzk import COMPLETED, FakeCuzk, compute_expected_proof, make_prove_request, parse_prove_result
from tests.support.processes import create_deployment, wait_until
from vastfleet.config.directory import ConfigDirectory
from vastfleet.domain.instance import BilledUsage, InstanceState
from vastfleet.domain.release import Release
from vastfleet.sim.world import Phase
from vastfleet.store.store import Store

FIXTURES = Path(__file__).parent / "release_0_1_0"
# In this control mode, the manager does not replace an instance for its outdated release.
OPERATOR_MODE = {"pilot": "operator"}
STARTUP_STATES = ["registered", "params_done", "bench_done", "running"]


def build_released_bundle(**job_changes):
    """Return the released bundle with `job_changes` applied to its `job.json`."""
    output = io.BytesIO()
    with zipfile.ZipFile(FIXTURES / "worker.pyz") as released, zipfile.ZipFile(output, "w") as bundle:
        members = {name: released.read(name) for name in released.namelist()}
        members["job.json"] = json.dumps(json.loads(members["job.json"]) | job_changes)
        for name, content in members.items():
            bundle.writestr(name, content)
    return output.getvalue()


def add_released_instance(deployment, bundle):
    """Create the provider instance and the stored record that a launch by release 0.1.0 leaves."""
    shutil.copy(FIXTURES / "identity.json", deployment.directory / "prover.identity")
    identity = ConfigDirectory.from_file(deployment.config_path).read_identity()
    now, bundle_sha256 = deployment.world.now, hashlib.sha256(bundle).hexdigest()
    instance = make_instance(
        1,
        InstanceState.LOADING,
        state_since=now,
        entered_at={InstanceState.LOADING: now},
        sent_at=now,
        usage=BilledUsage(until=now),
        release=Release(image="example/job:1", worker_sha256=bundle_sha256),
    )
    with closing(Store(f"sqlite:///{deployment.directory}/vastfleet.db")) as store:
        store.save_bundle(bundle_sha256, bundle)
        store.save_changes([instance])
    environment = {
        "VASTFLEET_URL": deployment.sections["server"]["public_url"],
        "VASTFLEET_WORKER_TOKEN": identity.create_token(instance.launch_id),
        "VASTFLEET_WORKER_SHA256": bundle_sha256,
        "VASTFLEET_VAST_URL": deployment.sections["vast"]["url"],
        "VASTFLEET_ABANDONED_S": "7200",
    }
    deployment.world.create_instance(
        instance.offer.machine_id, label=identity.build_label("prover", instance.launch_id), env=environment
    )
    container = deployment.emulator.containers[instance.provider_instance_id]
    container.onstart, container.args = "sh", ["-c", (FIXTURES / "start.sh").read_text()]
    return instance


def get_instance_json(deployment):
    (instance_json,) = deployment.get_instances()
    return instance_json


def get_log_text(deployment, instance):
    return deployment.http.get(f"/api/instance-logs/{instance.launch_id}").text


def list_transitions(deployment):
    events = deployment.http.get("/api/events").json()
    return [event["data"]["to"] for event in events if event["kind"] == "transition"]


def test_custom_worker_completes_every_step_through_drain_and_destroy(tmp_path):
    with create_deployment(tmp_path, fleet=OPERATOR_MODE) as deployment:
        instance = add_released_instance(deployment, (FIXTURES / "worker.pyz").read_bytes())
        deployment.start_manager()

        deployment.start_container(instance.provider_instance_id)

        wait_until(lambda: get_instance_json(deployment)["proofs"])
        assert get_instance_json(deployment)["bench_rate"] == 42
        wait_until(lambda: "fetching parameters" in get_log_text(deployment, instance))

        deployment.http.post("/api/drain", json={"vast_id": instance.provider_instance_id}).raise_for_status()
        wait_until(lambda: deployment.world.instances[instance.provider_instance_id].phase is Phase.STOPPED)
        wait_until(lambda: "finished cleanly" in get_log_text(deployment, instance))
        deployment.http.post("/api/kill", json={"vast_id": instance.provider_instance_id}).raise_for_status()
        wait_until(lambda: not deployment.world.instances)

        assert list_transitions(deployment) == [*STARTUP_STATES, "draining", "stopped", "killed"]


def test_worker_failure_report_destroys_instance(tmp_path):
    with create_deployment(tmp_path, fleet=OPERATOR_MODE) as deployment:
        instance = add_released_instance(deployment, build_released_bundle(min_ram_gb=1e6))
        deployment.start_manager()

        deployment.start_container(instance.provider_instance_id)

        wait_until(lambda: get_instance_json(deployment)["destroyed_at"])
        assert "RAM" in get_instance_json(deployment)["kill_reason"]


def test_relay_worker_delivers_restarts_and_renews_leases(tmp_path):
    fake_cuzk = FakeCuzk(tmp_path / "cuzk")
    workload = fake_cuzk.get_workload_settings()
    job = json.loads((FIXTURES / "relay_job.json").read_text())
    job |= {"benchmark_input": workload["benchmark_input"], "cuzk_memory_share": 0.75}  # a budget that fits a proof
    with create_relay_deployment(
        tmp_path, fleet=OPERATOR_MODE, workload=workload, demand={"source": "relay"}
    ) as deployment:
        instance = add_released_instance(deployment, build_released_bundle(**job))
        start_relay(deployment)
        deployment.start_manager()
        deployment.start_container(instance.provider_instance_id, **fake_cuzk.get_environment())
        request = make_prove_request("porep-1000-1")

        result = parse_prove_result(deployment.prove.future(request, timeout=3600).result(120))

        assert (result.status, result.proof) == (COMPLETED, compute_expected_proof(request))

        deployment.http.post("/api/restart", json={"vast_id": instance.provider_instance_id}).raise_for_status()
        wait_until(lambda: get_log_text(deployment, instance).count("starting run") == 2)
        assert list_transitions(deployment) == STARTUP_STATES

        # Only the response to a renewal tells the worker that a lease is cancelled.
        fake_cuzk.set_options(delay_s=600)
        call = deployment.prove.future(make_prove_request("porep-1000-2", sector=2), timeout=3600)
        wait_until(lambda: len(fake_cuzk.read_events("proving")) == 2 and get_instance_json(deployment)["busy"])
        call.cancel()
        wait_until(lambda: not get_instance_json(deployment)["busy"])
