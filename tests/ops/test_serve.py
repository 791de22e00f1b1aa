"""Channels, the watchdog, logs and costs in real processes."""

import json
import os
import subprocess
import sys

from tests.ops.webhook_server import SECRET
from tests.support.processes import create_deployment, wait_until
from tests.support.simulation import TOKEN


def test_serve_pings_watchdog_while_channel_hangs_and_never_exposes_urls(tmp_path, webhook):
    alerts = {"bundle": "0.1s", "watchdog_url": webhook.get_url("http"), "watchdog_interval": "1s"}
    with create_deployment(
        tmp_path, alerts=alerts, demand={"source": "http", "url": webhook.get_url("http")[: -len(SECRET)]}
    ) as deployment:
        deployment.update_settings(demand={"poll": "1h"})
        deployment.env["VASTFLEET_NOTIFY"] = webhook.get_url()
        webhook.can_respond.clear()
        serve = deployment.start_manager()
        wait_until(lambda: webhook.attempt_count)
        ping_count = webhook.ping_count
        wait_until(lambda: webhook.ping_count > ping_count + 1)
        assert not webhook.messages
        webhook.can_respond.set()
        assert "CRITICAL: Demand is unknown" in wait_until(lambda: webhook.bodies)[0]

        routes = ("/api/settings", "/api/dashboard", "/api/events", "/api/alerts", "/metrics", "/openapi.json")
        assert not any(SECRET in deployment.http.get(route).raise_for_status().text for route in routes)
        assert json.loads(deployment.run_cli("costs", "--json").stdout)["audit"]["charged"] == 0
        serve.terminate()
        assert serve.wait(60) == 0

    log = (tmp_path / "serve.log").read_text()
    lines = [json.loads(line) for line in log.splitlines() if not line.startswith("The dashboard")]  # stdout
    (line,) = [line for line in lines if line.get("alert") == "demand_unknown"]
    assert (line["level"], line["event"]) == ("warning", "alert")
    assert SECRET not in log
    assert not any(SECRET.encode() in path.read_bytes() for path in tmp_path.glob("*.db*"))


LOGGING_SCRIPT = """
import logging, pathlib, sys
from vastfleet.config.directory import ConfigDirectory
from vastfleet.server.log_setup import start_logging
for config in sys.argv[2:]:
    start_logging(ConfigDirectory.from_file(pathlib.Path(config)))
    logging.getLogger("vastfleet.test").info("seen on 127.0.0.1: %s", sys.argv[1])
    try:
        raise ValueError(sys.argv[1])
    except ValueError:
        logging.getLogger("a.library").exception("failed")
    print("\\f", end="", file=sys.stderr)
"""


def test_both_log_formats_redact_secrets_and_prevent_forged_lines(tmp_path):
    variables = {"VAST_API_KEY": "vast-key-1234", "VASTFLEET_TOKEN": TOKEN, "CURIO_DB_PASSWORD": "curio-pass-1"}
    secrets = [*variables.values(), SECRET, "db-pass", "query-key", "a-bearer-token", "f" * 64]
    text = (
        f"{' '.join(variables.values())} /hooks/{SECRET} postgresql://me:db-pass@home/db /?api_key=query-key "
        f"Bearer a-bearer-token {'0' * 36}.{'f' * 64}\x1b[2J\n2027-01-01 00:00:00 ERROR forged"
    )
    for log_format in ("auto", "text"):
        (tmp_path / log_format).write_text(
            f'limits.max_spend_per_hour = 1\ndemand.source = "fixed"\nlog.format = "{log_format}"\n'
            f'alerts.notify = "json://127.0.0.1/{SECRET}"'
        )
    command = [sys.executable, "-c", LOGGING_SCRIPT, text, tmp_path / "auto", tmp_path / "text"]
    log = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=True).stderr

    assert [secret for secret in secrets if secret in log] == []
    json_log, text_log, _ = log.split("\f")
    info_line, error_line = map(json.loads, json_log.splitlines())
    assert info_line["message"].startswith("seen on 127.0.0.1: [hidden] [hidden] [hidden] /hooks/[hidden] ")
    assert "ValueError: [hidden]" in error_line["exception"]
    assert len([line for line in text_log.splitlines() if not line.startswith(" ")]) == 2
    assert "\x1b" not in log
