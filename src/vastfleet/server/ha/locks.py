"""File locks that exclude a second controller on this machine, which would launch the whole fleet again."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from vastfleet.common.errors import ConflictError, InvalidInputError


@contextlib.contextmanager
def lock_files(*paths: Path | None, shared: bool = False, required: bool = True) -> Iterator[None]:
    """Raise ConflictError if a lock is held. Unless `required`, skip one that cannot be created, as on a full disk."""
    with contextlib.ExitStack() as stack:
        for path in filter(None, paths):
            try:
                descriptor = os.open(f"{path.resolve()}.lock", os.O_RDONLY | os.O_CREAT, 0o644)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
            except BlockingIOError:
                raise ConflictError(f"another vastfleet is already running on {path}") from None
            except OSError as error:
                if required:
                    raise InvalidInputError(f"{path}.lock cannot be written: {error.strerror}") from None
        yield
