"""Faults that the emulator can inject. All are disabled by default."""

import math
from random import Random

from vastfleet.sim.world.random_draws import create_rng


class Fault:
    """`endpoints` limits a fault to those endpoints. By default it fires wherever it applies."""

    def __init__(self, random: Random) -> None:
        self._random = random
        self._remaining_count = self._probability = 0.0
        self._endpoints: tuple[str, ...] = ()
        self.fire_count = 0

    def fire_once(self, *endpoints: str) -> None:
        self.fire_times(1, *endpoints)

    def fire_times(self, count: int, *endpoints: str) -> None:
        self._remaining_count, self._probability, self._endpoints = count, 1.0, endpoints

    def fire_always(self, *endpoints: str) -> None:
        self.fire_randomly(1.0, *endpoints)

    def fire_randomly(self, probability: float, *endpoints: str) -> None:
        self._remaining_count, self._probability, self._endpoints = math.inf, probability, endpoints

    def disable(self) -> None:
        self._remaining_count = 0

    @property
    def is_enabled(self) -> bool:
        return self._remaining_count > 0

    def applies_to(self, endpoint: str) -> bool:
        return self.is_enabled and (not self._endpoints or endpoint in self._endpoints)

    def should_fire(self, endpoint: str) -> bool:
        if not self.applies_to(endpoint) or self._random.random() >= self._probability:
            return False
        self._remaining_count -= 1
        self.fire_count += 1
        return True


class FaultSet:
    def __init__(self, seed: int) -> None:
        self.all: list[Fault] = []

        def add_fault() -> Fault:
            """Each fault's seed is its index, so add new faults last."""
            self.all.append(Fault(create_rng(seed, "fault", len(self.all))))
            return self.all[-1]

        # Any endpoint, before the request takes effect
        self.outage = add_fault()  # 503
        self.hang = add_fault()
        self.throttled = add_fault()  # a plain-text 429, regardless of the request rate

        # Any endpoint, after the request took effect. On "create", the client never learns the instance's id.
        self.reply_dropped = add_fault()
        self.reply_hangs = add_fault()
        self.reply_502 = add_fault()
        self.reply_504 = add_fault()

        self.list_gone = add_fault()  # 410 deprecated_endpoint
        self.list_without_instances = add_fault()  # 200 without the key "instances"
        self.list_empty = add_fault()
        self.list_partial = add_fault()  # a page omits every other row, from the first, and its counts agree
        self.list_last_page_fails = add_fault()  # 500
        self.list_malformed = add_fault()  # nulls and wrong types in each row, and an extra row with no id

        self.status_offline = add_fault()  # fires per row
        self.status_lag_s = 0.0  # how long actual_status reports the previous phase

        self.create_refused = add_fault()  # success: false, and no instance
        self.create_refused_with_contract = add_fault()  # success: false, new_contract, and a stopped instance
        self.create_refused_without_contract = add_fault()  # the same without new_contract
        self.offer_stays_listed = add_fault()  # a rented offer is sold again; the second instance never boots

        self.destroy_fails = add_fault()  # 500
        self.destroy_refused = add_fault()  # 200, success: false

        self.quota_spent = add_fault()
        self.offers_malformed = add_fault()  # every other row has null or zero cores and fractional memory

        self.bid_billed_on_demand = add_fault()  # the create request's price is ignored
        self.schedule_refused = add_fault()  # 400
        self.charge_lag_s = 0.0  # the minimum age of the reported charges

    def disable_all(self) -> None:
        self.status_lag_s = self.charge_lag_s = 0.0
        for fault in self.all:
            fault.disable()
