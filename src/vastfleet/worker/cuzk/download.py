"""Downloads one parameter file in parallel segments, resumably, and gives it its name once its digest matches."""

from __future__ import annotations

import hashlib
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Iterable, Iterator, Mapping

from ..limits import read_free_disk_gb
from ..workload import PermanentStepError, StepFailedError
from .gateway import GatewayClient

_CONNECTION_COUNT = 16  # as many as Curio opens
_MIN_SEGMENT_BYTES = 64 << 10
_MAX_SEGMENT_BYTES = 64 << 20
_HASH_CHUNK_BYTES = 1 << 20


class FileDownload:
    """`file` is an entry of job.json's `params_files`. Other threads may read the byte counts."""

    def __init__(self, file: Mapping[str, Any], directory: Path, state_path: Path, gateway: GatewayClient) -> None:
        self.size_bytes = round(file["size_gb"] * 1e9)  # an estimate, until the gateway states the size
        self.stored_bytes = 0
        self.received_bytes = 0  # excludes what earlier attempts stored
        self._cid: str = file["cid"]
        self._digest: str = file["digest"]
        self._path: Path = directory / file["name"]
        self._partial_path = directory / f"{self._digest}.part"
        self._journal_path = directory / f"{self._digest}.segments"  # the indexes of the complete segments
        self._marker_path = state_path / f"{self._digest}.verified"
        self._gateway = gateway
        self._lock = threading.Lock()

    @property
    def is_complete(self) -> bool:
        return self._marker_path.exists() and self._path.exists()

    def measure_disk_usage_bytes(self) -> int:
        """Count allocated blocks, because the partial file is sparse."""
        return sum(path.stat().st_blocks * 512 for path in (self._path, self._partial_path) if path.exists())

    def delete_files(self) -> None:
        for path in (self._marker_path, self._journal_path, self._partial_path, self._path):
            path.unlink(missing_ok=True)

    def verify_existing_file(self) -> None:
        """Hash a file that this worker did not download, such as one in the image, and delete it if it is corrupt."""
        if self._path.exists() and not self.is_complete:
            if self._compute_digest(self._path, [range(self._path.stat().st_size)]) == self._digest:
                self._marker_path.touch()
            else:
                self.delete_files()

    def fetch_file(self) -> None:
        if self.is_complete:
            self.size_bytes = self.stored_bytes = self._path.stat().st_size
            return
        size_bytes, supports_ranges = self._gateway.retry_request(lambda: self._gateway.fetch_size(self._cid))
        if not (supports_ranges and self._partial_path.exists()):
            self.delete_files()
            self._partial_path.touch()
        if size_bytes is not None:
            self.size_bytes = size_bytes
            self._check_free_disk()
        if supports_ranges:
            digest = self._fetch_segments()
        else:
            self._gateway.retry_request(self._fetch_whole_file)
            self.size_bytes = self.stored_bytes
            digest = self._compute_digest(self._partial_path, [range(self.size_bytes)])
        if digest != self._digest:
            self.delete_files()
            raise StepFailedError(f"a parameter file was corrupt: {self._cid} has digest {digest}, not {self._digest}")
        with self._partial_path.open("rb") as file:
            os.fsync(file.fileno())  # a file with the final name is not hashed again, even after a power failure
        self._marker_path.touch()
        self._partial_path.replace(self._path)
        self._journal_path.unlink(missing_ok=True)

    def _check_free_disk(self) -> None:
        missing_gb = (self.size_bytes - self.measure_disk_usage_bytes()) / 1e9
        if (free_gb := read_free_disk_gb(self._path.parent)) < missing_gb:
            raise PermanentStepError(
                f"the disk is full: {free_gb:.3g} GB is free and the parameters need {missing_gb:.3g} GB more; "
                "raise workload.disk_gb"
            )

    def _fetch_segments(self) -> str:
        """Return the digest. Each segment is hashed while the later ones download."""
        segment_bytes = min(max(self.size_bytes // _CONNECTION_COUNT, _MIN_SEGMENT_BYTES), _MAX_SEGMENT_BYTES)
        offsets = range(self.size_bytes)
        segments = [offsets[start : start + segment_bytes] for start in offsets[::segment_bytes]]
        os.truncate(self._partial_path, self.size_bytes)
        self._journal_path.touch()
        journal = set(self._journal_path.read_bytes().split())
        complete_indexes = {index for index in range(len(segments)) if b"%d" % index in journal}
        self.stored_bytes = sum(len(segments[index]) for index in complete_indexes)

        def fetch_missing_segment(index: int) -> range:
            if index not in complete_indexes:
                self._fetch_segment(segments[index])
                with self._journal_path.open("ab") as file:
                    file.write(b"%d\n" % index)
            return segments[index]

        with ThreadPoolExecutor(_CONNECTION_COUNT) as pool:
            try:
                return self._compute_digest(self._partial_path, pool.map(fetch_missing_segment, range(len(segments))))
            except Exception:
                self._gateway.cancel_requests()
                raise

    def _fetch_segment(self, segment: range) -> None:
        with self._partial_path.open("r+b") as file:

            def fetch_remainder() -> None:
                if remainder := range(file.tell(), segment.stop):
                    file.writelines(self._count_bytes(self._gateway.read_chunks(self._cid, remainder)))

            file.seek(segment.start)
            self._gateway.retry_request(fetch_remainder, file.tell)

    def _fetch_whole_file(self) -> None:
        self.stored_bytes = 0
        with self._partial_path.open("wb") as file:
            file.writelines(self._count_bytes(self._gateway.read_chunks(self._cid)))

    def _count_bytes(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            yield chunk
            with self._lock:
                self.stored_bytes += len(chunk)
                self.received_bytes += len(chunk)

    def _compute_digest(self, path: Path, segments: Iterable[range]) -> str:
        """Return the first 16 bytes of BLAKE2b-512, which differ from `blake2b(digest_size=16)`."""
        hasher = hashlib.blake2b()
        with path.open("rb") as file:
            for segment in segments:
                for offset in segment[::_HASH_CHUNK_BYTES]:
                    self._gateway.raise_if_cancelled()
                    hasher.update(os.pread(file.fileno(), min(_HASH_CHUNK_BYTES, segment.stop - offset), offset))
        return hasher.hexdigest()[:32]
