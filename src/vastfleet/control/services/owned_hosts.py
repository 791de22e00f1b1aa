"""Adds and removes the operator's own hosts, and handles their workers' reports."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Literal

from vastfleet.common.errors import ConflictError, InvalidWorkerTokenError, NotFoundError
from vastfleet.common.text import strip_unprintable, to_single_line
from vastfleet.control.services.workers import MAX_LOG_SOURCE_LENGTH
from vastfleet.control.state import FleetState
from vastfleet.domain.alerts import AlertCondition
from vastfleet.domain.events import Actor, Event
from vastfleet.domain.ledger import LEDGER_INTERVAL
from vastfleet.domain.owned_host import HOST_ID_PREFIX, HostState, OwnedHost
from vastfleet.domain.proof import ProofKind
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.policy import owned_hosts


class OwnedHostService:
    """Also a periodic task, which applies the timeouts and records costs."""

    def __init__(self, state: FleetState, count_proofs: Callable[[str], int] | None) -> None:
        """`count_proofs`, if given, replaces the proof count that a worker reports."""
        self._state = state
        self._count_proofs = count_proofs
        self._recorded_at = state.clock.now()

    async def run_once(self) -> None:
        state = self._state
        await state.clock.sleep(state.settings.timeouts.heartbeat_interval)
        if not state.owned_hosts:
            return
        snapshot = state.take_snapshot()
        for host in snapshot.owned_hosts.values():
            self._update_host(owned_hosts.check_host(host, snapshot))
        if abs(snapshot.now - self._recorded_at) >= min(LEDGER_INTERVAL, 2 * state.settings.timeouts.heartbeat):
            used = (host for host in state.owned_hosts.values() if (host.heard_at or 0) >= self._recorded_at)
            state.commit(*[*owned_hosts.record_usage(host, snapshot.now) for host in used], notify=False)
            self._recorded_at = snapshot.now

    def get_alert_conditions(self, snapshot: FleetSnapshot) -> Iterator[AlertCondition]:
        return owned_hosts.get_host_alert_conditions(snapshot)

    # The operator's commands

    def add_host(self, name: str, dph: float) -> OwnedHost:
        state = self._state
        self.require_relay_mode()
        if any(host.name == name for host in state.owned_hosts.values()):
            raise ConflictError(f"host {name} already exists; run `vastfleet hosts remove {name}` to replace its token")
        host = OwnedHost(
            id=HOST_ID_PREFIX + state.generate_id(),
            name=name,
            machine_id=min((each.machine_id for each in state.store.get_owned_hosts()), default=0) - 1,
            dph=dph,
            state_since=state.clock.now(),
        )
        state.commit(host, self._build_event(host, Actor.OPERATOR, "was added"), must_store=True)
        return host

    def remove_host(self, name: str) -> None:
        """Its token becomes invalid, and the relay gives its proofs to other workers."""
        host, now = self.get_host_by_name(name), self._state.clock.now()
        changes = owned_hosts.record_usage(owned_hosts.change_state(host, HostState.REMOVED, now), now)
        self._state.commit(*changes, self._build_event(host, Actor.OPERATOR, "was removed"), must_store=True)

    def get_host_by_name(self, name: str) -> OwnedHost:
        if host := next((each for each in self._state.owned_hosts.values() if each.name == name), None):
            return host
        raise NotFoundError(f"this fleet has no host named {name!r}; `vastfleet hosts list` lists its hosts")

    def require_relay_mode(self) -> None:
        if (mode := self._state.settings.workload.mode) != "relay":
            raise ConflictError(f'an owned host joins the relay, so workload.mode must be "relay", got "{mode}"')

    # Reports of workers

    def get_host(self, host_id: str) -> OwnedHost:
        if host := self._state.owned_hosts.get(host_id):
            return host
        raise InvalidWorkerTokenError("this host has been removed; `vastfleet hosts add` prints a new command")

    def get_command(self, host: OwnedHost) -> Literal["run", "drain"]:
        """After a drain, the worker restarts as the current release."""
        return "run" if host.worker_sha256 == self._state.release.worker_sha256 else "drain"

    def register_worker(self, host_id: str, worker_sha256: str) -> OwnedHost:
        return self._update_host(replace(self.get_host(host_id), worker_sha256=worker_sha256))

    def record_prepared(self, host_id: str) -> None:
        if (host := self.get_host(host_id)).next_step == "prepare":
            self._update_host(replace(host, next_step="benchmark"))

    def record_benchmark(self, host_id: str, rate: float) -> None:
        """There is no minimum rate. A benchmark computes proofs, so it ends a failure."""
        if (host := self.get_host(host_id)).next_step == "benchmark":
            self._update_host(replace(host, next_step="run", bench_rate=rate, failure=None))

    def record_failure(self, host_id: str, reason: str) -> None:
        self._update_host(replace(self.get_host(host_id), failure=f"its worker failed: {to_single_line(reason)}"))

    def record_heartbeat(self, host_id: str, *, busy: bool, completed: int, proof_kind: ProofKind | None) -> OwnedHost:
        state, previous = self._state, self.get_host(host_id)
        proof_count = self._count_proofs(host_id) if self._count_proofs else completed
        host = owned_hosts.apply_heartbeat(
            previous, state.take_snapshot(), is_busy=busy, proof_count=proof_count, ready_kind=proof_kind
        )
        state.delivered_proof_count += host.proof_count - previous.proof_count
        return self._update_host(host)

    def append_log(self, host_id: str, source: str, text: str) -> None:
        self.get_host(host_id)
        if text := strip_unprintable(text):
            source = to_single_line(source, MAX_LOG_SOURCE_LENGTH)
            self._state.store.logs.append_chunk(host_id, self._state.clock.now(), source, text)

    def _update_host(self, host: OwnedHost) -> OwnedHost:
        """Store a change of status at once. The rest is stored with the costs."""
        previous, self._state.owned_hosts[host.id] = self._state.owned_hosts[host.id], host
        if (status := _describe_status(host)) != _describe_status(previous):
            self._state.commit(host, self._build_event(host, Actor.WORKER, status))
        return host

    def _build_event(self, host: OwnedHost, actor: Actor, text: str) -> Event:
        return Event(
            at=self._state.clock.now(),
            kind="host",
            actor=actor,
            message=f"Owned host {host.name} {text}",
            data={"host": host.name, "is_untrusted": actor is Actor.WORKER and host.failure is not None},
        )


def _describe_status(host: OwnedHost) -> str:
    if host.state is HostState.UNRESPONSIVE:
        return "is unresponsive"
    if host.failure:
        return f"has failed: {host.failure}"
    if host.state is HostState.READY:
        return f"is ready for {host.proof_kind} proofs"
    return f"is {host.state}, at the {host.next_step} step"
