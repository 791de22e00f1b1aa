"""A trial's phases, cost estimates and result."""

from collections.abc import Sequence
from typing import NamedTuple

from pydantic import Field

from vastfleet.common.errors import NotFoundError
from vastfleet.common.units import HOUR, MINUTE
from vastfleet.config.settings.workload import WorkloadSettings
from vastfleet.domain.budget import compute_committed_dph, compute_download_cost, compute_traffic_dph
from vastfleet.domain.instance import Instance, InstanceState
from vastfleet.domain.provider import Offer
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.planner.offer_estimates import OfferEstimate, estimate_offers
from vastfleet.server.trial.schedule_check import ScheduleOutcome
from vastfleet.views.base import ResponseModel

DESTROY_DURATION = 2 * MINUTE  # billed time that is reserved for the destroy
MAX_INPUT_BYTES = 128 << 20  # cuzk's limit for a request

REMEDIATIONS = {
    "rent": "Run `vastfleet doctor`; the key needs the instance_write scope, and the account needs credit.",
    "boot": "Check that workload.image can be pulled (a private one needs VASTFLEET_IMAGE_LOGIN), that it "
    "has python3, and that this machine can connect to any port on the internet or, if server.public_url is set, "
    "that the URL is reachable from there. A host's firewall can also block the port, so try another offer.",
    "prepare": "Check workload.prepare or workload.params_mirror, and workload.disk_gb and timeouts.params.",
    "benchmark": "Check the benchmark. The minimum rate is the hourly price divided by limits.max_cost_per_proof.",
    "run": "Check the job: it must stay in the foreground.",
    "drain": "On SIGTERM the job must finish its work and exit with status 0, within timeouts.drain.",
    "destroy": "It may still bill. Run `vastfleet shutdown`, or destroy it in vast.ai's console.",
}
PHASES = tuple(REMEDIATIONS)
_PHASE_END_STATES = {
    "boot": InstanceState.REGISTERED,
    "prepare": InstanceState.PARAMS_DONE,
    "benchmark": InstanceState.BENCH_DONE,
}


class PhaseFailure(NamedTuple):
    phase: str
    reason: str
    remediation: str = ""  # overrides the phase's entry in REMEDIATIONS


class TrialResult(ResponseModel):
    passed: bool
    phases_passed: Sequence[str]
    failed_phase: str | None
    reason: str | None = Field(alias="why")
    remediation: str | None = Field(alias="cure")
    provider_instance_id: int | None = Field(alias="vast_id")
    machine_id: int
    gpu_name: str
    dph: float
    bench_rate: float | None
    proofs: int
    cost: float  # from the ledger
    destroyed: bool
    scheduled_start: ScheduleOutcome
    scheduled_start_detail: str
    log: Sequence[str]  # the last lines, after a failure


def get_phase(instance: Instance) -> str:
    """Return the first unfinished phase, up to `run`."""
    if instance.provider_instance_id is None:
        return "rent"
    return next((phase for phase, end in _PHASE_END_STATES.items() if end not in instance.entered_at), "run")


def compute_max_cost(instance: Instance, workload: WorkloadSettings, now: float) -> float:
    """Bound the cost of ending at `now`. vast.ai reports no running traffic total, so the whole download counts."""
    hours = (now - instance.created_at + DESTROY_DURATION) / HOUR
    return _compute_transfer_cost(instance.offer, workload) + hours * compute_committed_dph(instance, workload)


def estimate_cost(estimate: OfferEstimate, snapshot: FleetSnapshot) -> float:
    offer, workload = estimate.offer, snapshot.settings.workload
    dph = offer.compute_dph(workload.disk_gb) + compute_traffic_dph(offer, estimate.rate, workload)
    hours = (estimate.ready_in_s + snapshot.settings.timeouts.heartbeat + DESTROY_DURATION) / HOUR
    return _compute_transfer_cost(offer, workload) + hours * dph


def _compute_transfer_cost(offer: Offer, workload: WorkloadSettings) -> float:
    """In relay mode, the instance also uploads the proof's input and downloads it again."""
    input_gb = MAX_INPUT_BYTES / 1e9 if workload.mode == "relay" else 0
    return compute_download_cost(offer, workload) + input_gb * (offer.up_cost + offer.down_cost)


def select_offers(snapshot: FleetSnapshot, max_cost: float, offer_id: int | None) -> list[OfferEstimate]:
    """Keep the planner's order, so that the trial tests what the fleet would rent."""
    if not (estimates := estimate_offers(snapshot)):
        raise NotFoundError("no offer passes the [workload] filters; relax them")
    if offer_id is None:
        if not (eligible := [estimate for estimate in estimates if estimate.exclusion_reason is None]):
            raise NotFoundError(f"no offer is eligible; the best: {estimates[0].exclusion_reason}")
    elif not (eligible := [estimate for estimate in estimates if estimate.offer.id == offer_id]):
        raise NotFoundError(f"offer {offer_id} is unavailable or fails the [workload] filters")
    if affordable := [estimate for estimate in eligible if estimate_cost(estimate, snapshot) <= max_cost]:
        return affordable
    cost = min(estimate_cost(estimate, snapshot) for estimate in eligible)
    raise NotFoundError(f"a trial would cost about ${cost:.2f}, with workload.download_gb of traffic; raise --max-cost")
