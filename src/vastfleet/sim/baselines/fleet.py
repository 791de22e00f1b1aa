"""A baseline's view of the world, which holds no hidden value, and the maintenance that all baselines share."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

from vastfleet.common.units import HOUR
from vastfleet.config.settings.fleet import Timeouts
from vastfleet.domain.machine import INITIAL_PENALTY
from vastfleet.domain.provider import Offer
from vastfleet.sim.baselines.offer_selection import compute_hourly_price, select_offers
from vastfleet.sim.scenario import Setting
from vastfleet.sim.world import Phase, SimInstance, World

_TIMEOUTS = Timeouts()
_PHASE_TIMEOUTS = {
    Phase.BOOTING: _TIMEOUTS.boot,
    Phase.PARAMS: _TIMEOUTS.params,
    Phase.BENCHMARK: _TIMEOUTS.bench,
    Phase.DEAD: _TIMEOUTS.heartbeat,
}
_FIRST_PROOF_TIMEOUT = _TIMEOUTS.drain  # an instance busy for this long without a first proof cannot prove
_MIN_CONTRACT = 6 * HOUR
RUNNING = Phase.RUNNING


class BaselineFleet:
    def __init__(self, world: World, setting: Setting, max_instances: int) -> None:
        self._world, self.parameters, self.max_instances = world, world.parameters, max_instances
        self.offers = select_offers(world, setting)
        self.prices = {offer.id: compute_hourly_price(offer, self.parameters) for offer in self.offers}
        self.active: list[SimInstance] = []  # ready or starting, oldest first
        self.stopped: list[SimInstance] = []  # includes those in `_stopping`
        self.now, self.elapsed = world.now, 0.0  # the time of this poll, and seconds since the previous one
        self.queued = self.running = self.arrived = 0
        self._destroy_times: dict[SimInstance, float] = {}  # each is destroyed once idle after this time
        self._stopping: list[SimInstance] = []
        self._banned_until: dict[int, float] = {}
        self._unproductive_s: Counter[int] = Counter()

    @property
    def free_slot_count(self) -> int:
        return self.max_instances - len(self._world.instances)

    def refresh_state(self) -> None:
        """Read the queue, destroy failed instances, and complete pending drains."""
        now, queue = self._world.now, self._world.queue
        self.now, self.elapsed = now, now - self.now
        self.queued, self.running = queue.queued, queue.running
        self.arrived = self.queued + self.running + queue.completed_total
        for instance in [each for each in self.active if each.phase is not RUNNING or not each.completed]:
            if self._has_failed(instance):
                self.destroy_and_ban(instance, is_permanent=instance.benchmark == 0)
        if self._destroy_times or self._stopping:
            self._finish_drains()

    def iter_available(self, offers: Iterable[Offer]) -> Iterator[Offer]:
        """Yield the `offers` that can be rented, one per machine, while the fleet has a free slot."""
        machines = set()
        for offer in self._world.get_free_offers(offers):
            if self.free_slot_count <= 0:
                return
            is_long = (offer.ends_at or math.inf) - self.now > _MIN_CONTRACT
            if is_long and offer.machine_id not in machines and self._banned_until.get(offer.machine_id, 0) <= self.now:
                machines.add(offer.machine_id)
                yield offer

    def launch_instance(self, offer: Offer, *, benchmark: bool = False) -> SimInstance:
        instance = self._world.create_instance(offer.id, skip_benchmark=not benchmark)
        self.active.append(instance)
        return instance

    def scale_to(self, count: int, drain_s: float = 0) -> None:
        """Remove surplus instances in this order: not ready, idle, newest."""
        missing = count - len(self.active)
        if missing > 0 and self.free_slot_count > 0:
            for offer in islice(self.iter_available(self.offers), missing):
                self.launch_instance(offer)
        elif missing < 0:
            order = sorted(self.active, key=lambda each: (each.phase is RUNNING, each.is_busy, -each.id))
            for instance in order[:-missing]:
                self.retire_instance(instance, drain_s)

    def retire_instance(self, instance: SimInstance, drain_s: float = 0) -> None:
        """Destroy `instance` after `drain_s`, once it has finished its current proof."""
        (self.active if instance in self.active else self.stopped).remove(instance)
        instance.is_accepting = False
        self._destroy_times[instance] = self.now + (drain_s if instance.phase is RUNNING else 0)
        self._finish_drains()

    def destroy_and_ban(self, instance: SimInstance, *, is_permanent: bool = False) -> None:
        self._banned_until[instance.offer.machine_id] = math.inf if is_permanent else self.now + INITIAL_PENALTY
        (self.active if instance in self.active else self.stopped).remove(instance)
        self._world.destroy_instance(instance.id)

    def stop_instance(self, instance: SimInstance) -> None:
        """Stop `instance` once it is ready and has finished its current proof."""
        self.active.remove(instance)
        self.stopped.append(instance)
        self._stopping.append(instance)
        instance.is_accepting = False
        self._finish_drains()

    def restart_instance(self, instance: SimInstance) -> bool:
        """Return False, and leave `instance` stopped, if another renter has its GPU."""
        if instance in self._stopping:
            self._stopping.remove(instance)
        elif not (self._world.can_start(instance.id) and self._world.start_instance(instance.id)):
            return False
        self.stopped.remove(instance)
        self.active.append(instance)
        instance.is_accepting = True
        return True

    def _has_failed(self, instance: SimInstance) -> bool:
        if instance.phase is RUNNING:
            # A benchmark result takes precedence over _FIRST_PROOF_TIMEOUT.
            if instance.benchmark is None and instance.is_busy:
                self._unproductive_s[instance.id] += round(min(self.elapsed, self.now - instance.phase_since))
            return instance.benchmark == 0 or self._unproductive_s[instance.id] > _FIRST_PROOF_TIMEOUT
        contract_ended = instance.phase is Phase.STOPPED
        return contract_ended or self.now - instance.phase_since > _PHASE_TIMEOUTS.get(instance.phase, math.inf)

    def _finish_drains(self) -> None:
        for instance, destroy_at in list(self._destroy_times.items()):
            if destroy_at <= self.now and not instance.is_busy:
                del self._destroy_times[instance]
                self._world.destroy_instance(instance.id)
        stopping, self._stopping = self._stopping, []
        for instance in stopping:
            if instance in self._destroy_times or instance.phase is Phase.DESTROYED:
                continue
            if self._has_failed(instance):
                self.destroy_and_ban(instance, is_permanent=instance.benchmark == 0)
            elif instance.phase is RUNNING and not instance.is_busy:
                self._world.stop_instance(instance.id)
            else:
                self._stopping.append(instance)
