"""Decides whether the manager may connect to an address. The host reports it, so it could name the manager's LAN."""

from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import urlsplit

_GLOBAL_UNICAST_V6 = ip_network("2000::/3")  # excludes the IPv4-mapped and NAT64 ranges
_PRIVATE_NETWORKS = tuple(map(ip_network, ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7")))


def is_address_allowed(address: str, vast_url: str) -> bool:
    """Allow a global unicast IP address.

    A `vast_url` on loopback is an emulator, whose containers may also have loopback or private addresses.
    """
    if (ip := _parse_address(address)) is None:
        return False  # a host name can resolve to any address
    if ip.is_loopback or any(ip in network for network in _PRIVATE_NETWORKS):
        return _is_loopback(urlsplit(vast_url).hostname or "")
    if isinstance(ip, IPv6Address):
        return ip.is_global and ip in _GLOBAL_UNICAST_V6 and ip.scope_id is None
    return ip.is_global and not ip.is_multicast


def _is_loopback(hostname: str) -> bool:
    return hostname == "localhost" or ((ip := _parse_address(hostname)) is not None and ip.is_loopback)


def _parse_address(address: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(address)
    except ValueError:
        return None
