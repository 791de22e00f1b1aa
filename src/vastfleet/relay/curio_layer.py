"""The Curio configuration layer for the local proving process."""

import math
from collections.abc import Iterator

from vastfleet.common.units import HOUR, MINUTE
from vastfleet.config.settings import Settings
from vastfleet.config.settings.section import to_connect_address
from vastfleet.domain.ledger import compute_traffic_gb

CALLS_PER_INSTANCE = 8  # most instances hold 2 to 7, and the rest are queued
TYPICAL_INSTANCE_RATE = 40  # proofs per hour
MARKET_UNCLAIMED_JOBS = 8  # Curio obtains this many beyond MaxPending
MARKET_DRAIN_TIME = 30 * MINUTE  # a job is due in 45 minutes, too soon for a new instance to help
MARKET_TIMEOUT_OFFSET = 5 * MINUTE  # lets the relay recognize the market layer from the deadline of any call


def compute_max_pending(settings: Settings, *, market: bool = False) -> int:
    """With `market`, the capacity that is always running must finish every job obtained within MARKET_DRAIN_TIME."""
    max_pending = CALLS_PER_INSTANCE * max(1, settings.limits.max_instances)
    if market:
        warm_rate = max(settings.demand.target_proofs_hr, TYPICAL_INSTANCE_RATE)
        max_pending = min(max_pending, int(warm_rate * MARKET_DRAIN_TIME / HOUR) - MARKET_UNCLAIMED_JOBS)
    return settings.relay.max_pending or max_pending


def compute_prove_timeout(settings: Settings) -> float:
    """The planner may use all of `max_wait`, and the instance that it relies on may then need replacing."""
    timeouts = settings.timeouts
    return settings.demand.max_wait + timeouts.boot + timeouts.params + timeouts.bench


def render_layer(settings: Settings, *, market: bool) -> str:
    prove_timeout = compute_prove_timeout(settings) + (MARKET_TIMEOUT_OFFSET if market else 0)
    return f"""\
[Subsystems]
EnablePoRepProof = true
EnableUpdateProve = true
EnableProofShare = {str(market).lower()}
EnableRemoteProofs = false
EnableWindowPost = false
EnableWinningPost = false

[Cuzk]
Address = "{to_connect_address(settings.relay.listen)}"
MaxPending = {compute_max_pending(settings, market=market)}
ProveTimeout = "{math.ceil(prove_timeout / MINUTE)}m"
"""


def get_market_warnings(settings: Settings) -> Iterator[str]:
    job_count = compute_max_pending(settings, market=True) + MARKET_UNCLAIMED_JOBS
    if settings.demand.target_proofs_hr < (required_rate := job_count * HOUR / MARKET_DRAIN_TIME):
        yield (
            f"Curio holds up to {job_count} Snark market jobs, which need {required_rate:g} proofs/h always running to "
            f"meet their deadlines. Set demand.target_proofs_hr to {required_rate:g}, or lower relay.max_pending."
        )


def get_layer_warnings(settings: Settings, thread_count: int, ram_gib: int, *, market: bool) -> Iterator[str]:
    """Yield each limit that prevents Curio from having `max_pending` calls open, or from finishing them in time."""
    max_pending = compute_max_pending(settings, market=market)
    if market:
        yield from get_market_warnings(settings)
    if (capacity := min(thread_count, ram_gib)) < max_pending:
        yield (
            f"Curio reserves one thread and 1 GiB per open call, so on this machine it opens at most {capacity}, "
            f"not {max_pending}. Allow five per instance."
        )
    if (spool_gb := compute_traffic_gb(max_pending, settings.workload)) > settings.relay.spool_gb:
        yield f"{max_pending} calls need {spool_gb:g} GB of spool; raise relay.spool_gb."
