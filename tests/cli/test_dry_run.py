import json
import signal

import pytest

from tests.support.processes import create_deployment, kill_process_group, wait_until
from vastfleet.cli.dry_run import ReadOnlyProvider
from vastfleet.domain.provider import ProviderRejectedError
from vastfleet.providers.vast.client import VastClient


def test_dry_run_prints_plan_without_changing_provider_or_database(tmp_path):
    with create_deployment(tmp_path, demand={"target_proofs_hr": 10}) as deployment:
        serve = deployment.start_manager()
        wait_until(lambda: deployment.get_instances("loading"))
        kill_process_group(serve)
        deployment.update_settings(timeouts={"boot": "0.1s"})  # a real `serve` would now destroy that instance
        before = {file: file.read_bytes() for file in tmp_path.glob("vastfleet.db*")}
        deployment.emulator.counts.clear()
        log_file = tmp_path / "serve.log"

        dry_run = deployment.start_command("serve", "--dry-run")
        wait_until(lambda: "Would launch offer" in log_file.read_text())

        assert "ignores 1 instance of prover" in log_file.read_text()
        assert json.loads(deployment.run_cli("plan", "--json").stdout)["actions"]
        for command in (["launch", 5], ["plan", "--apply"], ["shutdown"]):
            assert "changes nothing" in deployment.run_cli(*command).stderr
        dry_run.send_signal(signal.SIGINT)
        assert dry_run.wait(60) == 0
        assert deployment.emulator.counts.keys() <= {"list", "search", "user", "charges"}
        assert deployment.emulator.counts["search"] == 1
        assert {file: file.read_bytes() for file in tmp_path.glob("vastfleet.db*")} == before


@pytest.mark.parametrize("method", ["create_instance", "start_instance", "stop_instance", "destroy_instance"])
async def test_read_only_provider_rejects_every_write(method):
    provider = ReadOnlyProvider(VastClient.__new__(VastClient))

    with pytest.raises(ProviderRejectedError, match="dry run"):
        await getattr(provider, method)(1)
