"""Parsers for the network addresses in an instance's row. Its host reports them, so they are untrusted."""

import re
from collections.abc import Mapping

from vastfleet.domain.provider import Endpoint
from vastfleet.providers.vast.fields import parse_positive_int, parse_text

type Row = Mapping[str, object]


def parse_ssh_host(value: object) -> str | None:
    """Accept only a host name or an IP address, since the operator pastes it into a shell."""
    host = parse_text(value, 253).strip()
    return host if re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9.:-]*", host) else None


def parse_endpoints(row: Row) -> dict[int, Endpoint]:
    """Return the mapped TCP ports by container port. `ports` is null while the instance loads."""
    ports, host = row.get("ports"), parse_text(row.get("public_ipaddr"), 64).strip()
    if not host or not isinstance(ports, dict):
        return {}
    return {
        container_port: Endpoint(host, host_port)
        for name, bindings in ports.items()
        if (container_port := parse_positive_int(name.removesuffix("/tcp"), 65535))
        and (host_port := _select_host_port(bindings, is_ipv6=":" in host))
    }


def has_listener(row: Row) -> bool:
    """Return True if the instance's worker waits for the manager to connect."""
    return _find_variable(row, "VASTFLEET_LISTEN") is not None


def parse_manager_url(row: Row) -> str | None:
    """A worker that listens has only a placeholder URL."""
    return None if has_listener(row) else _find_variable(row, "VASTFLEET_URL")


def _select_host_port(bindings: object, *, is_ipv6: bool) -> int | None:
    """Docker lists a binding for each address family, and their ports can differ."""
    rows = [each for each in bindings if isinstance(each, dict)] if isinstance(bindings, list) else []
    rows.sort(key=lambda each: (":" in parse_text(each.get("HostIp"))) != is_ipv6)
    return next(filter(None, (parse_positive_int(each.get("HostPort"), 65535) for each in rows)), None)


def _find_variable(row: Row, name: str) -> str | None:
    for pair in env if isinstance(env := row.get("extra_env"), list) else ():
        match pair:
            case [key, str(value)] if key == name:
                return value
    return None
