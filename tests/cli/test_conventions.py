"""Conventions that every command follows at a terminal, in a pipe and in a script."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import typer.main
from typer.testing import CliRunner

from tests.docs.reference import list_commands
from tests.support.processes import create_deployment, kill_process_group, wait_until
from vastfleet.cli.help import COMMANDS_BY_TASK
from vastfleet.cli.main import app
from vastfleet.cli.render_history import format_event

COMMANDS = list_commands()
# These run until stopped, or print one thing that is not a report.
NON_REPORT_COMMANDS = {
    "serve",
    "relay",
    "mcp",
    "init",
    "curio-layer",
    "dashboard",
    "shutdown",
    "backup",
    "restore",
    "ssh",
    "image build",
}
SLOW_IMPORTS = ("pydantic", "rich", "httpx2", "numpy", "sqlalchemy", "fastapi")


def get_commands_with(flag):
    return {name for name, command in COMMANDS.items() if any(flag in parameter.opts for parameter in command.params)}


def test_reports_accept_json_and_commands_that_spend_or_destroy_accept_yes():
    assert COMMANDS.keys() - get_commands_with("--json") <= NON_REPORT_COMMANDS
    assert get_commands_with("--yes") >= {"launch", "start", "destroy", "drain", "plan", "trial", "shutdown"}


@pytest.mark.parametrize("command", [["pause"], ["resume"], ["set", "max_instances=1"]])
def test_blank_end_time_is_rejected(command):
    assert "--until is empty" in str(CliRunner().invoke(app, [*command, "--until", " "]).exception)


@pytest.mark.parametrize("command", [["tokens", "create", "a", "--role", "Viewer"], ["note", "1", "--stance", "AVOID"]])
def test_choices_ignore_case(command):
    assert "missing.toml" in str(CliRunner().invoke(app, [*command, "--config", "missing.toml"]).exception)


def test_events_name_the_actor_as_the_dashboard_does():
    event = {"at": 0, "actor": "upkeep", "data": {}, "message": "Done"}
    assert format_event(event).split()[-2:] == ["maintenance", "Done"]


def test_help_lists_every_command_under_one_task():
    help_text = CliRunner().invoke(app, ["--help"]).output
    sections = {task: help_text.partition(f"\n{task}:\n")[2].partition("\n\n")[0] for task in COMMANDS_BY_TASK}
    listed = [name for section in sections.values() for name in re.findall(r"^  (\S+)", section, re.MULTILINE)]
    assert sorted(listed) == sorted(typer.main.get_command(app).commands)


def get_imported_modules(*arguments, **options):
    command = [sys.executable, "-X", "importtime", "-m", "vastfleet", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=True, **options)
    return {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}


def test_help_imports_no_slow_library():
    assert get_imported_modules("--help").isdisjoint(SLOW_IMPORTS)


def test_cost_report_imports_no_database_library():
    script = "import sys, vastfleet.views.csv_export; sys.exit('sqlalchemy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_shell_completes_commands_and_options():
    def get_completions(words):
        request = {"COMP_WORDS": words, "COMP_CWORD": str(words.count(" ")), "_VASTFLEET_COMPLETE": "complete_bash"}
        program = Path(sys.executable).with_name("vastfleet")
        return subprocess.run([program], env=os.environ | request, capture_output=True, text=True).stdout.split()

    assert sorted(get_completions("vastfleet sta")) == ["start", "status"]
    assert get_completions("vastfleet serve --d") == ["--dry-run"]


@pytest.fixture
def deployment(tmp_path):
    with create_deployment(tmp_path, fleet={"pilot": "operator"}, demand={"target_proofs_hr": 10}) as deployment:
        deployment.server = deployment.start_manager()
        wait_until(lambda: deployment.http.get("/api/plan").json()["actions"])
        yield deployment


def run_at_terminal(deployment, *arguments, user_input):
    controller_fd, terminal_fd = pty.openpty()
    try:
        os.write(controller_fd, f"{user_input}\n".encode())
        options = {"env": deployment.env, "stdin": terminal_fd, "capture_output": True, "text": True, "timeout": 120}
        return subprocess.run(deployment.build_command(*arguments), **options)
    finally:
        os.close(controller_fd)
        os.close(terminal_fd)


def test_terminal_prompts_for_confirmation_and_pipe_gets_plain_output(deployment):
    declined = run_at_terminal(deployment, "launch", 5, user_input="n")
    assert (declined.returncode, deployment.emulator.counts["create"]) == (1, 0)
    assert "Rents offer 5 (1x RTX" in declined.stderr

    applied = json.loads(run_at_terminal(deployment, "plan", "--apply", "--json", "--yes", user_input="n").stdout)
    assert [decision["outcome"] for decision in applied["decisions"]] == ["done"]
    (instance,) = wait_until(lambda: deployment.get_instances("loading"))

    for command in (["status"], ["offers"], ["logs", instance["vast_id"]], ["note", 1], ["set"], ["pause"]):
        assert isinstance(json.loads(deployment.run_cli(*command, "--json").stdout), dict | list)
    deployment.run_cli("note", 2, "caf\u00e9")
    ascii_only = {"env": deployment.env | {"PYTHONIOENCODING": "ascii"}, "text": True}
    table = subprocess.check_output(deployment.build_command("offers"), **ascii_only)
    assert "caf\\xe9" in table
    assert ("\x1b" in table, len(table.splitlines())) == (False, 1 + len(deployment.world.offers))
    assert get_imported_modules("status", "--config", deployment.config_path, env=deployment.env).isdisjoint(
        SLOW_IMPORTS[2:]
    )

    refused = run_at_terminal(deployment, "start", instance["vast_id"], user_input="y")
    assert (refused.returncode, refused.stderr.startswith("Error: Refused (state)")) == (1, True)
    destroyed = run_at_terminal(deployment, "destroy", instance["vast_id"], user_input="y")
    assert (destroyed.returncode, f"1 instance (#{instance['vast_id']})" in destroyed.stderr) == (0, True)
    wait_until(lambda: not deployment.world.instances)


def test_watch_and_follow_survive_manager_restart_and_exit_without_traceback(deployment):
    deployment.http.post("/api/deploy", json={"offer_id": 1})
    (instance,) = wait_until(lambda: deployment.get_instances("loading"))
    watch = deployment.start_command("status", "--watch", "--json")
    follow = deployment.start_command("logs", instance["vast_id"], "--follow")
    events = deployment.start_command("events", "--follow", "--json", "--instance", instance["vast_id"])
    deployment.start_container(instance["vast_id"])
    wait_until(
        lambda: "benchmark: 42" in deployment.read_log("logs") and '"busy": true' in deployment.read_log("status")
    )

    kill_process_group(deployment.server)
    wait_until(lambda: "Retrying" in deployment.read_log("status") and "Retrying" in deployment.read_log("logs"))
    deployment.start_manager()
    deployment.http.post("/api/drain", json={"vast_id": instance["vast_id"]})
    wait_until(
        lambda: "finished cleanly" in deployment.read_log("logs") and '"stopped"' in deployment.read_log("status")
    )

    wait_until(lambda: '"stopped"' in deployment.read_log("events"))
    printed = [json.loads(line) for line in deployment.read_log("events").splitlines() if line.startswith("{")]
    assert printed == deployment.http.get("/api/events", params={"uuid": instance["uuid"]}).json()[: len(printed)]

    for process in (watch, follow, events):
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    assert deployment.read_log("logs").count("benchmark: 42") == 1
    assert json.loads(deployment.read_log("status").splitlines()[0])["instances"]
    assert "Traceback" not in deployment.read_log("status") + deployment.read_log("logs")

    with subprocess.Popen(
        deployment.build_command("status", "--watch"),
        env=deployment.env,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as piped:
        piped.stdout.readline()
        piped.stdout.close()  # as `head` does
        assert piped.stderr.read() == b""
