"""Estimates each offer's cost per proof, including setup, traffic, interruptions and failed launches."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from vastfleet.common.units import HOUR
from vastfleet.config.settings import Settings
from vastfleet.domain import capacity
from vastfleet.domain.actions import Launch
from vastfleet.domain.budget import compute_download_cost, compute_traffic_dph
from vastfleet.domain.directives import DirectiveKind
from vastfleet.domain.machine import TRUST_DURATION, Machine
from vastfleet.domain.provider import Offer
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.planner.arrays import BoolArray, FloatArray, IndexArray, cache_last_result
from vastfleet.planner.costs import compute_running_cost, compute_setup_cost
from vastfleet.planner.launch_options import RESTART_H, compute_bid
from vastfleet.planner.parameters import EPSILON, LAUNCH, PRICE
from vastfleet.planner.rate_model import RateModel, fit_rate_model
from vastfleet.planner.risk_model import RiskModel, fit_risk_model

MAX_IMPORTED_RATE_FACTOR = 2.0  # of the hardware's estimate, since vast-manager kept a host's best claim


@dataclass(frozen=True, slots=True, kw_only=True)
class OfferEstimate:
    offer: Offer
    rate: float
    is_measured: bool
    skip_benchmark: bool
    ready_in_s: float
    cost_breakdown: dict[str, float]  # dollars per proof, by category; the API exposes the keys
    bid: float | None = None
    is_preferred: bool = False
    exclusion_reason: str | None = None  # why the offer is ineligible

    @property
    def cost_per_proof(self) -> float:
        return sum(self.cost_breakdown.values())

    @property
    def ranking_cost(self) -> float:
        return self.cost_per_proof * (PRICE.preference_factor if self.is_preferred else 1.0)

    def build_launch(self, reason: str) -> Launch:
        return Launch(
            offer=self.offer, expected_rate=self.rate, bid=self.bid, skip_benchmark=self.skip_benchmark, reason=reason
        )


def estimate_offers(snapshot: FleetSnapshot, offers: Iterable[Offer] | None = None) -> list[OfferEstimate]:
    """Return on-demand estimates, cheapest first and ineligible last. `offers` defaults to the last search."""
    table = OfferTable(snapshot, snapshot.account.offers if offers is None else list(offers))
    estimates = [table.build_estimate(row) for row in range(len(table.offers))]
    return sorted(estimates, key=lambda estimate: (estimate.exclusion_reason is not None, estimate.ranking_cost))


class OfferColumns:
    """The columns of an OfferTable that depend only on the offers and the settings, and so can be cached."""

    def __init__(self, offers: Sequence[Offer], settings: Settings, include_bids: bool) -> None:
        workload, timeouts = settings.workload, settings.timeouts
        rows: list[tuple[Offer, float | None]] = [(offer, None) for offer in offers]
        rows += [(offer, bid) for offer in offers if include_bids and (bid := compute_bid(offer))]
        self.offers = [offer for offer, _ in rows]
        self.bids = [bid for _, bid in rows]
        self.machine_ids = np.array([offer.machine_id for offer in self.offers], dtype=np.int64)
        values = [
            (
                bid or offer.gpu_dph,
                offer.compute_disk_dph(workload.disk_gb),
                compute_traffic_dph(offer, 1, workload),
                compute_download_cost(offer, workload),
                capacity.CONTAINER_START_S + capacity.estimate_download_s(offer, workload.image_gb),
                capacity.estimate_download_s(offer, workload.download_gb),
                offer.ends_at or math.inf,
            )
            for offer, bid in rows
        ]
        columns = np.array(values).reshape(-1, 7).T
        self.gpu_dph, self.disk_dph, self.traffic_cost, self.download_cost = columns[:4]
        self.boot_s, self.download_s, self.ends_at = columns[4:]
        self.is_bid: BoolArray = np.arange(len(rows)) >= len(offers)
        self.download_probability: FloatArray = np.ones(len(rows))  # of meeting both timeouts
        for duration_s, timeout_s in ((self.boot_s, timeouts.boot), (self.download_s, timeouts.params)):
            probability = np.interp(
                capacity.BANDWIDTH_FRACTION * duration_s / timeout_s, LAUNCH.link_speed_fractions, (1, 0)
            )
            # If no offer meets a timeout, assume that the operator's value is right and the estimates are wrong.
            if (probability >= LAUNCH.min_download_probability).any():
                self.download_probability = np.minimum(self.download_probability, probability)


_build_columns = cache_last_result(OfferColumns)


@cache_last_result
def _predict_rates(rate_model: RateModel, columns: OfferColumns) -> tuple[FloatArray, FloatArray, BoolArray]:
    return rate_model.predict_rates(columns.offers)


@cache_last_result
def _predict_bid_risks(risk_model: RiskModel, columns: OfferColumns) -> FloatArray:
    """Return two columns: outbids per hour, and uptime."""
    result = np.tile([0.0, 1.0], (len(columns.offers), 1))
    for row in np.flatnonzero(columns.is_bid).tolist():
        risks = risk_model.get_risks(columns.offers[row].machine_id)
        result[row] = risks.outbids_per_hour, risks.bid_uptime
    return result.T


class OfferTable:
    """One row per launch option: every offer on demand and, with `include_bids`, every sufficiently cheap bid."""

    def __init__(
        self,
        snapshot: FleetSnapshot,
        offers: Sequence[Offer],
        *,
        include_bids: bool = False,
        skip_benchmarks: bool = False,
    ) -> None:
        now, settings = snapshot.now, snapshot.settings
        columns = self._columns = _build_columns(offers, settings, include_bids)
        self._snapshot = snapshot
        self.offers, self.machine_ids, self.is_bid = columns.offers, columns.machine_ids, columns.is_bid
        predicted_rate, self.rate_sigma, has_measurement = _predict_rates(fit_rate_model(snapshot.machines), columns)
        trusted_until, banned_until, imported_rate = _collect_machine_history(snapshot.machines, columns)
        self.is_measured: BoolArray = has_measurement | (imported_rate > 0)
        plausible_rate = np.minimum(imported_rate, MAX_IMPORTED_RATE_FACTOR * predicted_rate)
        self.rate: FloatArray = np.where(imported_rate > 0, plausible_rate, predicted_rate)
        self.risk_model = fit_risk_model(snapshot)
        outbids_per_hour, uptime = _predict_bid_risks(self.risk_model, columns)
        self.effective_rate: FloatArray = self.rate * uptime
        is_trusted = trusted_until >= now
        self._skip_benchmark: BoolArray = is_trusted | skip_benchmarks

        benchmark_s = np.minimum(capacity.MAX_BENCHMARK_S, capacity.BENCHMARK_PROOF_COUNT * HOUR / self.rate)
        billed_h = (columns.download_s + capacity.ENGINE_WARM_UP_S + benchmark_s * ~self._skip_benchmark) / HOUR
        self.ready_h: FloatArray = columns.boot_s / HOUR + billed_h
        self.lifetime_h: FloatArray = np.maximum((columns.ends_at - now) / HOUR - self.ready_h, EPSILON)
        download_probability = np.maximum(columns.download_probability, LAUNCH.min_download_probability)
        untried_probability = (1 - self.risk_model.failure_probability) * download_probability
        self.success_probability: FloatArray = np.where(is_trusted, 1.0, untried_probability)
        self.success_probability *= np.exp(-outbids_per_hour * self.ready_h)

        # A bid pays for a restart after each interruption, and for its disk throughout.
        self._gpu_dph = columns.gpu_dph * (1 + outbids_per_hour * RESTART_H)
        self.disk_dph: FloatArray = columns.disk_dph
        self._disk_cost = columns.disk_dph / self.effective_rate
        self.running_cost = compute_running_cost(self._gpu_dph, self.rate, columns.traffic_cost, self._disk_cost)
        self._warm_up_cost = columns.gpu_dph * billed_h + columns.disk_dph * self.ready_h
        self.setup_cost = compute_setup_cost(self._warm_up_cost, columns.download_cost, self.success_probability)
        self._proof_count = self.effective_rate * np.minimum(self.lifetime_h, PRICE.amortization_h)
        self.total_cost: FloatArray = self.running_cost + self.setup_cost / self._proof_count  # dollars per proof

        self.is_preferred = self._match_machines(
            each.machine_id for each in snapshot.get_directives(DirectiveKind.PREFER)
        )
        is_in_use = self._match_machines(instance.offer.machine_id for instance in snapshot.instances.values())
        has_slow_link = columns.download_probability < LAUNCH.min_download_probability
        is_too_slow = HOUR / self.rate > PRICE.max_proof_time_fraction * settings.demand.max_wait
        self._exclusions: dict[str, BoolArray] = {
            "the fleet already has an instance on its machine": is_in_use,
            "a directive avoids its machine": self._match_machines(snapshot.avoid_directives),
            "its machine failed recently": banned_until > now,
            "its contract ends too soon": self.lifetime_h < PRICE.min_lifetime_h,
            "its link is too slow to meet timeouts.boot and timeouts.params": has_slow_link,
            "one proof would take most of max_wait": is_too_slow & ~is_too_slow.all(),
        }
        self.is_usable: BoolArray = ~np.logical_or.reduce(list(self._exclusions.values()))  # at any price
        is_too_expensive = self.total_cost > settings.limits.max_cost_per_proof
        self._exclusions["a proof would cost more than max_cost_per_proof"] = is_too_expensive
        self.is_eligible: BoolArray = self.is_usable & ~is_too_expensive

    def select_row_per_machine(self, is_included: BoolArray, sort_keys: FloatArray | None = None) -> IndexArray:
        """Return each machine's included row with the lowest of `sort_keys`, which defaults to `total_cost`."""
        rows = np.flatnonzero(is_included)
        rows = rows[np.argsort((self.total_cost if sort_keys is None else sort_keys)[rows], kind="stable")]
        return rows[np.unique(self.machine_ids[rows], return_index=True)[1]]

    def build_estimate(self, row: int) -> OfferEstimate:
        columns, offer, proof_count = self._columns, self.offers[row], self._proof_count[row]
        breakdown = {
            "gpu": self._gpu_dph[row] / self.rate[row],
            "disk": self._disk_cost[row],
            "traffic": columns.traffic_cost[row] + columns.download_cost[row] / proof_count,
            "warm_up": self._warm_up_cost[row] / proof_count,
            "duds": max(0.0, self.setup_cost[row] - self._warm_up_cost[row] - columns.download_cost[row]) / proof_count,
        }
        return OfferEstimate(
            offer=offer,
            rate=float(self.rate[row]),
            is_measured=bool(self.is_measured[row]),
            skip_benchmark=bool(self._skip_benchmark[row]),
            ready_in_s=float(self.ready_h[row] * HOUR),
            cost_breakdown={category: float(cost) for category, cost in breakdown.items()},
            bid=columns.bids[row],
            is_preferred=bool(self.is_preferred[row]),
            exclusion_reason=self._describe_exclusion(row),
        )

    def summarize_exclusions(self) -> str:
        rows = np.flatnonzero(~self.is_bid & ~self.is_eligible).tolist()
        if not rows:
            return "no more offers pass the [workload] filters"
        ((reason, offer_count),) = Counter(self._find_exclusion(row) for row in rows).most_common(1)
        return f"no offer is eligible; for {offer_count} of {(~self.is_bid).sum()}, {reason}"

    def _find_exclusion(self, row: int) -> str | None:
        return next((reason for reason, is_excluded in self._exclusions.items() if is_excluded[row]), None)

    def _describe_exclusion(self, row: int) -> str | None:
        snapshot, machine_id = self._snapshot, self.offers[row].machine_id
        if directive := snapshot.avoid_directives.get(machine_id):
            return f"the {directive.author} avoids this machine: {directive.reason}"
        if (machine := snapshot.machines.get(machine_id)) and _compute_ban_end(machine) > snapshot.now:
            return f"its machine failed recently: {machine.failures[-1].reason}"
        return self._find_exclusion(row)

    def _match_machines(self, machine_ids: Iterable[int | None]) -> BoolArray:
        return np.fromiter(map(set(machine_ids).__contains__, self.machine_ids.tolist()), dtype=bool)


def _compute_ban_end(machine: Machine) -> float:
    """A machine that measured a rate of zero is banned for as long as a measurement is trusted."""
    latest = machine.latest_measurement
    if machine.failures and latest and latest.rate <= 0:
        return max(machine.penalized_until, latest.at + TRUST_DURATION)
    return machine.penalized_until


@cache_last_result
def _collect_machine_history(machines: Mapping[int, Machine], columns: OfferColumns) -> FloatArray:
    """Return three columns: trusted until, banned until, and the imported rate or else zero."""
    history = np.zeros((len(columns.offers), 3))
    for row, offer in enumerate(columns.offers):
        if machine := machines.get(offer.machine_id):
            history[row] = machine.trusted_until, _compute_ban_end(machine), machine.find_imported_rate(offer) or 0.0
    return history.T
