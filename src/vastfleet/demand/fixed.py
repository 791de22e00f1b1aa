"""The `fixed` source, which has no queue: the fleet maintains `demand.target_proofs_hr`."""

from vastfleet.domain.demand import DemandReading


class FixedSource:
    async def read_demand(self) -> DemandReading:
        return DemandReading(queued=0)

    async def aclose(self) -> None:
        pass
