"""A seeded model of the GPU market, the fleet's instances and the proof queue. See docs/simulator.md."""

from vastfleet.sim.world.arrivals import (
    NO_ARRIVALS,
    Arrivals,
    create_binned_arrivals,
    create_endless_backlog,
    create_steady_arrivals,
    split_arrivals,
)
from vastfleet.sim.world.generate import generate_market, make_offer
from vastfleet.sim.world.instance import SimInstance
from vastfleet.sim.world.market import Row, load_market
from vastfleet.sim.world.parameters import FAULT_FREE, INSTANT, WorldParameters
from vastfleet.sim.world.phase import Phase
from vastfleet.sim.world.world import NoCreditError, UnavailableError, World, WorldRejectedError

__all__ = [
    "FAULT_FREE",
    "INSTANT",
    "NO_ARRIVALS",
    "Arrivals",
    "NoCreditError",
    "Phase",
    "Row",
    "SimInstance",
    "UnavailableError",
    "World",
    "WorldParameters",
    "WorldRejectedError",
    "create_binned_arrivals",
    "create_endless_backlog",
    "create_steady_arrivals",
    "generate_market",
    "load_market",
    "make_offer",
    "split_arrivals",
]
