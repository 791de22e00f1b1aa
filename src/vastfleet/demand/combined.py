"""Demand in relay mode, where the local Curio node owns every task and only the relay knows which are leased."""

from dataclasses import replace

from vastfleet.demand.batches import drop_latest_proofs, merge_backlogs
from vastfleet.domain.demand import DemandReading, DemandSource


class CombinedSource:
    def __init__(self, curio: DemandSource, relay: DemandSource) -> None:
        self._curio = curio
        self._relay = relay

    async def read_demand(self) -> DemandReading:
        return _combine_readings(await self._curio.read_demand(), await self._relay.read_demand())

    async def aclose(self) -> None:
        try:
            await self._curio.aclose()
        finally:
            await self._relay.aclose()


def _combine_readings(curio: DemandReading, relay: DemandReading) -> DemandReading:
    """`completed_total` stays Curio's: the relay's includes Snark market jobs, whose supply is unlimited."""
    # Curio shows a call that the relay cannot lease (`relay.stuck`) as running.
    queued = max(curio.queued + curio.running - relay.stuck, relay.queued + relay.running) - relay.running
    waits = [wait for wait in (curio.oldest_wait_s, relay.oldest_wait_s) if wait is not None]
    return replace(
        curio,
        queued=queued,
        running=relay.running,
        stranded=min(queued, max(curio.stranded, relay.stranded)),
        stuck=curio.stuck + relay.stuck,
        oldest_wait_s=max(waits) if waits and queued else None,
        backlog=merge_backlogs(drop_latest_proofs(curio.backlog or (), relay.stuck), relay.backlog or ()),
        curio_backlog=curio.backlog or (),
        porep_backlog=relay.porep_backlog,
        snap_backlog=relay.snap_backlog,
        keep_warm=curio.keep_warm or relay.keep_warm,
        bottleneck=relay.bottleneck,
        alert_conditions=(*curio.alert_conditions, *relay.alert_conditions),
    )
