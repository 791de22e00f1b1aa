"""A scheduler and its demand monitor, with scripted time."""

import itertools
from dataclasses import replace

from tests.relay.harness import make_prove_response
from tests.support.fake_cuzk import (
    POREP,
    SNAP,
    make_prove_request,
)
from vastfleet.common.units import HOUR, MINUTE
from vastfleet.relay.messages import SyncRequest, WorkerInfo
from vastfleet.relay.server.calls import Call, PendingLeaseRequest
from vastfleet.relay.server.demand_monitor import DemandMonitor
from vastfleet.relay.server.protobuf import parse_job
from vastfleet.relay.server.scheduler import ProofScheduler

LAYER_TIMEOUT = 390 * MINUTE


class SchedulerHarness:
    """A scheduler with workers "a", "b" and so on, each on its own machine. Snap is not verified by default."""

    def __init__(self, names="ab", *, has_key=True, store=None, **changes):
        ids = itertools.count()
        self.scheduler = ProofScheduler(lambda: f"id{next(ids)}", store)
        self.monitor = DemandMonitor(self.scheduler, [160], LAYER_TIMEOUT)
        self.now, self.deadlines = 1000.0, {}
        self.requests, self.responses, self.granted = {}, {}, []
        self.workers = {
            name: replace(
                WorkerInfo(launch_id=name, machine_id=ord(name), rate=40, cost_per_proof=0.01), **changes.get(name, {})
            )
            for name in names
        }
        if has_key:
            self.scheduler.unblock_snaps(None, self.now)
        self.sync_state()

    def sync_state(self, **fields):
        request = SyncRequest(
            workers=[*self.workers.values()],
            max_wait=4 * HOUR,
            heartbeat_timeout_s=180,
            deadlines=self.deadlines,
            **fields,
        )
        response = self.scheduler.sync_state(request, self.now)
        self.monitor.take_sample(self.now, spool_is_full=False)
        return response

    def advance_time(self, seconds, renewing=True):
        for _ in range(int(seconds / 2)):
            self.now += 2
            for name in self.workers if renewing else ():
                self.scheduler.renew_leases(name, list(self.scheduler.leases), self.now)
            self.sync_state()

    def open_call(self, request_id, timeout=8 * HOUR, **fields):
        request = make_prove_request(request_id, kind=SNAP if "snap" in request_id else POREP, **fields)
        responses = []
        call = Call(
            id=self.scheduler.generate_id(),
            opened_at=self.now,
            expires_at=self.now + timeout,
            send_response=responses.append,
        )
        self.requests[call], self.responses[call] = request, responses
        self.scheduler.open_call(call)
        self.monitor.record_open(call)
        self.scheduler.enqueue_call(call, parse_job(request), self.now)
        return call

    def request_lease(self, name):
        self.scheduler.request_lease(
            request := PendingLeaseRequest(name, self.granted.append), self.workers[name], self.now
        )
        return request

    def acquire_lease(self, name, downloaded=True):
        before = len(self.granted)
        self.scheduler.cancel_request(self.request_lease(name))
        lease = self.granted[-1] if len(self.granted) > before else None
        if lease and downloaded:
            self.scheduler.finish_download(lease, self.now, is_complete=True)
        return lease

    def submit_result(self, lease, **changes):
        response = make_prove_response(self.requests[lease.call], **changes)
        self.scheduler.submit_result(lease.worker.launch_id, lease.id, response, self.now)
        if self.responses[lease.call] and lease.call.id in self.scheduler.calls:
            self.close_call(lease.call)

    def prove_call(self, name, request_id):
        self.open_call(request_id)
        self.submit_result(self.acquire_lease(name))

    def close_call(self, call):
        self.monitor.record_close(call, self.now)
        self.scheduler.close_call(call, self.now, was_received=bool(self.responses[call]))

    def get_outcomes(self):
        return [(proof.launch_id, proof.outcome) for proof in self.sync_state().proofs]

    @property
    def reading(self):
        return self.monitor.build_reading(self.now)
