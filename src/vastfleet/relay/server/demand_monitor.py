"""Reports the open calls as demand, and detects local bottlenecks."""

import math
from collections import deque
from collections.abc import Collection, Iterator, Sequence

from vastfleet.common.text import format_count
from vastfleet.common.units import HOUR, MINUTE, format_duration
from vastfleet.domain.alerts import AlertCondition
from vastfleet.domain.demand import Batch, DemandReading
from vastfleet.domain.quota import QUOTA_PERIOD
from vastfleet.relay.curio_layer import MARKET_TIMEOUT_OFFSET
from vastfleet.relay.server.calls import Call
from vastfleet.relay.server.scheduler import ProofScheduler

CURIO_DEFAULT_PENDING = 10
COLD_START_TIME = HOUR  # a new instance is seldom ready sooner
EXPIRY_WINDOW = 30 * MINUTE
SAMPLE_WINDOW = 5 * MINUTE
SUSTAINED_FRACTION = 0.8
MAX_DELIVERY_AGE = 6 * MINUTE  # a saturated uplink still delivers proofs of two workers in this time
REMEDIATION = "Apply the layer that `vastfleet curio-layer` prints, and restart the relay."
MARKET_REMEDIATION = "Raise demand.target_proofs_hr and apply the layer again, or give the market its own process."


class SustainedCondition:
    """True once SUSTAINED_FRACTION of the samples in SAMPLE_WINDOW are true."""

    def __init__(self) -> None:
        self._samples: deque[tuple[float, bool]] = deque()

    def add_sample(self, is_true: bool, now: float) -> None:
        self._samples.append((now, is_true))
        while now - self._samples[0][0] > SAMPLE_WINDOW:
            self._samples.popleft()

    def __bool__(self) -> bool:
        samples = self._samples
        if not samples or samples[-1][0] - samples[0][0] < SUSTAINED_FRACTION * SAMPLE_WINDOW:
            return False
        return sum(is_true for _, is_true in samples) >= SUSTAINED_FRACTION * len(samples)


class DemandMonitor:
    def __init__(
        self,
        scheduler: ProofScheduler,
        pending_limits: Collection[int],
        layer_timeout: float,
        market_limit: int = 0,
        *,
        is_only_source: bool = False,
    ) -> None:
        """`pending_limits` are the open-call counts at which Curio may stop. `market_limit` is the market layer's.

        `is_only_source` means that the manager cannot see the tasks that wait in Curio behind that limit.
        """
        self._is_only_source = is_only_source
        self._limit_reached_at = math.inf
        self._scheduler = scheduler
        self._pending_limits = pending_limits
        self._layer_timeout = layer_timeout
        self._market_limit = market_limit
        self._has_market_layer = False
        self._peak_open_count = 0
        self._call_timeout: float | None = None
        self._expiry_times: deque[float] = deque(maxlen=1000)
        self._at_pending_limit = SustainedCondition()
        self._starved = SustainedCondition()
        self._uplink_full = SustainedCondition()
        self._spool_full = SustainedCondition()

    def record_open(self, call: Call) -> None:
        self._call_timeout = call.expires_at - call.opened_at
        self._has_market_layer |= self._is_call_timeout(self._layer_timeout + MARKET_TIMEOUT_OFFSET)
        self._peak_open_count = max(self._peak_open_count, len(self._scheduler.calls))

    def record_close(self, call: Call, now: float) -> None:
        if not call.is_answered and now >= call.expires_at - 1:
            self._expiry_times.append(now)

    def take_sample(self, now: float, *, spool_is_full: bool) -> None:
        scheduler = self._scheduler
        limit = self._infer_pending_limit()
        is_at_limit = limit is not None and len(scheduler.calls) >= 0.9 * limit
        self._at_pending_limit.add_sample(is_at_limit, now)
        if is_at_limit:
            self._limit_reached_at = min(self._limit_reached_at, now)
        elif not self._at_pending_limit:
            self._limit_reached_at = math.inf
        self._spool_full.add_sample(spool_is_full, now)
        # A worker whose kind has no work says nothing about the capacity for the other kind.
        leased_kinds = {lease.job.kind for lease in scheduler.leases.values()}
        requested_kinds = {scheduler.workers[request.launch_id].proof_kind for request in scheduler.pending_requests}
        has_spare_capacity = bool(leased_kinds) and (None in requested_kinds or leased_kinds <= requested_kinds)
        self._starved.add_sample(has_spare_capacity and not scheduler.waiting_calls, now)
        worker_count = sum(worker.proof_kind in (None, *leased_kinds) for worker in scheduler.accepting_workers)
        self._uplink_full.add_sample(self._is_uplink_saturated(worker_count, now), now)

    def build_reading(self, now: float, other_conditions: Sequence[AlertCondition] = ()) -> DemandReading:
        scheduler = self._scheduler
        calls, queued = scheduler.active_calls, scheduler.waiting_calls
        conditions = list(self._check_limits(now))
        batches = {
            call: Batch(1.0, self._get_earliest_arrival(call), call.compute_deadline(scheduler.deadlines))
            for call in calls
        }
        return DemandReading(
            queued=len(queued),
            running=len(calls) - len(queued),
            oldest_wait_s=now - queued[0].opened_at if queued else None,
            completed_total=scheduler.journal.delivered_total,
            backlog=tuple(batches.values()),
            porep_backlog=tuple(batch for call, batch in batches.items() if call.job and call.job.kind == "porep"),
            snap_backlog=tuple(batch for call, batch in batches.items() if call.job and call.job.kind == "snap"),
            bottleneck=next((condition.message for condition in conditions if condition.severity == "critical"), None),
            stuck=len(scheduler.blocked_calls),
            alert_conditions=(*conditions, *other_conditions),
        )

    def _get_earliest_arrival(self, call: Call) -> float:
        """A task may have waited in Curio since the limit was reached. Counting only from its call would let the
        planner serve one limit's worth of calls per `max_wait`, however fast the hidden queue grows."""
        has_hidden_queue = self._is_only_source and not self._has_market_layer
        return min(call.opened_at, self._limit_reached_at) if has_hidden_queue else call.opened_at

    def _is_uplink_saturated(self, worker_count: int, now: float) -> bool:
        """With enough uplink, a worker downloads for seconds per minute. A single worker may just have a slow link."""
        downloading_ids = {lease.worker.launch_id for lease in self._scheduler.leases.values() if lease.is_sending}
        # A host can stall a download for free, but it cannot deliver a proof without completing one.
        ages = [now - at for key, at in self._scheduler.journal.delivered_at.items() if key in downloading_ids]
        is_majority = sum(age < QUOTA_PERIOD for age in ages) > worker_count / 2
        return is_majority and sum(age < MAX_DELIVERY_AGE for age in ages) > 1

    def _is_call_timeout(self, timeout: float) -> bool:
        return self._call_timeout is not None and abs(self._call_timeout - timeout) < 2 * MINUTE

    def _infer_pending_limit(self) -> int | None:
        """Return the lowest possible limit that the open calls have never exceeded. Their timeout shows the layer."""
        limits = [*self._pending_limits]
        if self._has_market_layer:  # on the only Curio process, or on a second one
            limits += [self._market_limit + limit for limit in (0, *self._pending_limits)]
        elif not self._is_call_timeout(self._layer_timeout):
            limits.append(CURIO_DEFAULT_PENDING)
        return min((limit for limit in limits if limit >= self._peak_open_count), default=None)

    def _check_limits(self, now: float) -> Iterator[AlertCondition]:
        """A condition is critical if more instances would not increase throughput."""
        expired_count = sum(now - at < EXPIRY_WINDOW for at in self._expiry_times)
        is_short = self._call_timeout is not None and self._call_timeout < COLD_START_TIME
        if self._call_timeout is not None and (is_short or expired_count):
            message = (
                f"Curio cancels a call after {format_duration(self._call_timeout)} (ProveTimeout), and "
                f"{format_count(expired_count, 'call has', 'calls have')} timed out recently. "
                f"Each timeout uses one of a task's attempts. {REMEDIATION}"
            )
            yield AlertCondition("relay_deadline", "critical" if is_short and expired_count else "warning", message)
        if self._at_pending_limit and self._has_market_layer and self._infer_pending_limit() == self._market_limit:
            if self._starved:  # the market keeps Curio at this limit, so reaching it is not a fault
                message = f"The Snark market's layer limits Curio to {self._market_limit} calls. {MARKET_REMEDIATION}"
                yield AlertCondition("relay_ceiling", "critical", message)
        elif self._at_pending_limit:
            message = (
                f"Curio opens only {self._peak_open_count} calls at once, so more proofs may be queued in Curio. The "
                f"limit is MaxPending (relay.max_pending), or its machine's thread count. {REMEDIATION}"
            )
            yield AlertCondition("relay_ceiling", "critical" if self._starved else "warning", message)
        if self._spool_full:
            message = "The relay's spool is full, so calls wait unread. Raise relay.spool_gb, or free its disk."
            is_critical = self._starved or not self._scheduler.active_calls
            yield AlertCondition("relay_spool", "critical" if is_critical else "warning", message)
        if self._uplink_full:
            message = "Most instances deliver proofs but are always downloading, so the local uplink is the bottleneck."
            yield AlertCondition("relay_uplink", "critical", message)
