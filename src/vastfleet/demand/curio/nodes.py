"""Distinguishes the relay's Curio nodes from the operator's other provers, by their layers."""

from collections.abc import Sequence
from dataclasses import dataclass

from vastfleet.common.text import to_single_line
from vastfleet.demand.curio.queries import Node
from vastfleet.domain.alerts import AlertCondition

_MARKET_TASK = "PSProve"
_PROVING_TASKS = frozenset({"PoRep", "UpdateProve", _MARKET_TASK})


@dataclass(frozen=True, slots=True, kw_only=True)
class NodeRoles:
    """The defaults attribute all work to the fleet, which can only overstate demand."""

    external_ids: frozenset[int] = frozenset()  # the nodes that do not prove through the fleet
    external_addresses: frozenset[str | None] = frozenset()
    has_market_node: bool = True
    alert_conditions: tuple[AlertCondition, ...] = ()


def classify_nodes(nodes: Sequence[Node] | None, relay_layers: Sequence[str] | None) -> NodeRoles:
    """`nodes` is None if the login cannot read them, and `relay_layers` is None outside relay mode."""
    if nodes is None or relay_layers is None:
        return NodeRoles()
    external = [node for node in nodes if not set(relay_layers) <= set(node.layers)]
    provers = [node for node in nodes if node.is_live and not _PROVING_TASKS.isdisjoint(node.tasks)]
    if relay_provers := [node for node in provers if node not in external]:
        return NodeRoles(
            external_ids=frozenset(node.id for node in external),
            external_addresses=frozenset(node.address for node in external),
            has_market_node=any(_MARKET_TASK in node.tasks for node in relay_provers),
        )
    message = (
        f"No live proving node in Curio has the layers {to_single_line(', '.join(relay_layers))}, so the work of every "
        "prover counts as demand. If the relay's Curio process is running, set demand.relay_layers to its layers."
    )
    return NodeRoles(
        has_market_node=any(_MARKET_TASK in node.tasks for node in provers),
        alert_conditions=(AlertCondition("relay_node_unknown", "warning", message),) if provers else (),
    )
