"""Passes the requests to vast.ai, and each step of time, to the checks."""

import json

from vastfleet.common.units import DAY
from vastfleet.control.controller import Controller
from vastfleet.sim.chaos.checks.abandonment import AbandonmentCheck
from vastfleet.sim.chaos.checks.delivery import DeliveryCheck
from vastfleet.sim.chaos.checks.launches import CanaryCheck, RentalCheck
from vastfleet.sim.chaos.checks.spend import SpendCheck
from vastfleet.sim.chaos.checks.work import FalseClaimCheck, ScaleDownCheck, SharedOutageCheck
from vastfleet.sim.chaos.ground_truth import GroundTruth
from vastfleet.sim.emulator.wire import ConnectionDroppedError, Reply, Request


class InvariantViolationError(AssertionError):
    pass


class InvariantChecker:
    def __init__(self, truth: GroundTruth) -> None:
        self._truth, self._sim, self._world = truth, truth.sim, truth.world
        self.spend, self.delivery = SpendCheck(truth), DeliveryCheck(truth)
        others = (ScaleDownCheck, SharedOutageCheck, FalseClaimCheck, RentalCheck, CanaryCheck, AbandonmentCheck)
        self._checks = [self.spend, self.delivery, *(check(truth) for check in others)]
        self._listed_at = self._checked_at = self._world.now
        emulator, workers = self._sim.emulator, self._sim.workers
        self._handle_request, self._send_reports = emulator.handle_request, workers.send_reports
        emulator.handle_request = self._intercept_request  # type: ignore[method-assign]
        workers.send_reports = self._intercept_reports  # type: ignore[method-assign]

    def check_invariants(self) -> None:
        """Raise InvariantViolationError for the first violation so far."""
        elapsed_s, self._checked_at = self._world.now - self._checked_at, self._world.now
        for check in self._checks:
            check.check_state(elapsed_s)
        if self._truth.violations:
            raise InvariantViolationError(self._truth.violations[0])

    def _intercept_reports(self, controller: Controller | None) -> None:
        for check in self._checks:
            check.observe_heartbeats()
        self._send_reports(controller)

    def _intercept_request(self, request: Request) -> Reply:
        if self._truth.store.is_manager_crashed:
            raise ConnectionDroppedError
        self._world.advance_to(self._sim.clock.now())
        target = request.path.removeprefix("/api/v0/instances/").rstrip("/")
        if request.method == "PUT" and "/asks/" in request.path:
            return self._intercept_create(request)
        if request.method in ("PUT", "DELETE") and target.isdecimal():
            self._check_change(int(target), request)
        reply = self._handle_request(request)
        if request.path == "/api/v1/instances/" and reply.status == 200 and b'"instances"' in reply.body:
            self._listed_at = self._world.now
        if reply.status == 429 and b"search_quota_exceeded" in reply.body:
            self._truth.search_blocked_until = (self._world.now // DAY + 1) * DAY
        return reply

    def _intercept_create(self, request: Request) -> Reply:
        body, previous_ids = json.loads(request.body), set(self._world.instances)
        self._check_create(body["label"], request.body.decode())
        try:
            return self._handle_request(request)
        finally:  # the reply may be lost
            for instance_id in self._world.instances.keys() - previous_ids:
                if body.get("price") and self._world.instances[instance_id].bid is None:
                    self._truth.fault_kinds.add("bid_billed_on_demand")
                    self._truth.record_overbilling(instance_id, self._truth.max_lag_s)

    def _check_create(self, label: str, body: str) -> None:
        truth = self._truth
        if self._world.now - self._listed_at > truth.max_lag_s:
            truth.record_violation(4, f"{label} was created while the listing was stale")
        if self._sim.emulator.key in body or self._sim.identity.secret in body:
            truth.record_violation(11, f"the create request for {label} contains a secret")
        for check in self._checks:
            check.check_create(label)

    def _check_change(self, instance_id: int, request: Request) -> None:
        instance, is_stop = self._world.instances.get(instance_id), b"stopped" in request.body
        if instance_id in self._truth.foreign_ids:
            self._truth.record_violation(1, f"foreign instance {instance_id} was modified")
        elif instance and (is_stop or request.method == "DELETE"):
            for check in self._checks:
                check.check_removal(instance, is_stop=is_stop)
