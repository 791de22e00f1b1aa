"""The operator route that lists proofs and the instances that computed them."""

from typing import Annotated, Any

from fastapi import APIRouter, Query

from vastfleet.api.operator.instance_filter import resolve_launch_id
from vastfleet.control.state import FleetState
from vastfleet.domain.proof import ProofKind, ProofOutcome
from vastfleet.relay.messages import ProofMessage
from vastfleet.store.repositories.proofs import ProofRepository
from vastfleet.web.app import create_api_router
from vastfleet.web.parameters import Id, LaunchIdFilter, MachineIdFilter


def create_proofs_router(state: FleetState) -> APIRouter:
    router, proofs = create_api_router(), ProofRepository(state.store.database)

    @router.get("/proofs", operation_id="list_proofs_api_proofs_get")
    async def list_proofs(
        launch_id: LaunchIdFilter = None,
        machine_id: MachineIdFilter = None,
        miner: Annotated[Id | None, Query(alias="miner")] = None,
        sector: Annotated[Id | None, Query(alias="sector")] = None,
        kind: Annotated[ProofKind | None, Query(alias="kind")] = None,
        outcome: Annotated[ProofOutcome | None, Query(alias="outcome")] = None,
        before: Annotated[float | None, Query(alias="before", allow_inf_nan=False)] = None,
        limit: Annotated[int, Query(alias="limit", ge=1, le=10_000)] = 100,
    ) -> list[ProofMessage]:
        """Newest first. For the next page, pass the last one's `at` as `before`."""
        filters: dict[str, Any] = {"miner": miner, "sector": sector, "kind": kind, "outcome": outcome}
        filters |= {"launch_id": resolve_launch_id(state, launch_id), "machine_id": machine_id}

        def find_proofs() -> list[ProofMessage]:
            return [ProofMessage.from_proof(proof) for proof in proofs.find_proofs(limit, before, **filters)]

        return await state.store.database.run_slow_query(find_proofs)

    return router
