"""The market, the instances, the proof queue and the billing account, advanced in time together."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping

from vastfleet.domain.proof import ProofKind
from vastfleet.domain.provider import Offer
from vastfleet.sim.clock import START_TIME
from vastfleet.sim.world.arrivals import NO_ARRIVALS, Arrivals
from vastfleet.sim.world.billing import BillingAccount
from vastfleet.sim.world.instance import SimInstance, WorldContext
from vastfleet.sim.world.machine import SimMachine
from vastfleet.sim.world.market import Row, complete_rows, parse_offer
from vastfleet.sim.world.owned_host import SimOwnedHost
from vastfleet.sim.world.parameters import WorldParameters
from vastfleet.sim.world.phase import HOLDS_GPU, Phase
from vastfleet.sim.world.queue import ProofQueue
from vastfleet.sim.world.random_draws import create_rng
from vastfleet.sim.world.timeline import Timeline

_DEFAULT_PARAMETERS = WorldParameters()
_FIRST_INSTANCE_ID = 70_000_001


class WorldRejectedError(Exception):
    """The request had no effect."""


class UnavailableError(WorldRejectedError):
    """The offer is unknown or taken, or the contract has ended."""


class NoCreditError(WorldRejectedError):
    """The account's credit is exhausted."""


class World:
    def __init__(
        self,
        rows: Iterable[Row],
        *,
        seed: int = 0,
        start: float = START_TIME,
        parameters: WorldParameters = _DEFAULT_PARAMETERS,
        arrivals: Arrivals = NO_ARRIVALS,
        snap_arrivals: Arrivals = NO_ARRIVALS,
        credit: float = 1_000_000.0,
        owned_rates: Iterable[float] = (),
    ) -> None:
        self.seed, self.started_at, self.parameters = seed, start, parameters
        self.rows = complete_rows(rows, seed, start, parameters)
        self.offers = {offer_id: parse_offer(row) for offer_id, row in self.rows.items()}
        self.instances: dict[int, SimInstance] = {}  # not yet destroyed
        self.all_instances: dict[int, SimInstance] = {}
        self._timeline = Timeline(start)
        self.queue = ProofQueue(self._timeline, arrivals)  # of PoReps
        self.snap_queue = ProofQueue(self._timeline, snap_arrivals)
        self._queues: Mapping[ProofKind, ProofQueue] = {"porep": self.queue, "snap": self.snap_queue}
        self.owned_hosts = [
            SimOwnedHost(rate, -number, self._timeline, self._queues) for number, rate in enumerate(owned_rates, 1)
        ]
        self.account = BillingAccount(self._timeline, credit, on_empty=self._stop_all_instances)
        self._context = WorldContext(parameters, self._timeline, self._queues, self.account, itertools.count(1))
        self._instance_ids = itertools.count(_FIRST_INSTANCE_ID)
        self._machines: dict[int, SimMachine] = {}
        rng = create_rng(seed, "tilts")
        self._limit_factors = [rng.lognormvariate(0, parameters.limit_sigma) for _ in range(3)]

    @property
    def now(self) -> float:
        return self._timeline.now

    def advance_to(self, time: float) -> None:
        """The result does not depend on the step size."""
        self._timeline.run_until(time)

    def call_at(self, time: float, callback: Callable[[], None]) -> None:
        self._timeline.call_at(time, callback)

    def get_outstanding_proofs(self, kind: ProofKind) -> list[float]:
        """Return the arrival times of the queued and running proofs of `kind`."""
        held = [instance.proof for instance in self.instances.values() if instance.proof_kind == kind]
        held += [host.proof for host in self.owned_hosts if host.proof_kind == kind]
        return self._queues[kind].get_waiting_proofs() + [proof for proof in held if proof is not None]

    def get_free_offers(self, candidates: Iterable[Offer] | None = None) -> list[Offer]:
        """Return the `candidates` (by default all offers) that can be rented now, usable or not, in the same order."""
        now, held = self.now, {instance.offer.machine_id for instance in self.instances.values()}
        return [
            offer
            for offer in (self.offers.values() if candidates is None else candidates)
            if offer.machine_id not in held
            and self._get_machine(offer.machine_id).is_free(now)
            and not self._has_ended(offer)
        ]

    def create_instance(
        self,
        offer_id: int,
        disk_gb: float | None = None,
        bid: float | None = None,
        label: str | None = None,
        image: str = "",
        env: Mapping[str, str] | None = None,
        *,
        skip_benchmark: bool = False,
        oversell: bool = False,
    ) -> SimInstance:
        """A bid can start outbid. With `oversell`, a taken offer gives an instance that never boots."""
        offer = self.offers.get(offer_id)
        is_free = offer is not None and bool(self.get_free_offers([offer]))
        if offer is None or not (is_free or oversell):
            raise UnavailableError(f"offer {offer_id} is not on the market")
        disk_gb = self.parameters.disk_gb if disk_gb is None else disk_gb
        if disk_gb > offer.disk_gb:
            raise WorldRejectedError(f"offer {offer_id} has {offer.disk_gb:g} GB of disk, not {disk_gb:g}")
        self._require_credit()
        machine = self._get_machine(offer.machine_id)
        machine.launch_count += 1
        fits = disk_gb >= self.parameters.image_gb + self.parameters.params_gb
        instance = SimInstance(
            id=next(self._instance_ids),
            offer=offer,
            machine=machine,
            context=self._context,
            rate=self.get_true_rate(offer) if fits else 0.0,
            can_boot=machine.can_boot and is_free,
            disk_gb=disk_gb,
            bid=bid,
            label=label,
            image=image,
            env=dict(env or {}),
            skip_benchmark=skip_benchmark,
        )
        self.instances[instance.id] = self.all_instances[instance.id] = instance
        instance.launch()
        self.advance_to(self.now)
        return instance

    def stop_instance(self, instance_id: int) -> None:
        """This also cancels a queued start, or the resumption of an outbid instance."""
        self.instances[instance_id].stop()

    def can_start(self, instance_id: int) -> bool:
        """Return True if a stopped instance would start immediately."""
        offer = self.instances[instance_id].offer
        is_free = self._get_machine(offer.machine_id).is_free(self.now)
        return is_free and not self._has_ended(offer) and not self.account.is_empty

    def start_instance(self, instance_id: int) -> bool:
        """Return False if the GPU is taken. The instance then starts when the GPU is free, unless stopped first."""
        instance = self.instances[instance_id]
        if self._has_ended(instance.offer):
            raise UnavailableError(f"the contract of instance {instance_id} has ended")
        self._require_credit()
        instance.start()
        self.advance_to(self.now)
        return instance.phase in HOLDS_GPU

    def change_bid(self, instance_id: int, price: float) -> None:
        instance = self.instances[instance_id]
        if instance.bid is None:
            raise WorldRejectedError(f"instance {instance_id} is rented on demand, so it has no bid")
        instance.change_bid(price)
        self.advance_to(self.now)

    def destroy_instance(self, instance_id: int) -> None:
        self.instances.pop(instance_id).destroy()

    # Policies must not call the rest. It serves the lower bound, and tests that inject faults.

    def get_true_rate(self, offer: Offer) -> float:
        """Return the machine's proofs per hour, assuming that it boots."""
        machine = self._get_machine(offer.machine_id)
        if not machine.can_prove:
            return 0.0
        if machine.fixed_rate is not None:
            return machine.fixed_rate
        model = create_rng(self.seed, "model", offer.gpu_name).lognormvariate(0, self.parameters.model_sigma)
        return self.parameters.compute_typical_rate(offer, self._limit_factors) * model * machine.speed

    def can_boot(self, offer: Offer) -> bool:
        return self._get_machine(offer.machine_id).can_boot

    def get_true_down_mbps(self, offer: Offer) -> float:
        return self._get_machine(offer.machine_id).get_down_mbps(offer.down_mbps)

    def get_next_free_time(self, offer: Offer) -> float:
        return self._get_machine(offer.machine_id).get_next_free_time(self.now)

    def override_machine(
        self,
        machine_id: int,
        *,
        rate: float | None = None,
        boots: bool | None = None,
        proves: bool | None = None,
        taken: bool | None = None,
    ) -> None:
        """Fix a machine's properties for later instances. `taken` applies immediately, until it is set again."""
        machine = self._get_machine(machine_id)
        if rate is not None:
            machine.fixed_rate, machine.can_prove = rate, True
        if boots is not None:
            machine.can_boot = boots
        if proves is not None:
            machine.can_prove = proves
        if taken is not None:
            machine.fix_availability(is_free=not taken)
            for instance in self.instances.values():
                if instance.offer.machine_id == machine_id and instance.phase is Phase.QUEUED:
                    self.start_instance(instance.id)

    def change_offer(self, offer_id: int, **fields: float) -> None:
        """Change fields of the offer's row, such as `dph_base`. Existing instances keep their prices."""
        self.rows[offer_id] = {**self.rows[offer_id], **fields}
        self.offers[offer_id] = parse_offer(self.rows[offer_id])

    def crash_instance(self, instance_id: int) -> None:
        """Make the instance permanently unresponsive. It is still billed."""
        self.instances[instance_id].crash()

    def _get_machine(self, machine_id: int) -> SimMachine:
        if machine_id not in self._machines:
            self._machines[machine_id] = SimMachine(machine_id, self.seed, self.started_at, self.parameters)
        return self._machines[machine_id]

    def _has_ended(self, offer: Offer) -> bool:
        return (offer.ends_at or math.inf) <= self._timeline.now

    def _require_credit(self) -> None:
        if self.account.is_empty:
            raise NoCreditError("the account has no credit left")

    def _stop_all_instances(self) -> None:
        for instance in self.instances.values():
            instance.stop()
