"""vast.ai's API on a simulated world. It shares no code with the client, so that it can test the client."""

from vastfleet.sim.emulator.containers import Container
from vastfleet.sim.emulator.emulator import DEFAULT_KEY, Emulator, RecordedCall
from vastfleet.sim.emulator.faults import Fault, FaultSet

__all__ = ["DEFAULT_KEY", "Container", "Emulator", "Fault", "FaultSet", "RecordedCall"]
