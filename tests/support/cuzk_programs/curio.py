"""`curio fetch-params`, `curio run` and `curio cli --machine ADDRESS cordon|uncordon`."""

import argparse
import os
import socket
import sys
import time
from datetime import UTC, datetime
from pathlib import Path
from socketserver import StreamRequestHandler, TCPServer

from tests.support.cuzk_programs.ipc import get_option, record_event
from tests.support.fake_cuzk import PARAMETER_STEMS, POREP


def write_log(level, system, message):
    print(
        f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S}.000Z\t{level}\t{system}\t{system}.go:1\t{message}",
        file=sys.stderr,
    )


def fetch_params(arguments):
    record_event("fetch", gateway=os.environ.get("IPFS_GATEWAY"))
    path = Path(os.environ["FIL_PROOFS_PARAMETER_CACHE"]) / f"{PARAMETER_STEMS[POREP]}.params"
    if path.exists():
        write_log("WARN", "paramfetch", f"checksum mismatch in param file {path}, 0a != 0b")
    if arguments.size == "32GiB":
        size = get_option("download_bytes")
        path.write_bytes(os.urandom(size // 2))
        while get_option("fetch") == "stalls":
            time.sleep(0.02)
        if get_option("fetch") == "interrupted":
            write_log("INFO", "paramfetch", "context closed... shutting down")
            return
        path.write_bytes(os.urandom(size))
        for stem in PARAMETER_STEMS.values():
            for suffix in ("params", "vk"):
                path.with_name(f"{stem}.{suffix}").touch()
    write_log("INFO", "paramfetch", "parameter and key-fetching complete")
    if get_option("fetch") == "corrupt":
        sys.exit(f"ERROR: fetching proof parameters: re-checking file {path} failed: checksum mismatch\n")


class MetricsHandler(StreamRequestHandler):
    """Avoids http.server, whose import would dominate this program's startup time."""

    def handle(self):
        request = next(self.rfile, b"")
        while self.rfile.readline().strip():
            pass
        if not request.startswith(b"GET /debug/metrics "):
            return
        if line := get_option("curio_says"):
            write_log("ERROR", "harmonytask", line)
        gauge = "curio_harmonytask_active_tasks"
        lines = [f"# HELP {gauge} Current number of active tasks.", f"# TYPE {gauge} gauge"]
        for name, count in {"PoRep": get_option("tasks", 0), "SendMessage": 0, "bg:PShareRequest": 1}.items():
            lines.append(f'{gauge}{{task_name="{name}"}} {count}')
        for name, count in {"PoRep": get_option("proved", 0), "SendMessage": 9}.items():
            lines.append(f'curio_harmonytask_tasks_completed{{task_name="{name}"}} {count}')
        self.wfile.write("\n".join(["HTTP/1.0 200 OK\r\n\r", *lines, ""]).encode())


def run_node(arguments):
    host, port = arguments.listen.split(":")
    # Real Curio should not log the password. This fake does, so that a test can check the redaction.
    write_log("INFO", "harmonydb", f"connecting to postgresql://curio:{os.environ.get('CURIO_DB_PASSWORD')}@db")
    TCPServer.allow_reuse_address = True
    with TCPServer((host, int(port)), MetricsHandler) as server:
        record_event(
            "curio", listen=arguments.listen, name=arguments.name, layers=arguments.layers, env=dict(os.environ)
        )
        server.serve_forever()


def run_cli(arguments):
    if get_option("cli_fails") or "CURIO_DB_PASSWORD" not in os.environ:
        sys.exit("ERROR: failed to connect to the database\n")
    host, port = arguments.machine.split(":")
    with socket.socket() as probe:
        if probe.connect_ex((host, int(port))):
            sys.exit(f"ERROR: dial tcp {arguments.machine}: connect: connection refused\n")
    print("remote node version: [1 28 4]")
    record_event(arguments.action, machine=arguments.machine)


parser = argparse.ArgumentParser()
commands = parser.add_subparsers(dest="command", required=True)
commands.add_parser("fetch-params").add_argument("size")
run_parser, cli_parser = commands.add_parser("run"), commands.add_parser("cli")
run_parser.add_argument("--listen", required=True)
run_parser.add_argument("--name")
run_parser.add_argument("--layers", action="append")
cli_parser.add_argument("--machine", required=True)
cli_parser.add_argument("action", choices=["cordon", "uncordon"])
arguments = parser.parse_args()
{"fetch-params": fetch_params, "run": run_node, "cli": run_cli}[arguments.command](arguments)
