"""The state that vast.ai keeps beside a SimInstance: its start command, its API key, its ports and its log."""

import hmac
import re
import socket
import weakref
from dataclasses import dataclass, field

from vastfleet.sim.world import SimInstance, World

PUBLIC_ADDRESS = "192.0.2.1"  # reserved for documentation
MAPPED_ADDRESS = "127.0.0.1"  # of a container with mapped ports, since a real process may listen on them

_PORT_REQUEST = re.compile(r"-p (\d+):\1")


@dataclass(slots=True, weakref_slot=True)
class Container:
    instance: SimInstance
    api_key: str = field(repr=False)
    runtype: str = "args"
    onstart: str | None = None
    args: list[str] | None = None
    log: list[str] = field(default_factory=list)  # the lines that the logs endpoint returns
    is_lost: bool = False  # its host lost it: the actual status is exited, and the intended status running
    public_address: str = PUBLIC_ADDRESS
    host_ports: dict[int, int] = field(default_factory=dict)  # by container port

    @property
    def environment(self) -> dict[str, str]:
        """The create request's variables without its port mappings, plus those that vast.ai sets.

        A process here has no network namespace, so a value `0.0.0.0:PORT` becomes the address that PORT is mapped to.
        """
        addresses = {f"0.0.0.0:{port}": f"{self.public_address}:{mapped}" for port, mapped in self.host_ports.items()}
        return {
            **{name: addresses.get(value, value) for name, value in self.instance.env.items() if name[:1] != "-"},
            **{f"VAST_TCP_PORT_{port}": str(mapped) for port, mapped in self.host_ports.items()},
            "CONTAINER_ID": str(self.instance.id),
            "CONTAINER_API_KEY": self.api_key,
            "VAST_CONTAINERLABEL": f"C.{self.instance.id}",
            "GPU_COUNT": str(self.instance.offer.num_gpus),
            "PUBLIC_IPADDR": self.public_address,
        }

    def map_ports(self) -> None:
        """Map each requested port to a random one. A bound socket reserves it, and still lets a process listen."""
        for match in filter(None, map(_PORT_REQUEST.fullmatch, self.instance.env)):
            reservation = socket.socket()
            weakref.finalize(self, reservation.close)
            reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            reservation.bind((MAPPED_ADDRESS, 0))
            self.public_address, self.host_ports[int(match[1])] = reservation.getsockname()


class ContainerTable:
    """Holds a container per instance, including instances created directly in the world."""

    def __init__(self, world: World, account_key: str) -> None:
        self._world, self._account_key = world, account_key
        self._by_id: dict[int, Container] = {}

    def __getitem__(self, instance_id: int) -> Container:
        if instance_id not in self._by_id:
            key = hmac.new(self._account_key.encode(), str(instance_id).encode(), "sha256").hexdigest()
            self._by_id[instance_id] = Container(self._world.all_instances[instance_id], key)
        return self._by_id[instance_id]

    def find_instance_id(self, api_key: str) -> int | None:
        return next((each for each in self._world.instances if self[each].api_key == api_key), None)
