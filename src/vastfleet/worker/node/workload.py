"""Starts cuzk, the operator's tunnel and Curio in that order, and stops them in reverse order."""

from __future__ import annotations

import time
from contextlib import ExitStack

from ..cuzk.daemon import CuzkDaemon
from ..cuzk.diagnosis import CUZK_UNREACHABLE, DATABASE_UNREACHABLE
from ..cuzk.prover import Prover
from ..http_client import CallFailedError
from ..step_policy import MAX_CONSECUTIVE_FAILURES
from ..workload import POLL_INTERVAL_S, Attempt, StepFailedError, WorkloadContext, WorkloadStatus, start_thread
from .curio import CurioMonitor
from .metrics import build_listen_address, is_registration_at_risk
from .service import Service

_CURIO_EXIT_TIMEOUT_S = 30


class NodeWorkload:
    def __init__(self, context: WorkloadContext) -> None:
        self._context = context
        self._prover = Prover(context)
        self._curio: Service | None = None
        # The proof count of earlier Curio processes, and the current one's monitor. One tuple is replaced atomically.
        self._count_and_monitor: tuple[int, CurioMonitor | None] = (0, None)

    def prepare_instance(self, attempt: Attempt) -> None:
        self._prover.prepare_instance(attempt)

    def run_benchmark(self, attempt: Attempt) -> float:
        return self._prover.run_benchmark(attempt)

    def run_job(self, attempt: Attempt) -> None:
        with self._prover.run_daemon(attempt, "porep") as daemon:
            self._supervise_services(attempt, daemon)

    def get_status(self) -> WorkloadStatus:
        (earlier_proof_count, monitor), curio, engine = self._count_and_monitor, self._curio, self._prover.engine_status
        if curio and curio.classifier.diagnosis:
            engine = {"diagnosis": curio.classifier.diagnosis, **(engine or {})}
        counts = monitor.task_counts if monitor else None
        is_cordoned = monitor.is_cordoned if monitor else None
        return WorkloadStatus(
            is_busy=is_cordoned is not None and (counts is None or counts.active_proofs > 0),
            proof_count=earlier_proof_count + (monitor.proof_count if monitor else 0),
            progress=self._prover.params.progress,
            engine=engine,
            is_ready=is_cordoned is False,
        )

    def _supervise_services(self, attempt: Attempt, daemon: CuzkDaemon) -> None:
        job, runner_id = self._context.job, attempt.config.runner_id
        provider_instance_id = int(attempt.env["CONTAINER_ID"])
        address = build_listen_address(provider_instance_id, runner_id, job["curio_port"])
        # With load balancing, the driver would connect to the database's own addresses and bypass the tunnel.
        env = {"CURIO_DB_LOAD_BALANCE": "false"} if job["tunnel"].strip() else {}
        env.update({**job["env"], **self._fetch_secrets(), **self._prover.params.env, "CURIO_LISTEN": address})
        argv = ["curio", "run", "--listen", address, "--name", f"vast-{provider_instance_id}-{runner_id}"]
        argv += [argument for layer in job["layers"] for argument in ("--layers", layer)]
        with ExitStack() as stack:
            tunnel = stack.enter_context(Service(attempt, "tunnel", ["sh", "-c", job["tunnel"]], env))
            self._curio = curio = stack.enter_context(Service(attempt, "curio", argv, env))
            stack.callback(self._replace_monitor, None)
            while not attempt.is_stopped and not self._is_drained():
                # Curio claims tasks even if cuzk is down, and each failure consumes one of the task's retries.
                daemon.check_health(is_idle=not self._has_active_proofs())
                if job["tunnel"].strip():
                    tunnel.ensure_running()
                if new_process := curio.ensure_running():
                    self._replace_monitor(CurioMonitor(attempt, new_process, address, env))
                self._check_curio(attempt, curio)
                time.sleep(POLL_INTERVAL_S)
            _terminate_curio(attempt, curio)

    def _fetch_secrets(self) -> dict[str, str]:
        """Called only after the benchmark and warm-up, so an instance that fails either never receives the secrets."""
        try:
            response = self._context.manager_http.send_json("POST", "/secrets", {"uuid": self._context.launch_id})
        except CallFailedError as error:
            raise StepFailedError(f"cannot fetch the secrets from the manager: {error}") from None
        secrets = dict(response["secrets"])
        self._context.logs.add_secrets(secrets.values())
        return secrets

    def _replace_monitor(self, monitor: CurioMonitor | None) -> None:
        self._count_and_monitor = (self.get_status().proof_count, monitor)
        if monitor:
            start_thread(monitor.run_poll_loop)

    def _has_active_proofs(self) -> bool:
        _, monitor = self._count_and_monitor
        counts = monitor.task_counts if monitor else None
        return counts is not None and counts.active_proofs > 0

    def _is_drained(self) -> bool:
        _, monitor = self._count_and_monitor
        return monitor is not None and monitor.is_drained(self._context.job["cordon_wait_s"])

    def _check_curio(self, attempt: Attempt, curio: Service) -> None:
        _, monitor = self._count_and_monitor
        if curio.classifier.diagnosis == CUZK_UNREACHABLE:
            raise StepFailedError(CUZK_UNREACHABLE)
        if curio.process and is_registration_at_risk(curio.classifier.missed_keepalive_times):
            curio.schedule_restart(DATABASE_UNREACHABLE)
        cordon_errors = monitor.cordon_errors if monitor else []
        # During a drain the cordon is retried without limit, because failing would discard the proofs in progress.
        if len(cordon_errors) >= MAX_CONSECUTIVE_FAILURES["run"] and not attempt.is_draining:
            raise StepFailedError(cordon_errors[-1])


def _terminate_curio(attempt: Attempt, curio: Service) -> None:
    """On SIGTERM, Curio finishes any message that it is sending to the chain."""
    if curio.process:
        curio.process.send_sigterm()
        deadline = time.monotonic() + _CURIO_EXIT_TIMEOUT_S
        while curio.process.poll_exit_status() is None and time.monotonic() < deadline and not attempt.is_stopped:
            time.sleep(POLL_INTERVAL_S)
