"""Runs the shipped proxy configurations in a real Caddy and nginx on loopback, with the worker's HTTP client."""

import asyncio
import hashlib
import os
import shutil
import socket
import subprocess
import threading
from random import Random

import pytest

from tests.support.asgi_server import serve_app
from tests.support.processes import find_free_port, kill_process_group, wait_until
from tests.support.requirements import ROOT
from vastfleet.worker.decoding import CONTENT_ENCODING
from vastfleet.worker.http_client import CallFailedError, HttpClient

PROXY_CONFIG_DIRECTORY = ROOT / "deploy" / "proxy"
BODY = Random(4).randbytes(1_000_000) * 50
PREFIX_LENGTH = 1000


class StreamingApp:
    """Sends the rest of the body only after the client receives its prefix, which a buffering proxy prevents."""

    def __init__(self):
        self.prefix_received, self.disconnected = threading.Event(), threading.Event()

    async def __call__(self, scope, receive, send):
        headers = dict(scope["headers"])
        while (await receive()).get("more_body"):
            pass
        if scope["path"] == "/wait":
            if (await receive())["type"] == "http.disconnect":
                self.disconnected.set()
            return
        response_headers = [(b"content-length", b"%d" % len(BODY)), (b"x-lease", headers[b"authorization"])]
        response_headers += [(b"content-encoding", headers[b"accept-encoding"]), (b"x-crc32", b"7")]
        await send({"type": "http.response.start", "status": 200, "headers": response_headers})
        await send({"type": "http.response.body", "body": BODY[:PREFIX_LENGTH], "more_body": True})
        if await asyncio.to_thread(self.prefix_received.wait, 30):
            await send({"type": "http.response.body", "body": BODY[PREFIX_LENGTH:]})


def read_patched_config(name, replacements):
    text = (PROXY_CONFIG_DIRECTORY / name).read_text()
    for old, new in replacements.items():
        assert old in text
        text = text.replace(old, new)
    return text


def configure_caddy(directory, port, upstream):
    replacements = {
        "127.0.0.1:1235": upstream,
        "admin off": "admin off\n\tauto_https off",
        "{$FLEET_DOMAIN} {": f"https://127.0.0.1:{port} {{\n\tbind 127.0.0.1\n\ttls fullchain.pem privkey.pem",
    }
    (directory / "Caddyfile").write_text(read_patched_config("Caddyfile", replacements))
    return ["caddy", "run", "--config", "Caddyfile"]


def configure_nginx(directory, port, upstream):
    replacements = {
        "127.0.0.1:1235": upstream,
        "listen 443": f"listen 127.0.0.1:{port}",
        "/etc/letsencrypt/live/fleet.example.com": str(directory),
    }
    paths = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    template = "daemon off; master_process off; pid pid; events {} http { access_log off; %s %s }"
    (directory / "nginx.conf").write_text(template % (paths, read_patched_config("nginx.conf", replacements)))
    return ["nginx", "-e", "stderr", "-p", str(directory), "-c", "nginx.conf"]


def start_proxy(configure_proxy, directory, port, upstream):
    """Clients must trust `directory / "fullchain.pem"`."""
    openssl_command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=127.0.0.1 "
        "-addext subjectAltName=IP:127.0.0.1 -keyout privkey.pem -out fullchain.pem"
    )
    subprocess.run(openssl_command.split(), cwd=directory, check=True, capture_output=True)
    env = {"PATH": os.environ["PATH"], "HOME": str(directory)}
    return subprocess.Popen(configure_proxy(directory, port, upstream), cwd=directory, env=env, start_new_session=True)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.parametrize(("program", "configure_proxy"), [("caddy", configure_caddy), ("nginx", configure_nginx)])
def test_proxy_streams_50_mb_and_forwards_client_disconnect(program, configure_proxy, tmp_path, monkeypatch):
    if missing := [name for name in (program, "openssl") if not shutil.which(name)]:
        pytest.skip(f"run `apt-get install {' '.join(missing)}`, and have it on PATH")
    app, port = StreamingApp(), find_free_port()
    with serve_app(app, lifespan="off") as url:
        process = start_proxy(configure_proxy, tmp_path, port, url.removeprefix("http://"))
        try:
            wait_until(lambda: is_listening(port))
            monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "fullchain.pem"))
            monkeypatch.setenv("no_proxy", "127.0.0.1")
            client = HttpClient(f"https://127.0.0.1:{port}", "token")
            headers = {"Accept-Encoding": CONTENT_ENCODING}
            with client.open_stream("POST", "/work/lease", b"x" * 256 * 1024, headers) as response:
                prefix = response.read(PREFIX_LENGTH)
                app.prefix_received.set()
                assert hashlib.sha256(prefix + response.read()).digest() == hashlib.sha256(BODY).digest()
                assert (response.headers["x-lease"], response.headers["content-length"]) == ("Bearer token", "50000000")
                assert (response.headers["content-encoding"], response.headers["x-crc32"]) == (CONTENT_ENCODING, "7")

            with pytest.raises(CallFailedError, match="timed out"), client.open_stream("POST", "/wait", b"{}", {}, 2):
                pass
            assert app.disconnected.wait(30)
        finally:
            app.prefix_received.set()
            kill_process_group(process)
