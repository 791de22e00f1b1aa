"""A physical machine's measurements and failures, across instances."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

from vastfleet.common.units import DAY, HOUR, compute_backoff
from vastfleet.domain.instance import Instance
from vastfleet.domain.interruptions import NO_INTERRUPTIONS, InterruptionHistory, count_transition
from vastfleet.domain.provider import Offer

MAX_HISTORY_LENGTH = 20
INITIAL_PENALTY = 6 * HOUR  # doubles with each consecutive failure
MAX_PENALTY = 14 * DAY
TRUST_DURATION = 7 * DAY

type MeasurementSource = Literal["benchmark", "delivered"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Measurement:
    at: float
    rate: float
    source: MeasurementSource
    offer: Offer  # a machine is sold in shares of several sizes
    launch_id: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Failure:
    at: float
    reason: str
    launch_id: str


@dataclass(frozen=True, slots=True, kw_only=True)
class ImportedRate:
    """vast-manager's best benchmark. It ranks the machine until this fleet measures it, and earns no trust."""

    at: float
    rate: float
    gpu_name: str
    num_gpus: int

    def has_same_gpus(self, other: ImportedRate | Offer) -> bool:
        return (self.gpu_name, self.num_gpus) == (other.gpu_name, other.num_gpus)


@dataclass(frozen=True, slots=True)
class Machine:
    machine_id: int
    gpu_name: str
    measurements: tuple[Measurement, ...] = ()
    failures: tuple[Failure, ...] = ()
    last_success_at: float = 0.0  # when an instance on it last reached RUNNING
    imported_rates: tuple[ImportedRate, ...] = ()
    interruptions: InterruptionHistory = NO_INTERRUPTIONS

    @property
    def latest_measurement(self) -> Measurement | None:
        return self.measurements[-1] if self.measurements else None

    @property
    def has_failed_first_launch(self) -> bool | None:
        """None if no launch on it has an outcome yet."""
        worked_at = next((each.at for each in self.measurements if each.rate > 0), math.inf)
        if self.failures:
            return self.failures[0].at <= worked_at
        return False if self.measurements or self.last_success_at else None

    @property
    def penalized_until(self) -> float:
        failures = [failure for failure in self.failures if failure.at >= self.last_success_at]
        return failures[-1].at + compute_backoff(len(failures), INITIAL_PENALTY, MAX_PENALTY) if failures else 0.0

    @property
    def trusted_until(self) -> float:
        """TRUST_DURATION after the latest measurement, unless the machine has failed since."""
        latest = self.latest_measurement
        if latest is None or any(failure.at >= latest.at for failure in self.failures):
            return -math.inf
        return latest.at + TRUST_DURATION

    def is_trusted(self, now: float) -> bool:
        return now <= self.trusted_until

    def with_measurement(self, measurement: Measurement) -> Machine:
        """Keep one measurement per instance and source, so that a long-lived instance does not fill the history."""
        key = (measurement.launch_id, measurement.source)
        others = [each for each in self.measurements if (each.launch_id, each.source) != key]
        return replace(self, measurements=(*others, measurement)[-MAX_HISTORY_LENGTH:])

    def with_imported_rate(self, rate: ImportedRate) -> Machine:
        others = [each for each in self.imported_rates if not each.has_same_gpus(rate)]
        return replace(self, imported_rates=(*others, rate)[-MAX_HISTORY_LENGTH:])

    def find_imported_rate(self, offer: Offer) -> float | None:
        rates = (each.rate for each in self.imported_rates if each.has_same_gpus(offer))
        return None if self.measurements else next(rates, None)

    def with_failure(self, failure: Failure) -> Machine:
        return replace(self, failures=(*self.failures, failure)[-MAX_HISTORY_LENGTH:])

    def without_failure(self, launch_id: str) -> Machine:
        return replace(self, failures=tuple(failure for failure in self.failures if failure.launch_id != launch_id))


def record_transition(previous: Instance, instance: Instance, machines: Mapping[int, Machine]) -> dict[int, Machine]:
    """Return the machine of `instance` by id, if the change from `previous` adds to its `interruptions`."""
    if previous.state is instance.state or not any(counts := count_transition(previous, instance)):
        return {}
    machine = machines.get(instance.offer.machine_id) or Machine(instance.offer.machine_id, instance.offer.gpu_name)
    interruptions = machine.interruptions.add_counts(counts, instance.state_since)
    return {machine.machine_id: replace(machine, interruptions=interruptions)}
