"""The prepare and benchmark steps and the cuzk daemon's lifetime, which are the same in the relay and node modes."""

from __future__ import annotations

import shutil
from contextlib import contextmanager
from pathlib import Path
from typing import Iterator

from ..limits import read_ram_gb, read_thread_count
from ..workload import Attempt, PermanentStepError, WorkloadContext
from . import bench
from .daemon import CuzkDaemon, CuzkHungError
from .params import ParamsCache
from .sizing import MIN_BUDGET_GIB_BY_KIND, CuzkSizing

_REQUIRED_PROGRAMS_BY_MODE = {"relay": ("cuzk", "cuzk-bench"), "node": ("curio", "cuzk", "cuzk-bench")}


class Prover:
    def __init__(self, context: WorkloadContext) -> None:
        self.params = ParamsCache(context)
        self._context = context
        self._c1_path: str = context.job["benchmark_input"]
        self._daemon: CuzkDaemon | None = None
        self._has_hung = False

    @property
    def engine_status(self) -> dict[str, object] | None:
        """The heartbeat's `engine` field."""
        if (daemon := self._daemon) is None:
            return None
        diagnosis = daemon.classifier.diagnosis
        return {**daemon.status, **({"diagnosis": diagnosis} if diagnosis else {})}

    def prepare_instance(self, attempt: Attempt) -> None:
        programs = _REQUIRED_PROGRAMS_BY_MODE[self._context.job["mode"]]
        missing_files = [program for program in programs if not shutil.which(program)]
        if not Path(self._c1_path).is_file():
            missing_files.append(f"{self._c1_path} (workload.benchmark_input)")
        if missing_files:
            raise PermanentStepError(f"the image lacks {', '.join(missing_files)}")
        self._compute_sizing(attempt, attempt.proof_kind)  # fails before the download if the budget is too small
        self.params.download_files(attempt, attempt.proof_kind)

    def run_benchmark(self, attempt: Attempt) -> float:
        """The daemon keeps running afterwards, for the run step."""
        try:
            with self._supervise_daemon(attempt, "porep") as daemon:
                return bench.measure_rate(attempt, daemon, self._c1_path)
        except CuzkHungError as error:  # StepRunner does not retry a benchmark
            attempt.logs.log_message(f"{error}; restarting cuzk")
            return self.run_benchmark(attempt)

    @contextmanager
    def run_daemon(self, attempt: Attempt, proof_kind: str) -> Iterator[CuzkDaemon]:
        """Yield a daemon, and kill it on exit. A PoRep daemon has its PCE; the image has no input to warm up Snap."""
        with self._supervise_daemon(attempt, proof_kind) as daemon:
            yield daemon
        self._kill_daemon()

    @contextmanager
    def _supervise_daemon(self, attempt: Attempt, proof_kind: str) -> Iterator[CuzkDaemon]:
        """Reuse or start a daemon, and kill it on any error. A second hang fails the instance."""
        try:
            if self._daemon and self._daemon.proof_kind == proof_kind:
                self._daemon.check_health(is_idle=True)
                yield self._daemon
            else:
                self._kill_daemon()
                yield self._start_daemon(attempt, proof_kind)
        except Exception as error:
            self._kill_daemon()
            if isinstance(error, CuzkHungError):
                if self._has_hung:
                    raise PermanentStepError(f"{error} (its second hang)") from None
                self._has_hung = True
            raise

    def _start_daemon(self, attempt: Attempt, proof_kind: str) -> CuzkDaemon:
        sizing = self._compute_sizing(attempt, proof_kind)
        if self._context.job["mode"] == "relay":  # the kind may have changed since the prepare step
            self.params.download_files(attempt, proof_kind)
        attempt.raise_if_ending()
        for path in self.params.path.glob("pce-*"):  # cuzk never reads them, and writes a new copy beside the old one
            path.unlink()
        self._daemon = daemon = CuzkDaemon(attempt, self._context, sizing, self.params, proof_kind)
        daemon.wait_until_listening(attempt)
        if proof_kind == "porep":
            bench.run_warm_up(attempt, daemon, self._c1_path)
            daemon.wait_for_pce(attempt)
        attempt.raise_if_ending()
        return daemon

    def _kill_daemon(self) -> None:
        daemon, self._daemon = self._daemon, None
        if daemon:
            daemon.kill_process()

    def _compute_sizing(self, attempt: Attempt, proof_kind: str) -> CuzkSizing:
        ram_gib = min(read_ram_gb() * 1e9 / 2**30, attempt.config.offer_ram_gib)
        sizing = CuzkSizing.from_limits(ram_gib, self._context.job["cuzk_memory_share"], read_thread_count())
        if sizing.budget_gib < (min_budget_gib := MIN_BUDGET_GIB_BY_KIND[proof_kind]):
            raise PermanentStepError(
                f"insufficient RAM: {ram_gib:.0f} GiB gives cuzk a budget of {sizing.budget_gib} GiB, and {proof_kind} "
                f"requires {min_budget_gib} GiB; see workload.min_ram_gb and workload.cuzk_memory_share"
            )
        return sizing
