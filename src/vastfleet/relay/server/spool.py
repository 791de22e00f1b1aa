"""Stores each request on disk, compressed, while its call is open."""

import asyncio
import contextlib
import errno
import logging
import shutil
from collections.abc import AsyncGenerator, Iterator
from compression import zstd
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

from vastfleet.common.errors import ConflictError, InvalidInputError
from vastfleet.relay.server.encoding import BLOCK_BYTES, encode_request, read_block

log = logging.getLogger(__name__)

SUFFIX = ".prove"
RETRY_INTERVAL_S = 0.2
# The free space that the spool leaves, since by default the manager's database is on the same disk.
MAX_RESERVE_BYTES = 2 * 10**9
MAX_RESERVE_FRACTION = 0.25  # of a small disk


class Spool:
    def __init__(self, directory: Path, max_bytes: int, max_reserve_bytes: int = MAX_RESERVE_BYTES) -> None:
        self._directory = directory
        self._max_bytes = max_bytes
        self._max_reserve_bytes = max_reserve_bytes
        self._sizes: dict[str, int] = {}
        self._blocked: set[str] = set()

    @property
    def is_full(self) -> bool:
        return bool(self._blocked)

    def get_stored_size(self, name: str) -> int:
        return self._sizes.get(name, 0)

    async def store_request(self, name: str, request: bytes) -> None:
        """Wait for free space, since failing the call would use one of Curio's attempts."""
        chunks = await asyncio.to_thread(encode_request, request)
        if (size := sum(map(len, chunks))) > self._max_bytes:
            raise InvalidInputError(f"this request of {size} compressed bytes is larger than relay.spool_gb; raise it")
        while not await self._try_write(name, chunks, size):
            self._blocked.add(name)
            await asyncio.sleep(RETRY_INTERVAL_S)
        self._blocked.discard(name)

    async def read_chunks(self, name: str, *, is_encoded: bool) -> AsyncGenerator[bytes]:
        """Ends early if the request is deleted meanwhile."""
        with contextlib.suppress(FileNotFoundError), self._get_path(name).open("rb") as file:
            read_chunk = partial(file.read, BLOCK_BYTES) if is_encoded else partial(read_block, zstd.ZstdFile(file))
            while name in self._sizes and (chunk := await asyncio.to_thread(read_chunk)):
                yield chunk

    def delete_request(self, name: str) -> None:
        self._blocked.discard(name)
        self._sizes.pop(name, None)
        self._get_path(name).unlink(missing_ok=True)

    async def _try_write(self, name: str, chunks: list[bytes], size: int) -> bool:
        if sum(self._sizes.values()) + size > self._max_bytes:
            return False
        self._sizes[name] = size
        try:
            self._check_reserve(size)
            # Created here and not in the thread, so that a cancelled call cannot leave a file behind.
            with self._get_path(name).open("wb") as file:
                await asyncio.to_thread(file.writelines, chunks)
        except OSError as error:
            if name not in self._blocked:
                log.warning("%s cannot be written (%s), so calls wait", self._directory, error.strerror)
            self.delete_request(name)
            return False
        return True

    def _check_reserve(self, size: int) -> None:
        usage = shutil.disk_usage(self._directory)
        if usage.free - size < (reserve := min(self._max_reserve_bytes, MAX_RESERVE_FRACTION * usage.total)):
            raise OSError(errno.ENOSPC, f"{reserve / 1e9:.2g} GB of its disk must stay free")

    def _get_path(self, name: str) -> Path:
        return self._directory / f"{name}{SUFFIX}"


@contextlib.contextmanager
def open_spool(directory: Path, max_bytes: int) -> Iterator[Spool]:
    """Files of an earlier relay process are deleted, since its calls ended with it."""
    with contextlib.ExitStack() as stack:
        try:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            directory.chmod(0o700)
            stack.enter_context(FileLock(directory / "lock", blocking=False))
            for leftover in directory.glob(f"*{SUFFIX}"):
                leftover.unlink()
        except Timeout:
            raise ConflictError(f"another relay is already using {directory}") from None
        except OSError as error:
            raise InvalidInputError(f"relay.spool: {directory}: {error.strerror}") from None
        yield Spool(directory, max_bytes)
