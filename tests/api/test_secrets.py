"""No secret reaches a log, an event, a prompt or a response, even if a worker or the model server echoes it."""

import json

from tests.support.fake_llm import FakeLlm, make_error_response, make_text_response, make_tool_call
from tests.support.processes import create_deployment, wait_until
from tests.support.simulation import TOKEN
from vastfleet.config.directory import ConfigDirectory

SECRETS = {
    "VASTFLEET_LLM_API_KEY": "sk-model-9f27c1",
    "VASTFLEET_IMAGE_LOGIN": "-u puller -p registry-5d81aa registry.example.com",
    "VASTFLEET_NOTIFY": "json://127.0.0.1:1/hook-77ab03",
}
SECRET_PARTS = ["sk-model-9f27c1", "registry-5d81aa", "hook-77ab03"]


def test_secrets_appear_in_no_output(tmp_path):
    llm = FakeLlm()
    with (
        llm.serve_http() as base_url,
        create_deployment(tmp_path, agent={"base_url": base_url, "debounce": "1h"}) as deployment,
    ):
        deployment.update_settings(workload={"image": "registry.example.com/job:1", "run": "env; sleep 600"})
        deployment.env |= SECRETS
        deployment.start_manager()
        instance = wait_until(deployment.get_instances)[0]
        deployment.start_container(instance["vast_id"])
        wait_until(lambda: "VASTFLEET_URL=" in deployment.http.get(f"/api/instance-logs/{instance['uuid']}").text)
        llm.queued_responses.extend(
            [
                make_tool_call("diagnose_instance", instance_id=instance["vast_id"]),
                make_text_response("Fine."),
                make_error_response(401, "bad key sk-model-9f27c1"),
            ]
        )
        assert "Fine." in deployment.run_cli("say", "Look at it.").stdout
        deployment.run_cli("say", "And again.")
        deployment.emulator.faults.outage.fire_always()
        wait_until(lambda: "listing_unknown" in deployment.http.get("/api/alerts").text)

        paths = deployment.http.get("/openapi.json").json()["paths"]
        readable = [path.replace("{uuid}", instance["uuid"]) for path in paths if "get" in paths[path]]
        written = [tmp_path / "serve.log", *tmp_path.glob("vastfleet.db*")]
        outputs = {path: deployment.http.get(path).text for path in readable}
        outputs |= {path.name: path.read_text(errors="replace") for path in written}
        outputs["prompts"] = json.dumps(llm.requests)
        identity = ConfigDirectory.from_file(deployment.config_path).read_identity()
        secrets = [
            *SECRET_PARTS,
            TOKEN,
            deployment.emulator.key,
            identity.secret,
            identity.create_token(instance["uuid"]),
        ]

    assert [(name, secret) for name, text in outputs.items() for secret in secrets if secret in text] == []
