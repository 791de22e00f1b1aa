"""Ties a database to its identity file. Under another fleet id, its instances would keep billing unmanaged."""

from vastfleet.common.errors import InvalidInputError
from vastfleet.config.directory import ConfigDirectory
from vastfleet.config.identity import FleetIdentity
from vastfleet.store.owner import claim_database
from vastfleet.store.store import Store


class FleetMismatchError(InvalidInputError):
    pass


def resolve_identity(config: ConfigDirectory, owner: str | None) -> FleetIdentity:
    """Create an identity only if the database has no `owner`."""
    if (identity := config.read_identity()) is None:
        require_no_owner(config, owner)
        return config.create_identity()
    require_owner(config, identity, owner)
    return identity


def claim_fleet_database(config: ConfigDirectory, identity: FleetIdentity, store: Store) -> None:
    require_owner(config, identity, claim_database(store.database, identity.fleet_id))


def require_owner(
    config: ConfigDirectory, identity: FleetIdentity, owner: str | None, name: str = "the database"
) -> None:
    if owner not in (None, identity.fleet_id):
        raise FleetMismatchError(
            f"{name} belongs to fleet {owner}, and {config.identity_file} does not. "
            "Copy that fleet's identity file here, or give this fleet its own database."
        )


def require_no_owner(config: ConfigDirectory, owner: str | None) -> None:
    if owner:
        raise InvalidInputError(
            f"{config.identity_file} is missing, and the database belongs to fleet {owner}. "
            "Restore the file or copy it from another replica, or rename it if you changed fleet.name. "
            "If it is lost, `vastfleet shutdown` destroys the instances and writes a new one."
        )
