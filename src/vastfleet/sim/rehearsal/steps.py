"""The rehearsal's steps. Each returns a description of its result, or raises VastfleetError."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from pathlib import Path

from vastfleet.common.errors import VastfleetError
from vastfleet.common.text import format_count, to_single_line
from vastfleet.common.units import MINUTE
from vastfleet.control.controller import Controller
from vastfleet.domain.instance import Instance, InstanceState
from vastfleet.planner.plan import build_plan
from vastfleet.relay.server.protobuf import encode_porep_request
from vastfleet.server.private_relay import PrivateRelay
from vastfleet.server.trial.runner import MAX_LOG_LINES, destroy_all_instances, read_worker_log
from vastfleet.sim.emulator import Emulator
from vastfleet.sim.rehearsal.container import LOG_FILENAME, run_container
from vastfleet.sim.rehearsal.fake_cuzk import compute_fake_proof
from vastfleet.store.repositories.proofs import ProofRepository

POLL_INTERVAL_S = 0.05
CALL_TIMEOUT = 10 * MINUTE  # so short that the planner does not wait for a larger batch
INPUT_BYTES = 1 << 20

type Step = Callable[[], Awaitable[str]]


class RehearsalSteps:
    """`relay` is None outside relay mode. The container and the Prove call end with `stack`."""

    def __init__(
        self,
        controller: Controller,
        emulator: Emulator,
        relay: PrivateRelay | None,
        directory: Path,
        stack: AsyncExitStack,
    ) -> None:
        self._controller, self._state = controller, controller.state
        self._emulator = emulator
        self._relay = relay
        self._directory = directory
        self._stack = stack
        self._launch_id: str | None = None
        self._input = secrets.token_bytes(INPUT_BYTES)
        self._call: asyncio.Task[bytes] | None = None

    def get_steps(self) -> dict[str, Step]:
        return {
            "offers": self._search_offers,
            "plan": self._plan_launch,
            "rent": self._rent_instance,
            "boot": self._boot_instance,
            "prepare": self._prepare_instance,
            "benchmark": self._benchmark_instance,
            "proof": self._deliver_proof,
            "destroy": self._destroy_instances,
        }

    def read_log_tail(self) -> list[str]:
        if (launch_id := self._launch_id) is None:
            return []
        store, path = self._state.store, self._directory / LOG_FILENAME
        lines = path.read_text(errors="replace").splitlines() if path.exists() else []
        lines = [f"container: {line}" for line in lines]
        lines += read_worker_log(store, launch_id)
        events = [f"manager: {event.message}" for event in store.get_events(launch_id=launch_id)]
        return [to_single_line(line, 300) for line in (events + lines)[-MAX_LOG_LINES:]]

    @property
    def _instance(self) -> Instance:
        assert self._launch_id
        return self._state.get_instance(self._launch_id)

    async def _search_offers(self) -> str:
        state = self._state
        await self._wait_until(lambda: state.account.search_error or state.account.offers_at)
        if not state.account.offers:
            raise VastfleetError(state.account.search_error or "no offer passes the [workload] filters")
        return (
            f"{format_count(len(state.account.offers), 'generated offer passes', 'generated offers pass')} the filters"
        )

    async def _plan_launch(self) -> str:
        state = self._state
        if self._relay:
            self._call = asyncio.create_task(self._relay.request_proof(self._input, CALL_TIMEOUT))
            self._stack.push_async_callback(_cancel_task, self._call)
        is_fixed = state.settings.demand.source == "fixed"
        await self._wait_until(lambda: state.account.listed_at and (is_fixed or state.take_snapshot().has_queued_work))
        if not state.instances and not (plan := build_plan(state.take_snapshot())).actions:
            has_no_target = is_fixed and not state.settings.demand.target_proofs_hr
            reason = "demand.target_proofs_hr is 0" if has_no_target else plan.blocked_by or plan.summary
            raise VastfleetError(f"nothing would be rented: {reason}")
        if is_manual := state.settings.fleet.pilot == "operator":
            self._controller.commands.apply_plan()
        await self._wait_until(lambda: state.instances)
        self._launch_id = next(iter(state.instances))
        approval = ", approved as by `vastfleet plan --apply`" if is_manual else ""
        return f"the planner launches {format_count(len(state.instances), 'instance')}{approval}"

    async def _rent_instance(self) -> str:
        await self._wait_until(lambda: self._instance.provider_instance_id)
        instance = self._instance
        return f"{instance.offer.gpu_name} at ${instance.dph:.2f}/h, from the emulator"

    async def _boot_instance(self) -> str:
        container = self._emulator.containers[self._instance.provider_instance_id or 0]
        request_id = self._relay.request_id if self._relay else ""
        await self._stack.enter_async_context(run_container(container, self._instance, self._directory, request_id))
        await self._wait_for_state(InstanceState.REGISTERED)
        if self._state.settings.server.public_url:
            return "the worker connected to the manager"
        return "the manager connected to the worker, with mutual TLS"

    async def _prepare_instance(self) -> str:
        await self._wait_for_state(InstanceState.PARAMS_DONE)
        return "the offer has enough RAM and disk" + (", and fake parameters were downloaded" if self._relay else "")

    async def _benchmark_instance(self) -> str:
        await self._wait_for_state(InstanceState.RUNNING)
        if (rate := self._instance.bench_rate) is None:
            return "not needed: the planner measures this instance on its work"
        return f"the planner's estimate of {rate:.0f} proofs/h passes"

    async def _deliver_proof(self) -> str:
        if not (self._relay and self._call):
            await self._wait_until(lambda: self._instance.heartbeat and self._instance.heartbeat.proofs)
            return "a fake job reported a proof to the manager"
        await self._wait_until(self._call.done)
        if await self._call != compute_fake_proof(encode_porep_request(self._relay.request_id, self._input)):
            raise VastfleetError("the delivered proof is not that of the request")
        await self._wait_until(lambda: ProofRepository(self._state.store.database).find_proofs(limit=1))
        return "a Prove call passed the relay, the manager and the worker, and its fake proof was delivered"

    async def _destroy_instances(self) -> str:
        if not await destroy_all_instances(self._controller):
            raise VastfleetError("the emulator still lists an instance")
        return "the emulator lists no instance"

    async def _wait_for_state(self, state: InstanceState) -> None:
        await self._wait_until(lambda: state in self._instance.entered_at)

    async def _wait_until(self, condition: Callable[[], object]) -> None:
        while not condition():
            if self._launch_id and self._instance.state is InstanceState.KILLED:
                raise VastfleetError(self._instance.kill_reason or "the instance was destroyed")
            await self._state.clock.sleep(POLL_INTERVAL_S)


async def _cancel_task(task: asyncio.Task[bytes]) -> None:
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)
