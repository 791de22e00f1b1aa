"""Maps known log lines and exit statuses of cuzk and Curio to their causes."""

from __future__ import annotations

import re
import time

DATABASE_UNREACHABLE = "Curio cannot reach its database"
CUZK_UNREACHABLE = "Curio cannot reach cuzk; the layer's [Cuzk] Address must be 127.0.0.1 at workload.cuzk_port"

_MAX_EXCERPT_CHARS = 200
_ANSI_COLOR_PATTERN = re.compile(r"\x1b\[[0-9;]*m")
_OUT_OF_RAM = "the instance ran out of memory (RAM); raise workload.min_ram_gb, or lower workload.cuzk_memory_share"
_DRIVER_TOO_OLD = "the machine's driver is too old for the image; raise workload.min_cuda"
_GPU_FAULT = "the GPU failed during a proof: a faulty GPU or driver"
_INVALID_INPUT = "cuzk could not read or synthesize a proof's input"
_CAUSES_BY_EXIT_STATUS = {
    132: "the machine's CPU lacks an instruction that the image was built to use",  # SIGILL
    137: f"probably {_OUT_OF_RAM}",  # SIGKILL
}
# The first match applies. Two warnings are omitted: every resumed download logs "checksum mismatch in param file",
# and cuzk continues with unpinned memory after "cudaHostAlloc failed".
_CAUSES_BY_SUBSTRING = {
    "re-checking file": "a parameter file was corrupt after two downloads",
    "no space left on device": "the disk is full; raise workload.disk_gb",
    "SRS param file not found": "a parameter file is missing",
    "SRS file size/layout mismatch": "a parameter file is corrupt",
    "acquire request exceeds total budget": "cuzk's memory budget is smaller than the proving key",
    "memory allocation of": _OUT_OF_RAM,
    "std::bad_alloc": _OUT_OF_RAM,
    "cudaHostAlloc(": _OUT_OF_RAM,  # in a panic, which quotes the failed call
    '"out of memory': "the GPU ran out of memory; raise workload.min_gpu_ram_gb",  # the closing quote may be escaped
    "libcuda.so.1: cannot open": "the container has no NVIDIA driver mounted",
    "CUDA driver version is insufficient": _DRIVER_TOO_OLD,
    "PTX was compiled with an unsupported toolchain": _DRIVER_TOO_OLD,
    "no kernel image is available": "the image has no code for this GPU; see workload.gpu_names",
    "No CUDA devices available": "cuzk finds no GPU: the machine's driver is broken or too old",
    "self-check error": "cuzk could not verify its proof: the verifying key is missing or corrupt",
    "failed to validate": "Curio rejected a proof from this instance",
    "cuzk Prove RPC: rpc error: code = Unavailable": CUZK_UNREACHABLE,
    "cuzk Prove RPC:": "Curio received no proof from cuzk; the layer's ProveTimeout may be too short",
    "failed to generate vanilla proof": "Curio cannot reach the storage nodes",
    "Cannot keepalive": DATABASE_UNREACHABLE,
    "work request gone": "a Snark market job was reassigned to another prover",
}
# Where a proof failed, in cuzk's log or in a response's `error_message`. These often follow a line that says why.
_GENERAL_CAUSES_BY_SUBSTRING = {
    "GPU prove start task panicked": _GPU_FAULT,
    "GPU prove start failed": _GPU_FAULT,
    "GPU start panicked": _GPU_FAULT,
    "GPU proving task panicked": _GPU_FAULT,
    "GPU proving failed": _GPU_FAULT,
    "GPU task panicked": _GPU_FAULT,
    "GPU prove failed": _GPU_FAULT,
    "synthesis failed": _INVALID_INPUT,
    "synthesis task panicked": _INVALID_INPUT,
    "synthesis panicked": _INVALID_INPUT,
    "parse/SRS load failed": _INVALID_INPUT,
    "C1 parse failed": _INVALID_INPUT,
    "SnapDeals parse failed": _INVALID_INPUT,
    "self-check failed": "cuzk produced an invalid proof: faulty hardware, or an invalid input",
}


def classify_line(line: str) -> str | None:
    lowercase_line = line.lower()
    causes = {**_CAUSES_BY_SUBSTRING, **_GENERAL_CAUSES_BY_SUBSTRING}
    return next((cause for text, cause in causes.items() if text.lower() in lowercase_line), None)


class FailureClassifier:
    """Reads one program's output to determine why it failed."""

    def __init__(self, program: str) -> None:
        self.diagnosis: str | None = None
        self.missed_keepalive_times: list[float] = []  # the latest ten
        self._program = program
        self._last_line = "no output"

    def handle_line(self, line: str) -> None:
        self._last_line = _ANSI_COLOR_PATTERN.sub("", line).strip()[:_MAX_EXCERPT_CHARS] or self._last_line
        cause = classify_line(line)
        has_specific_cause = self.diagnosis in _CAUSES_BY_SUBSTRING.values()
        if cause and not (has_specific_cause and cause in _GENERAL_CAUSES_BY_SUBSTRING.values()):
            self.diagnosis = cause
        if cause == DATABASE_UNREACHABLE:
            self.missed_keepalive_times = [*self.missed_keepalive_times[-9:], time.monotonic()]

    def describe_exit(self, exit_status: int) -> str:
        cause = _CAUSES_BY_EXIT_STATUS.get(exit_status) or self.diagnosis or self._last_line
        return f"{self._program} exited with status {exit_status}: {cause}"
