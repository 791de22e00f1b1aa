"""`serve` with instances that it connects to, and with others that connect to it."""

from tests.support.processes import create_deployment, kill_process_group, wait_until
from vastfleet.sim.world import Phase


def test_instances_survive_removal_of_public_url_and_restart_on_new_port(tmp_path):
    with create_deployment(tmp_path, fleet={"pilot": "operator"}) as deployment:

        def start_instance(offer_id):
            wait_until(lambda: deployment.http.post("/api/deploy", json={"offer_id": offer_id}).is_success)
            instance_id = wait_until(lambda: deployment.get_instances("loading"))[0]["vast_id"]
            return instance_id, start_worker(instance_id)

        def start_worker(instance_id):
            process = deployment.start_container(instance_id)
            wait_for_proof(instance_id)
            return process

        def wait_for_proof(instance_id):
            def get_proof_count():
                return deployment.http.get(f"/api/instances/{instance_id}").json()["proofs"]

            initial_count = get_proof_count()
            wait_until(lambda: get_proof_count() > initial_count)

        manager = deployment.start_manager()
        connecting_id, _ = start_instance(1)
        kill_process_group(manager)
        deployment.update_settings(server={"public_url": ""})
        deployment.start_manager()
        dialed_id, worker = start_instance(2)
        containers = deployment.emulator.containers
        assert [len(containers[each].host_ports) for each in (connecting_id, dialed_id)] == [0, 1]

        assert deployment.run_cli("drain", dialed_id).returncode == 0
        wait_until(lambda: deployment.world.instances[dialed_id].phase is Phase.STOPPED)
        kill_process_group(worker)
        containers[dialed_id].map_ports()
        assert deployment.run_cli("start", dialed_id, "--yes").returncode == 0
        start_worker(dialed_id)

        wait_for_proof(connecting_id)
        assert {each["vast_id"] for each in deployment.get_instances("running")} == {connecting_id, dialed_id}
