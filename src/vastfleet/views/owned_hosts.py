"""The views of owned hosts."""

from typing import Literal

from vastfleet.domain.owned_host import HostState, OwnedHost
from vastfleet.domain.proof import ProofKind
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.views.base import ResponseModel


class HostView(ResponseModel):
    name: str
    uuid: str  # as in its proofs
    machine_id: int  # likewise
    state: HostState | Literal["failed"]
    activity: str
    proof_kind: ProofKind
    proofs_hr: float | None  # None before its benchmark
    cost_per_hour: float
    proofs: int
    heard_at: float | None


class AddedHostView(HostView):
    command: str  # holds the host's token, and is not shown again
    url: str
    warnings: list[str]


def build_host_views(snapshot: FleetSnapshot) -> list[HostView]:
    return [build_host_view(host) for host in sorted(snapshot.owned_hosts.values(), key=lambda host: host.name)]


def build_host_view(host: OwnedHost) -> HostView:
    return HostView(
        name=host.name,
        uuid=host.id,
        machine_id=host.machine_id,
        state="failed" if host.failure and host.is_connected else host.state,
        activity=host.failure or _describe_activity(host),
        proof_kind=host.proof_kind,
        proofs_hr=None if host.bench_rate is None else host.rate,
        cost_per_hour=host.dph,
        proofs=host.proof_count,
        heard_at=host.heard_at,
    )


def _describe_activity(host: OwnedHost) -> str:
    match host.state:
        case HostState.READY:
            return "proving" if host.is_busy else "idle"
        case HostState.STARTING:
            return {"prepare": "fetching parameters", "benchmark": "benchmarking", "run": "starting cuzk"}[
                host.next_step
            ]
        case HostState.ADDED:
            return "its command has not connected yet"
    return "no heartbeat"
