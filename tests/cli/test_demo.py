import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest

from tests.support.fake_llm import FakeLlm, get_prompt, get_tool_results, make_text_response, make_tool_call
from tests.support.forkserver import ForkedProcess
from tests.support.processes import kill_process_group, wait_until
from tests.support.requirements import RECORDINGS_DIRECTORY, requires_recordings


@pytest.fixture
def start_command(tmp_path):
    """Start a command in an empty directory, and return the process and its stdout and stderr files."""
    (tmp_path / "home").mkdir()
    processes = []

    def start_command(*arguments):
        stdout, stderr = (tmp_path / f"{len(processes)}.{name}" for name in ("out", "err"))
        stdout.touch()
        processes.append(ForkedProcess([*map(str, arguments)], dict(os.environ), tmp_path / "home", stdout, stderr))
        return processes[-1], stdout, stderr

    yield start_command
    for process in processes:
        kill_process_group(process)


def test_timed_demo_prints_events_without_importing_the_dashboard():
    command = [sys.executable, "-X", "importtime", "-m", "vastfleet", "demo", "--for", "3h", "--target", "60"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, check=True)

    assert "is running" in result.stdout
    assert "proofs for $" in result.stdout.splitlines()[-2]
    assert "vastfleet.cli.demo" in result.stderr
    assert "nicegui" not in result.stderr


@requires_recordings
def test_demo_reaches_target_on_recorded_market_despite_failed_launches(start_command):
    market = RECORDINGS_DIRECTORY / "markets/2024-11-05-full.json"
    demo, stdout, _ = start_command("demo", "--market", market, "--for", "6h", "--json")
    assert demo.wait(300) == 0
    result = json.loads(stdout.read_text())

    assert result["reached_target_after_s"] is not None
    assert result["duds"] > 0
    assert result["proofs"] > 1500


def test_live_demo_serves_history_by_login_link_and_leaves_no_files(start_command, tmp_path):
    demo, stdout, _ = start_command("demo", "--target", 40, "--history", "30m")
    first_link = wait_until(lambda: re.search(r"http://\S+code=\S+", stdout.read_text()), timeout_s=300)[0]
    assert "--agent-url" in stdout.read_text()
    config_path = Path(re.search(r"--config (\S+)", stdout.read_text())[1])
    dashboard_process, link_file, _ = start_command("dashboard", "--config", config_path)
    assert dashboard_process.wait(120) == 0

    for link in (first_link, link_file.read_text().strip()):
        with httpx2.Client(follow_redirects=True, trust_env=False, timeout=120) as browser:
            overview, agent_page = browser.get(link).text, browser.get(httpx2.URL(link).join("/agent")).text
        assert "vastfleet demo --agent-url URL" in agent_page
        assert "Demand and capacity" in overview
        assert overview.count("No data yet.") <= 1  # the cost chart is empty until the first proof
    demo.send_signal(signal.SIGINT)
    assert demo.wait(120) == 0
    assert not config_path.parent.exists()
    assert list((tmp_path / "home").iterdir()) == []


@pytest.mark.parametrize(
    ("option", "value"), [("--for", "6"), ("--history", "x"), ("--market", __file__), ("--agent-model", "m")]
)
def test_invalid_option_is_named_in_the_error(start_command, option, value):
    demo, stdout, stderr = start_command("demo", option, value)

    assert (demo.wait(120), stdout.read_text()) == (1, "")
    assert stderr.read_text().startswith(f"Error: {option}")


def test_live_demo_runs_the_real_agent_and_its_proposal_can_be_approved(start_command):
    def respond(request):
        if results := get_tool_results(request):
            return make_text_response(results[0])
        is_requested = get_prompt(request).endswith("Pause.")
        return make_tool_call("set_fleet_mode", mode="paused") if is_requested else make_text_response("All is well.")

    with FakeLlm(default_response=respond).serve_http() as url:
        demo, stdout, _ = start_command("demo", "--target", 40, "--history", "30m", "--agent-url", url)
        wait_until(lambda: "code=" in stdout.read_text(), timeout_s=300)
        config_path = re.search(r"--config (\S+)", stdout.read_text())[1]
        say_process, reply, _ = start_command("say", "--config", config_path, "Pause.")
        assert say_process.wait(120) == 0
        proposal_id = re.search(r"- (\w+): change the fleet's mode from running to paused", reply.read_text())[1]
        assert start_command("approve", "--config", config_path, proposal_id)[0].wait(120) == 0
        wait_until(lambda: "paused launches" in stdout.read_text())
        demo.send_signal(signal.SIGINT)
        assert demo.wait(120) == 0
