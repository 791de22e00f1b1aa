"""Offer and machine views."""

from collections import defaultdict

from vastfleet.domain.directives import Note
from vastfleet.domain.machine import Machine
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.planner.offer_estimates import estimate_offers
from vastfleet.views.base import ResponseModel
from vastfleet.views.records import SerializedNote


class OfferView(ResponseModel):
    offer_id: int
    machine_id: int
    gpu_name: str
    num_gpus: int
    ram_mb: float
    cores: float
    down_mbps: float
    reliability: float
    location: str
    dph: float  # GPU and disk
    down_cost: float
    rate: float
    measured: bool
    ready_in_s: float
    cost_per_proof: float
    breakdown: dict[str, float]
    passed_over: str | None
    blocked: bool  # a directive avoids its machine
    notes: list[SerializedNote]


class Offers(ResponseModel):
    searched_at: float | None
    error: str | None
    offers: list[OfferView]  # best first


class RateSample(ResponseModel):
    at: float
    rate: float
    source: str


class FailureView(ResponseModel):
    at: float
    reason: str
    uuid: str


class MachineView(ResponseModel):
    machine_id: int
    gpu_name: str
    rate: float | None  # the latest, not the best
    history: list[RateSample]
    failures: list[FailureView]
    bad_until: float | None
    trusted: bool
    blocked: bool  # a directive avoids it
    notes: list[SerializedNote]


def build_offers_view(snapshot: FleetSnapshot) -> Offers:
    notes = group_notes_by_machine(snapshot)
    offers = [
        OfferView(
            offer_id=estimate.offer.id,
            machine_id=estimate.offer.machine_id,
            gpu_name=estimate.offer.gpu_name,
            num_gpus=estimate.offer.num_gpus,
            ram_mb=estimate.offer.ram_mb,
            cores=estimate.offer.cores,
            down_mbps=estimate.offer.down_mbps,
            reliability=estimate.offer.reliability,
            location=estimate.offer.location,
            dph=estimate.offer.compute_dph(snapshot.settings.workload.disk_gb),
            down_cost=estimate.offer.down_cost,
            rate=estimate.rate,
            measured=estimate.is_measured,
            ready_in_s=estimate.ready_in_s,
            cost_per_proof=estimate.cost_per_proof,
            breakdown=estimate.cost_breakdown,
            passed_over=estimate.exclusion_reason,
            blocked=estimate.offer.machine_id in snapshot.avoid_directives,
            notes=notes[estimate.offer.machine_id],
        )
        for estimate in estimate_offers(snapshot)
    ]
    return Offers(searched_at=snapshot.account.offers_at, error=snapshot.account.search_error, offers=offers)


def build_machine_views(snapshot: FleetSnapshot) -> list[MachineView]:
    """Return a view of every machine that has a history, a note or a directive."""
    notes = group_notes_by_machine(snapshot)
    machine_ids = [*notes, *(each.machine_id for each in snapshot.directives if each.machine_id is not None)]
    machines = {machine_id: Machine(machine_id, "") for machine_id in machine_ids} | dict(snapshot.machines)
    return [
        MachineView(
            machine_id=machine.machine_id,
            gpu_name=machine.gpu_name,
            rate=history[-1].rate if (history := _build_rate_history(machine)) else None,
            history=history,
            failures=[FailureView(at=each.at, reason=each.reason, uuid=each.launch_id) for each in machine.failures],
            bad_until=machine.penalized_until if machine.penalized_until > snapshot.now else None,
            trusted=machine.is_trusted(snapshot.now),
            blocked=machine.machine_id in snapshot.avoid_directives,
            notes=notes[machine.machine_id],
        )
        for machine in machines.values()
    ]


def _build_rate_history(machine: Machine) -> list[RateSample]:
    imported = [RateSample(at=each.at, rate=each.rate, source="imported") for each in machine.imported_rates]
    return [*imported, *(RateSample(at=each.at, rate=each.rate, source=each.source) for each in machine.measurements)]


def group_notes_by_machine(snapshot: FleetSnapshot) -> defaultdict[int, list[Note]]:
    notes = defaultdict(list)
    for note in snapshot.notes:
        notes[note.machine_id].append(note)
    return notes
