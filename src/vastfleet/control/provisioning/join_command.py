"""The command that joins an owned host to the fleet, and the signature by which it trusts a worker bundle."""

import hmac
import ipaddress
import shlex
from importlib.resources import files
from typing import NamedTuple
from urllib.parse import urlsplit

from vastfleet.config.identity import FleetIdentity
from vastfleet.config.settings.fleet import ServerSettings
from vastfleet.config.settings.section import join_address, split_address
from vastfleet.domain.owned_host import OwnedHost

HOST_ROUTE_PREFIX = "/host"


class JoinInstructions(NamedTuple):
    command: str
    url: str
    warnings: list[str]


def build_join_instructions(
    host: OwnedHost, identity: FleetIdentity, server: ServerSettings, url: str, manager_hostname: str
) -> JoinInstructions:
    """`url` may be empty. `manager_hostname` is then used if `worker_listen` is bound to every interface."""
    listen_host, port = split_address(server.worker_listen)
    listen_address = join_address(manager_hostname if listen_host in ("0.0.0.0", "::") else listen_host, port)
    url = (url or server.public_url or f"http://{listen_address}").rstrip("/")
    variables = {
        "VASTFLEET_HOST": host.name,
        "VASTFLEET_URL": url + HOST_ROUTE_PREFIX,
        "VASTFLEET_WORKER_TOKEN": identity.create_token(host.id),
        "VASTFLEET_SIGNING_KEY": _derive_signing_key(host, identity),
    }
    argv = ["env", *(f"{name}={value}" for name, value in variables.items()), "python3", "-c", _build_join_program()]
    return JoinInstructions(shlex.join(argv), url, _find_warnings(url, server))


def sign_bundle(bundle: bytes, host: OwnedHost, identity: FleetIdentity) -> str:
    return hmac.digest(_derive_signing_key(host, identity).encode(), bundle, "sha256").hex()


def _derive_signing_key(host: OwnedHost, identity: FleetIdentity) -> str:
    """Unlike the token, this key is never sent, so nobody on a network without TLS can make the host run their code."""
    return hmac.digest(identity.secret.encode(), f"bundle.{host.id}".encode(), "sha256").hex()


def _build_join_program() -> str:
    """Return worker/join.py as one line, without its docstring and blank lines."""
    source = (files("vastfleet.worker") / "join.py").read_text(encoding="utf-8").rpartition('"""')[2]
    return 'exec("""' + "\\n".join(filter(None, source.splitlines())) + '""")'


def _find_warnings(url: str, server: ServerSettings) -> list[str]:
    parts, (listen_host, port) = urlsplit(url), split_address(server.worker_listen)
    remediation = f'set server.worker_listen to a LAN address, such as "10.0.0.5:{port}", and restart `serve`'
    if _is_loopback(parts.hostname or ""):
        return [f"{url} works only on the manager's machine. For another one, {remediation}; then add the host again."]
    if parts.scheme == "https":
        return []
    warnings = [f"{url} has no TLS, so whoever reads that network sees the host's token and the proof inputs."]
    if _is_loopback(listen_host):
        warnings.append(f"server.worker_listen is on loopback. Unless a proxy serves {url}, {remediation}.")
    return warnings


def _is_loopback(hostname: str) -> bool:
    try:
        return ipaddress.ip_address(hostname).is_loopback
    except ValueError:
        return hostname == "localhost"
