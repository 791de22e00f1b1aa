"""A lower bound on cost: the cheapest on-demand plan, given every arrival, true rate and other renter in advance.

It is a linear program, in which instances are divisible and ready as soon as they are rented.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import highspy
import numpy as np
from numpy.typing import ArrayLike, NDArray

from vastfleet.common.units import DAY, HOUR
from vastfleet.domain.provider import Offer
from vastfleet.sim.scenario import COST_CATEGORIES, HourlySample, Scenario, ScenarioResult
from vastfleet.sim.world import World

MAX_OFFERS = 110
_MAX_HOURLY_DURATION = 15 * DAY  # a longer scenario is planned in steps of several hours
_DROP_COST = 100.0  # dollars per unfinished proof, so that proofs are dropped only for lack of machines

type Floats = NDArray[np.float64]
type Columns = NDArray[np.int64]


class _LinearProgram:
    """A minimisation over non-negative variables, built one array at a time."""

    def __init__(self) -> None:
        self._solver = highspy.Highs()  # type: ignore[no-untyped-call]
        self._solver.setOptionValue("output_flag", False)

    def add_variables(self, cost: Floats, upper_bound: ArrayLike) -> Columns:
        first = self._solver.getNumCol()
        columns = np.arange(first, first + cost.size)
        self._solver.addVars(cost.size, np.zeros(cost.size), np.broadcast_to(upper_bound, cost.shape).ravel() * 1.0)
        self._solver.changeColsCost(cost.size, columns.astype(np.int32), cost.ravel())
        return columns.reshape(cost.shape)

    def add_constraints(self, bound: ArrayLike, *terms: tuple[ArrayLike, Columns]) -> None:
        """Add `sum(weight * variable for weight, variable in terms) <= bound` for each array element."""
        columns = np.stack([variable.ravel() for _, variable in terms], axis=1).astype(np.int32)
        weights = np.stack([np.broadcast_to(w, variable.shape).ravel() * 1.0 for w, variable in terms], axis=1)
        row_count = len(columns)
        lower, upper = np.full(row_count, -math.inf), np.broadcast_to(bound, row_count) * 1.0
        starts = np.arange(row_count, dtype=np.int32) * len(terms)
        self._solver.addRows(row_count, lower, upper, columns.size, starts, columns.ravel(), weights.ravel())

    def solve(self) -> Floats:
        self._solver.run()
        status = self._solver.getModelStatus()
        assert status == highspy.HighsModelStatus.kOptimal, status  # dropping every proof is always feasible
        return np.array(self._solver.getSolution().col_value)


@dataclass(frozen=True, slots=True)
class _MachineTable:
    """Each array has a row per machine, and one column unless stated."""

    rate: Floats
    running_dph: dict[str, Floats]  # by cost category
    disk_dph: Floats
    launch_cost: dict[str, Floats]  # dollars per launch, by cost category
    is_free: NDArray[np.bool_]  # a column per step: it has no other renter at some time in the step
    is_listed: NDArray[np.bool_]  # a column per step: its contract has not ended


def compute_lower_bound(scenario: Scenario) -> ScenarioResult:
    step_h = math.ceil(scenario.duration / _MAX_HOURLY_DURATION)
    edges = np.append(np.arange(0, scenario.duration, step_h * HOUR), scenario.duration)
    hours = np.diff(edges) / HOUR
    arrived = np.searchsorted(scenario.arrival_times, edges) * 1.0
    due = np.searchsorted(scenario.arrival_times, edges[1:] - scenario.max_wait, side="right")
    machines = _build_machine_table(scenario.create_world(), edges)
    arrivals, max_queued = np.diff(arrived), np.maximum(arrived[1:] - due, 0)
    owned_rate = sum(scenario.owned_rates)
    overflow = arrivals - owned_rate * hours
    run, held, rented, queued, dropped = _solve_plan(machines, hours, overflow, max_queued, scenario.max_instances)

    spent = dict.fromkeys(COST_CATEGORIES, np.zeros_like(hours))
    spent["disk"] = (machines.disk_dph * held * hours).sum(axis=0)
    spent["proving"] = scenario.owned_total_dph * hours
    for prices, amounts in ((machines.running_dph, run * hours), (machines.launch_cost, rented)):
        for category, price in prices.items():
            spent[category] = spent[category] + (price * amounts).sum(axis=0)
    finished = arrivals - np.diff(queued, prepend=0) - dropped
    samples = tuple(
        HourlySample(
            arrived=float(arrivals[step]) / math.ceil(length),
            finished=float(finished[step]) / math.ceil(length),
            spend=float(sum(dollars[step] for dollars in spent.values())) / math.ceil(length),
            queued=float(queued[step]),
            capacity=float(machines.rate[:, 0] @ run[:, step]) + owned_rate,
            instance_count=float(held[:, step].sum()),
        )
        for step, length in enumerate(hours)
        for _ in range(math.ceil(length))
    )
    proofs, spent_on = round(finished.sum()), {category: float(dollars.sum()) for category, dollars in spent.items()}
    return ScenarioResult(proofs=proofs, on_time=proofs / len(scenario.arrival_times), spent_on=spent_on, hours=samples)


def _solve_plan(
    machines: _MachineTable, hours: Floats, arrivals: Floats, max_queued: Floats, max_instances: int
) -> list[Floats]:
    """Return, per step, the fractions of each machine run, held and newly rented, and the proofs queued and dropped."""
    free, lp = machines.is_free, _LinearProgram()

    def add_series(cost: Floats, upper_bound: ArrayLike) -> tuple[Columns, Columns]:
        """Return a variable per step, and the same series delayed by one step, starting at zero."""
        series = lp.add_variables(cost, upper_bound)
        return series, np.concatenate([lp.add_variables(cost[..., :1], 0), series[..., :-1]], axis=-1)

    run, run_before = add_series(sum(machines.running_dph.values()) * hours, machines.is_listed)
    held, held_before = add_series(machines.disk_dph * hours, 1)
    rented = lp.add_variables(sum(machines.launch_cost.values()) * np.ones(free.shape), free)
    queued, queued_before = add_series(np.zeros_like(hours), max_queued)
    dropped = lp.add_variables(np.full_like(hours, _DROP_COST), math.inf)

    lp.add_constraints(0, (1, run), (-1, held))
    lp.add_constraints(0, (1, held), (-1, held_before), (-1, rented))
    lp.add_constraints(0, (1, run[~free]), (-1, run_before[~free]))
    work = [(-rate * hours, shares) for rate, shares in zip(machines.rate, run, strict=True)]
    lp.add_constraints(-arrivals, (1, queued_before), (-1, queued), (-1, dropped), *work)
    if len(held) > max_instances:
        lp.add_constraints(max_instances, *((1, shares) for shares in held))
    solution = lp.solve()
    return [solution[variable] for variable in (run, held, rented, queued, dropped)]


def _build_machine_table(world: World, edges: Floats) -> _MachineTable:
    parameters, offers = world.parameters, _select_best_offers(world)
    free = np.zeros((len(offers), len(edges) - 1), dtype=bool)
    for step, start in enumerate(edges[:-1]):
        world.advance_to(world.started_at + float(start))
        free[:, step] = [world.get_next_free_time(offer) < world.started_at + edges[step + 1] for offer in offers]
    rate = _to_column(map(world.get_true_rate, offers))
    mbps = _to_column(map(world.get_true_down_mbps, offers))
    gpu = _to_column(offer.gpu_dph for offer in offers)
    disk = _to_column(offer.compute_disk_dph(parameters.disk_gb) for offer in offers)
    down_cost = _to_column(offer.down_cost for offer in offers)
    boot_h = (parameters.boot_s + parameters.image_gb * 8000 / mbps) / HOUR
    prepare_h = (parameters.warm_up_s + parameters.params_gb * 8000 / mbps) / HOUR
    return _MachineTable(
        rate=rate,
        running_dph={"proving": gpu, "traffic": rate * parameters.proof_gb * down_cost},
        disk_dph=disk,
        launch_cost={
            "set-up": gpu * prepare_h,
            "disk": disk * (boot_h + prepare_h),
            "traffic": (parameters.image_gb + parameters.params_gb) * down_cost,
        },
        is_free=free,
        is_listed=world.started_at + edges[:-1] < _to_column(offer.ends_at or math.inf for offer in offers),
    )


def _to_column(values: Iterable[float]) -> Floats:
    return np.fromiter(values, dtype=float).reshape(-1, 1)


def _select_best_offers(world: World) -> list[Offer]:
    """Return the best offer of each working machine, by true cost per proof over a one-day lease."""
    parameters = world.parameters

    def compute_cost(offer: Offer) -> float:
        download_dph = (parameters.image_gb + parameters.params_gb) * offer.down_cost * HOUR / DAY
        dph = offer.gpu_dph + offer.compute_disk_dph(parameters.disk_gb) + download_dph
        return dph / world.get_true_rate(offer) + parameters.proof_gb * offer.down_cost

    working = (offer for offer in world.offers.values() if world.get_true_rate(offer) and world.can_boot(offer))
    best: dict[int, Offer] = {}
    for offer in sorted(working, key=compute_cost):
        best.setdefault(offer.machine_id, offer)
    return list(best.values())[:MAX_OFFERS]
