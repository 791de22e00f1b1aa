"""Reports to the manager. Each sync sends whatever is still unacknowledged, so a failed request loses nothing."""

from __future__ import annotations

import math
import time
from dataclasses import replace
from typing import Any, Callable

from .http_client import CallFailedError
from .runner import StepRunner
from .step_policy import COMMANDS, DEFAULT_PROOF_KIND, PROOF_KINDS, STEPS, ManagerResponse, RegistrationConfig
from .workload import POLL_INTERVAL_S, WorkloadContext

_INVALID_TOKEN_STATUSES = (401, 403)
_MAX_RETRY_DELAY_S = 15
_IDLE_HEARTBEATS_PER_RUNNING_REPORT = 10


class ManagerClient:
    def __init__(self, context: WorkloadContext, label: str, runner: StepRunner, on_accept: Callable[[], None]) -> None:
        self._http, self._launch_id, self._logs = context.manager_http, context.launch_id, context.logs
        self._label = label
        self._runner = runner
        self._on_accept = on_accept
        self._config: RegistrationConfig | None = None
        self._expected_step = STEPS[0]
        self._is_registered = self._has_reported_running = self._has_reported_failure = self._is_below_min_rate = False
        self._idle_heartbeat_count = 0
        self._logged_errors: set[str] = set()  # since the last successful sync

    def run_sync_loop(self) -> None:
        retry_delay_s = 0
        while True:
            started_at, runner_state = time.monotonic(), self._get_runner_state()
            self._sync_once()
            retry_delay_s = min(retry_delay_s + 1, _MAX_RETRY_DELAY_S)
            interval_s = self._config.heartbeat_interval_s if self._config else retry_delay_s
            time.sleep(max(0, started_at + min(interval_s, 1) - time.monotonic()))
            while time.monotonic() < started_at + interval_s and self._get_runner_state() == runner_state:
                time.sleep(POLL_INTERVAL_S)

    def _get_runner_state(self) -> object:
        """A change in any of these values triggers a sync before the heartbeat interval ends."""
        runner, steps = self._runner, self._runner.step_progress
        run_state = runner.is_busy, runner.is_running, runner.workload.get_status().proof_kind
        return run_state, steps.is_prepared, steps.rate, runner.fatal_error, runner.last_failure

    def _sync_once(self) -> None:
        # The heartbeat is sent even if a step report is rejected, because its response names the expected step.
        has_reported_steps = self._try_requests(self._report_steps)
        self._runner.is_manager_reachable = self._try_requests(self._send_heartbeat)
        if has_reported_steps and self._runner.is_manager_reachable:
            self._logged_errors.clear()

    def _try_requests(self, send_requests: Callable[[], None]) -> bool:
        try:
            send_requests()
            return True
        except CallFailedError as error:
            message, last_response = str(error), self._runner.manager_response
            if error.status in _INVALID_TOKEN_STATUSES and last_response and last_response.command == "run":
                self._runner.manager_response = replace(last_response, command="drain")
        except (KeyError, TypeError, ValueError) as error:
            message = f"invalid response ({error!r})"
        self._is_registered = False  # the manager may restart with older state
        if message not in self._logged_errors:
            self._logs.log_message(f"request to the manager failed: {message}")
        self._logged_errors.add(message)
        return False

    def _report_steps(self) -> None:
        config = self._config if self._config and self._is_registered else self._register_worker()
        runner, progress = self._runner, self._runner.step_progress
        if runner.fatal_error and not self._has_reported_failure:
            self._logs.log_message(f"fatal error: {runner.fatal_error}")
            self._logs.flush_buffers()
            self._post_report("/failed", reason=runner.fatal_error)
            self._has_reported_failure = True
        if runner.fatal_error or self._is_below_min_rate:
            return
        if self._expected_step == "prepare" and progress.is_prepared:
            self._post_report("/param-done")
            self._expected_step = "run" if config.skip_benchmark else "benchmark"
        if self._expected_step == "benchmark" and progress.rate is not None:
            if not self._post_report("/bench-done", rate=progress.rate)["passed"]:
                self._logs.log_message(f"the benchmark rate of {progress.rate:g} proofs per hour is below min_rate")
                self._is_below_min_rate = True
                return
            self._expected_step = "run"
        is_run_requested = runner.manager_response is not None and runner.manager_response.command == "run"
        if self._expected_step == "run" and is_run_requested and runner.is_running and not self._has_reported_running:
            self._post_report("/running")
            self._has_reported_running = True

    def _register_worker(self) -> RegistrationConfig:
        response = self._http.send_json("POST", "/register", {"label": self._label})
        self._expected_step = _validate_choice(response["next"], STEPS)
        self._config = RegistrationConfig(
            runner_id=int(response["runner_id"]),
            skip_benchmark=bool(response["skip_benchmark"]),
            heartbeat_interval_s=float(response["heartbeat_s"]),
            drain_timeout_s=float(response["drain_s"]),
            params_timeout_s=float(response["params_s"]),
            offer_ram_gib=float(response.get("ram_mb") or math.inf) / 1024,  # vast.ai's unit is the MiB
        )
        self._logs.push_interval_s = self._config.heartbeat_interval_s / 6
        self._is_registered, self._has_reported_running, self._has_reported_failure = True, False, False
        return self._config

    def _send_heartbeat(self) -> None:
        if self._config is None:
            return
        runner = self._runner
        # `is_busy` is read first, so the heartbeat that ends a drain includes its final proof count and its failure.
        is_busy, status = runner.is_busy, runner.workload.get_status()
        optional_fields = {
            "progress": status.progress,
            "engine": status.engine,
            "last_failure": runner.last_failure,
            "proof_kind": status.proof_kind,
        }
        response = self._post_report(
            "/heartbeat",
            busy=is_busy,
            completed=status.proof_count,
            step=self._expected_step,
            **{name: value for name, value in optional_fields.items() if value is not None},
        )
        command = _validate_choice("stop" if self._is_below_min_rate else response["command"], COMMANDS)
        proof_kind = _validate_choice(response.get("proof_kind") or DEFAULT_PROOF_KIND, PROOF_KINDS)
        if response.get("next") not in (None, self._expected_step):
            self._is_registered = False
        # An instance that is stopped and restarted may keep its container, and may never receive `stop`.
        # The manager assigns it no work until it posts /running again, so an idle worker repeats that report.
        self._idle_heartbeat_count = 0 if is_busy else self._idle_heartbeat_count + 1
        if command != "run" or (self._idle_heartbeat_count + 1) % _IDLE_HEARTBEATS_PER_RUNNING_REPORT == 0:
            self._has_reported_running = False
        if runner.manager_response and command != runner.manager_response.command:
            self._logs.log_message(f"received command: {command}")
        runner.manager_response = ManagerResponse(self._config, self._expected_step, command, proof_kind)
        if command != "stop" and runner.fatal_error is None:
            self._on_accept()

    def _post_report(self, path: str, **fields: object) -> dict[str, Any]:
        return self._http.send_json("POST", path, {"uuid": self._launch_id, **fields})


def _validate_choice(value: str, choices: tuple[str, ...]) -> str:
    if value not in choices:
        raise ValueError(f"expected one of {', '.join(choices)}, got {value!r}")
    return value
