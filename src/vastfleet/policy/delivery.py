"""Judges an instance by the proofs that it delivers while work is available. None of its reports suspends that."""

from vastfleet.common.units import HOUR
from vastfleet.config.settings import Settings
from vastfleet.domain.instance import MIN_MEASUREMENT_S, HeartbeatStats, Instance
from vastfleet.domain.proof import get_work_factor
from vastfleet.domain.quota import QUOTA_PERIOD, QuotaProgress, WorkSupply

MAX_MEASUREMENT_S = 6 * HOUR  # past this the measurement is halved, so that a slowdown is detected
MAX_RATE_FACTOR = 3  # of the nominal rate, for a delivered rate
MAX_REPORTED_RATE_FACTOR = 1.2  # likewise, where only the worker counts proofs
MAX_QUOTA = 4  # an instance that gets one proof at a time is slower than its rate
MAX_QUOTA_FRACTION = 1 / 3  # of its own rate, so that a lowered max_cost_per_proof is not a fault of the host
MIN_PERIOD_PROOFS = 2  # a slow custom job gets time for this many proofs
MAX_DELIVERY_INTERVAL_S = 30.0  # of a longer heartbeat interval with a proof, the rest may have been idle
IDLE_DECAY = 0.1  # so that brief periods of work that others took do not add up over days


def compute_quota(instance: Instance, settings: Settings) -> float:
    """Return the PoReps that pay for QUOTA_PERIOD at `max_cost_per_proof`. Any positive quota takes a whole proof."""
    min_rate = instance.compute_min_rate(settings.limits.max_cost_per_proof)
    rate = min(min_rate, MAX_QUOTA_FRACTION * instance.nominal_rate)
    return max(1.0, min(MAX_QUOTA, rate * QUOTA_PERIOD / HOUR))


def update_quota(
    instance: Instance,
    settings: Settings,
    now: float,
    *,
    elapsed_s: float,
    supply: WorkSupply,
    new_proofs: float,
    is_corroborated: bool,
) -> QuotaProgress:
    """`is_corroborated` is False if the demand source contradicts the proofs that the worker reports."""
    last = instance.quota
    proofs = last.proofs + new_proofs * get_work_factor(instance.proof_kind)
    if proofs and is_corroborated and proofs >= compute_quota(instance, settings):
        # The source may corroborate the proofs long after the last of them, and that time stays unproductive.
        last_proof_at = (not new_proofs and instance.heartbeat and instance.heartbeat.last_proof_at) or now
        return QuotaProgress(work_s=min(last.work_s + elapsed_s, now - last_proof_at), met_at=now)
    if new_proofs and is_corroborated:
        elapsed_s = min(elapsed_s, MAX_DELIVERY_INTERVAL_S)
    work_s = last.work_s + elapsed_s if supply else max(0.0, last.work_s - IDLE_DECAY * elapsed_s)
    is_missed = work_s >= QUOTA_PERIOD
    if is_missed and settings.workload.mode == "custom":
        is_missed = instance.nominal_rate * work_s / HOUR >= MIN_PERIOD_PROOFS
    return QuotaProgress(work_s, proofs, last.met_at, is_missed)


def measure_rate(
    instance: Instance, settings: Settings, last: HeartbeatStats, elapsed_s: float, new_proofs: int
) -> tuple[float, float]:
    """Return `measured_s` and `measured_proofs` after `elapsed_s` with a full supply of work."""
    measured_s = last.measured_s + elapsed_s
    factor = MAX_RATE_FACTOR if settings.workload.mode == "relay" else MAX_REPORTED_RATE_FACTOR
    max_proofs = factor * instance.nominal_rate * max(measured_s, MIN_MEASUREMENT_S) / HOUR
    proofs = min(last.measured_proofs + new_proofs * get_work_factor(instance.proof_kind), max_proofs)
    return (measured_s / 2, proofs / 2) if measured_s > MAX_MEASUREMENT_S else (measured_s, proofs)
