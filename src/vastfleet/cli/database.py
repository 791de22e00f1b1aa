"""Opens the fleet's database for a command that works without `serve`."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

from vastfleet.common.errors import ConflictError
from vastfleet.config.directory import ConfigDirectory
from vastfleet.server.ha.locks import lock_files
from vastfleet.store.database import EmptyDatabaseError
from vastfleet.store.engines import resolve_database_url
from vastfleet.store.lease import Lease
from vastfleet.store.store import Store


@contextmanager
def open_store(config: ConfigDirectory, *, is_writable: bool = False) -> Iterator[Store | None]:
    """A reader never creates or upgrades the database, and gets None if there is none. A writer excludes `serve`."""
    url, file = resolve_database_url(config.settings.fleet.database, config.path)
    with ExitStack() as stack:
        store = None
        if is_writable:
            if file is None:
                _require_no_leader(url)
            stack.enter_context(lock_files(file))
        if is_writable or file is None or file.exists():
            with suppress(EmptyDatabaseError):
                store = stack.enter_context(closing(Store(url, auto_migrate=is_writable)))
        yield store


def _require_no_leader(url: str) -> None:
    with closing(Lease(url)) as lease:
        if (holder := lease.get_holder()) and holder.is_live:
            raise ConflictError(f"a replica at {holder.operator_address} runs this fleet; use that machine")
