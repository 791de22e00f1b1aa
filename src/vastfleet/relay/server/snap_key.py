"""Finds or downloads the Snap verifying key, and runs the verifier's self-check with it."""

import asyncio
import contextlib
import hashlib
import os
from pathlib import Path

import httpx2

from vastfleet.common.errors import UnavailableError, VastfleetError
from vastfleet.config.parameter_files import get_gateway_url, get_parameter_file
from vastfleet.config.settings.workload import WorkloadSettings
from vastfleet.relay.server import mainnet_snap
from vastfleet.relay.server.groth16 import VerifyingKey, parse_verifying_key, verify_snap

DEFAULT_PARAMETER_DIRECTORY = "/var/tmp/filecoin-proof-parameters"  # Curio's
MAX_KEY_BYTES = 64 * 1024
DOWNLOAD_TIMEOUT_S = 20

# By key digest, since a proof is valid for one key only. A key from `workload.params_files` has none.
KNOWN_PROOFS = {
    get_parameter_file("snap.vk", WorkloadSettings()).digest: (mainnet_snap.COMMITMENTS, mainnet_snap.PROOF)
}


class SelfCheckError(VastfleetError):
    """The key has the expected digest, so the verifier is probably at fault."""


class SnapKeySource:
    def __init__(self, workload: WorkloadSettings, cache_directory: Path) -> None:
        self.file = get_parameter_file("snap.vk", workload)
        parameter_directory = os.environ.get("FIL_PROOFS_PARAMETER_CACHE") or DEFAULT_PARAMETER_DIRECTORY
        self._curio_path = Path(parameter_directory) / self.file.name
        self._cache_path = cache_directory / self.file.name
        self._url = get_gateway_url(workload) + self.file.cid

    async def load_key(self, *, update_cache: bool) -> VerifyingKey:
        """Raise UnavailableError if no source has the key, or SelfCheckError if it must not be used."""
        content = await asyncio.to_thread(self._read_local_key)
        if content is None:
            content = await self._download_key()
            if update_cache:
                with contextlib.suppress(OSError):  # a missing or partial file only causes another download
                    await asyncio.to_thread(self._cache_path.write_bytes, content)
        return await asyncio.to_thread(self._run_self_check, content)

    def _read_local_key(self) -> bytes | None:
        for path in (self._curio_path, self._cache_path):
            with contextlib.suppress(OSError), path.open("rb") as file:
                if self._has_expected_digest(content := file.read(MAX_KEY_BYTES)):
                    return content
        return None

    async def _download_key(self) -> bytes:
        content = b""
        try:
            async with (
                asyncio.timeout(DOWNLOAD_TIMEOUT_S),
                httpx2.AsyncClient(timeout=None, follow_redirects=True) as client,
                client.stream("GET", self._url, headers={"Accept-Encoding": "identity"}) as response,
            ):
                async for chunk in response.aiter_raw():
                    content += chunk
                    if len(content) > MAX_KEY_BYTES:
                        break
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError) as error:  # its text may contain the mirror's password
            reason = type(error).__name__
        else:
            if self._has_expected_digest(content):
                return content
            reason = "wrong digest" if response.is_success else f"HTTP {response.status_code}"
        raise UnavailableError(
            f"The Snap verifying key {self._curio_path} is missing, unreadable or does not have the digest "
            f"{self.file.digest}, and the download of CID {self.file.cid} failed ({reason})."
        )

    def _has_expected_digest(self, content: bytes) -> bool:
        return hashlib.blake2b(content).hexdigest()[:32] == self.file.digest

    def _run_self_check(self, content: bytes) -> VerifyingKey:
        try:
            key = parse_verifying_key(content)
        except ValueError as error:
            raise SelfCheckError(f"The Snap verifier cannot parse {self.file.name}: {error}.") from None
        if (known_proof := KNOWN_PROOFS.get(self.file.digest)) and not verify_snap(key, *known_proof):
            raise SelfCheckError(f"The Snap verifier rejects a valid mainnet proof with the key {self.file.name}.")
        return key
