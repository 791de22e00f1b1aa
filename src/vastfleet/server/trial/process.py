"""The trial's process: checks before the launch, signal handling, and cleanup after a trial that was killed."""

import asyncio
import contextlib
import logging
import socket
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import replace

from vastfleet.common.errors import ConflictError, InvalidInputError, UnavailableError, VastfleetError
from vastfleet.config.directory import ConfigDirectory
from vastfleet.config.identity import FleetIdentity, has_fleet_name
from vastfleet.config.settings import Settings
from vastfleet.config.settings.fleet import ServerSettings
from vastfleet.control.tasks.dispatch import RelayAdapter
from vastfleet.dialer.service import dial_instances
from vastfleet.domain.provider import Provider, ProviderError
from vastfleet.server.adapters import open_provider
from vastfleet.server.application import Adapters, Application, build_application
from vastfleet.server.asgi import build_worker_api
from vastfleet.server.ha.locks import lock_files
from vastfleet.server.image_registry import get_image_login
from vastfleet.server.private_relay import open_private_relay
from vastfleet.server.process import create_termination_event, log_to_stderr
from vastfleet.server.reachability import PublicUrlError, probe_listener
from vastfleet.server.trial import get_trial_config
from vastfleet.server.trial.proof import JOB_OPTIONS, TrialProof
from vastfleet.server.trial.result import TrialResult
from vastfleet.server.trial.runner import TrialRunner, destroy_all_instances
from vastfleet.store.engines import IN_MEMORY
from vastfleet.store.store import Store
from vastfleet.web.listener import bind_socket, serve_app

log = logging.getLogger(__name__)

ADDRESS_REMEDIATION = "While a fleet runs, the trial needs its own --worker-listen and --public-url."


async def run_trial(
    config: ConfigDirectory, fleet_config: ConfigDirectory, max_cost: float, offer_id: int | None, *, check_url: bool
) -> TrialResult:
    """`config` is the trial's, from `get_trial_config`. Its addresses may differ from those of `fleet_config`."""
    log_to_stderr(logging.WARNING)
    async with contextlib.AsyncExitStack() as stack:
        provider = await stack.enter_async_context(open_provider(config.settings))
        stack.enter_context(_lock_trial(config))
        await _destroy_orphans(config, provider, _print_progress)
        listener = None
        if config.settings.server.public_url:
            await _require_unused_addresses(fleet_config, config.settings.server, provider)
            listener = await stack.enter_async_context(_open_listener(config.settings, check_url=check_url))
        interrupted = create_termination_event()
        proof = None
        if config.settings.workload.mode == "relay":
            relay = await stack.enter_async_context(open_private_relay(config.settings))
            proof = TrialProof(relay, config.settings.timeouts.bench)
        application = await stack.enter_async_context(
            _run_application(config.settings, config.create_identity(), provider, proof)
        )
        runner = TrialRunner(application.controller, max_cost, _print_progress, interrupted.is_set, proof)
        stack.callback(lambda: config.identity_file.unlink() if runner.is_cleaned_up else None)
        api, state = build_worker_api(application), application.controller.state
        worker_app = proof.add_upload_route(api, state.identity) if proof else api
        await stack.enter_async_context(
            serve_app(worker_app, listener) if listener else dial_instances(worker_app, state)
        )
        return await runner.run_phases(offer_id)


async def clean_up_trial(fleet_config: ConfigDirectory) -> None:
    config = get_trial_config(fleet_config)
    log_to_stderr(logging.WARNING)
    async with open_provider(config.settings) as provider:
        with _lock_trial(config):
            await _destroy_orphans(config, provider, _print_progress)


async def clean_up_trials_forever(fleet_config: ConfigDirectory, provider: Provider) -> None:
    """Runs in `serve`. An instance whose container never started cannot destroy itself, and would keep billing."""
    config = get_trial_config(fleet_config)
    while True:
        try:
            if config.identity_file.exists():
                with contextlib.suppress(ConflictError), _lock_trial(config):
                    await _destroy_orphans(config, provider, log.warning)
        except (VastfleetError, OSError) as error:
            log.error("A trial's instance may still bill: %s", error)
        await asyncio.sleep(config.settings.vast.poll)


async def _destroy_orphans(config: ConfigDirectory, provider: Provider, print_line: Callable[[str], None]) -> None:
    if identity := config.read_identity():
        print_line("An earlier trial did not finish. Destroying any instance that it left.")
        async with _run_application(config.settings, identity, provider) as application:
            if not await destroy_all_instances(application.controller):
                raise VastfleetError("vast.ai has not confirmed the destroy of the trial's instance; check its console")
        config.identity_file.unlink()


@contextlib.asynccontextmanager
async def _open_listener(settings: Settings, *, check_url: bool) -> AsyncIterator[socket.socket]:
    try:
        listener = bind_socket("server.worker_listen", settings.server.worker_listen)
    except InvalidInputError as error:
        raise ConflictError(f"{error}. {ADDRESS_REMEDIATION}") from None
    with listener:
        try:
            if check_url:
                await probe_listener(settings, listener)
        except PublicUrlError as error:
            raise UnavailableError(f"{error} If it is reachable only from outside, add --no-check-url.") from None
        yield listener


async def _require_unused_addresses(fleet_config: ConfigDirectory, server: ServerSettings, provider: Provider) -> None:
    """The trial would reject the fleet's workers, and a rejected worker stops working."""
    fleet_server, identity = fleet_config.settings.server, fleet_config.read_identity()
    if fleet_server.public_url != server.public_url and fleet_server.worker_listen != server.worker_listen:
        return
    try:
        labels = [instance.label for instance in (await provider.list_instances()).provider_instances]
    except ProviderError as error:
        raise UnavailableError(f"{error}. Nothing was rented.") from None
    name = fleet_config.settings.fleet.name
    if any(has_fleet_name(label, name) or (identity and identity.parse_label(label)) for label in labels):
        raise ConflictError(f"the fleet {name} has instances that connect to this address. {ADDRESS_REMEDIATION}")


@contextlib.contextmanager
def _lock_trial(config: ConfigDirectory) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(lock_files(config.identity_file))
        except ConflictError:
            message = "a trial is running (Ctrl-C there destroys its instance), or `serve` is cleaning up after one"
            raise ConflictError(message) from None
        yield


@contextlib.asynccontextmanager
async def _run_application(
    settings: Settings, identity: FleetIdentity, provider: Provider, proof: TrialProof | None = None
) -> AsyncIterator[Application]:
    with contextlib.closing(Store(IN_MEMORY)) as store:
        adapters = Adapters(identity=identity, store=store, provider=provider, image_login=get_image_login())
        if proof:
            adapters = replace(adapters, relay=RelayAdapter(proof.relay.client), job_options=JOB_OPTIONS)
        application = build_application(settings, adapters)
        async with application.task_runner:
            yield application


def _print_progress(line: str) -> None:
    with contextlib.suppress(OSError):  # a closed terminal must not prevent the destroy
        print(line, file=sys.stderr, flush=True)
