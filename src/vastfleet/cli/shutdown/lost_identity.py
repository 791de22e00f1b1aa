"""`shutdown` for instances whose identity file is lost."""

import asyncio
import sys
from collections.abc import Sequence

from vastfleet.cli.options import ask_confirmation
from vastfleet.cli.shutdown.local_manager import destroy_all_instances
from vastfleet.cli.shutdown.remote import ShutdownProgress
from vastfleet.common.errors import InvalidInputError, UnavailableError
from vastfleet.common.text import format_count, to_single_line
from vastfleet.config.directory import ConfigDirectory, generate_identity
from vastfleet.config.identity import has_fleet_name
from vastfleet.domain.provider import ProviderError, ProviderInstance
from vastfleet.policy.takeover import describe_unmanaged_instances, get_fleet_id
from vastfleet.server.adapters import open_provider
from vastfleet.server.trial import get_trial_config
from vastfleet.store.engines import IN_MEMORY
from vastfleet.store.store import Store


def require_no_named_instances(config: ConfigDirectory) -> None:
    """A fleet name without the fleet id does not prove ownership, so these instances are only reported."""
    if rows := asyncio.run(_list_named_instances(config)):
        raise InvalidInputError(f"{config.identity_file} is missing. {describe_unmanaged_instances(rows)}")


def shut_down_by_fleet_id(config: ConfigDirectory, fleet_ids: Sequence[str], timeout_s: float, *, yes: bool) -> None:
    if (identity := config.read_identity()) and identity.fleet_id in fleet_ids:
        raise InvalidInputError(
            f"--fleet-id {identity.fleet_id} is this fleet's own; run `vastfleet shutdown` without it"
        )
    rows = [row for row in asyncio.run(_list_named_instances(config)) if get_fleet_id(row) in fleet_ids]
    if unknown_ids := sorted(set(fleet_ids) - set(map(get_fleet_id, rows))):
        name, unknown_id = config.settings.fleet.name, to_single_line(unknown_ids[0])
        raise InvalidInputError(f"--fleet-id {unknown_id}: no instance has this id and the fleet name {name}")
    for row in rows:
        hardware = f"{row.offer.num_gpus}x {row.offer.gpu_name}"
        print(f"To destroy: #{row.provider_instance_id}, {hardware}, {to_single_line(row.label)}", file=sys.stderr)
    ask_confirmation(lambda: f"Destroy {format_count(len(rows), 'instance')} without a drain?", yes)
    progress = ShutdownProgress(timeout_s)
    for fleet_id in fleet_ids:
        identity = generate_identity(fleet_id)
        asyncio.run(destroy_all_instances(config, identity, Store(IN_MEMORY), None, progress, can_drain=False))
        print(f"vast.ai lists no instance of fleet {fleet_id}.")


async def _list_named_instances(config: ConfigDirectory) -> list[ProviderInstance]:
    async with open_provider(config.settings) as provider:
        try:
            listing = await provider.list_instances()
        except ProviderError as error:
            raise UnavailableError(f"not confirmed: {error}") from None
    if listing.unreadable_count:
        raise UnavailableError("not confirmed: a part of vast.ai's instance list cannot be read")
    trial_config = get_trial_config(config)  # with its identity file, a trial is cleaned up separately
    configs = [config] if trial_config.identity_file.exists() else [config, trial_config]
    names = [each.settings.fleet.name for each in configs]
    return [row for row in listing.provider_instances if any(has_fleet_name(row.label, name) for name in names)]
