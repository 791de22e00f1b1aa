"""The card that lists the operator's own hosts."""

from vastfleet.domain.proof import PROOF_KIND_NAMES
from vastfleet.ui.rendering import formatting, nodes
from vastfleet.ui.rendering.frames import Frame
from vastfleet.ui.rendering.nodes import Node, Tone, h
from vastfleet.views.owned_hosts import HostView, build_host_views

_STATE_TONES: dict[str, Tone] = {"ready": "good", "starting": "info", "unresponsive": "bad", "failed": "bad"}


def render_owned_hosts(frame: Frame) -> Node:
    fields = [
        nodes.render_field(nodes.render_link(view.name, f"/hosts/{view.name}"), render_host_status(view, frame.now))
        for view in build_host_views(frame.snapshot)
    ]
    hint = h("span.sub", "they get work first, and are never stopped")
    return nodes.render_card("Owned hosts", h("dl.fields", *fields), aside=hint) if fields else nodes.HIDDEN


def render_host_status(view: HostView, now: float) -> Node:
    details = formatting.join_parts(
        view.activity,
        PROOF_KIND_NAMES[view.proof_kind],
        None if view.proofs_hr is None else f"{view.proofs_hr:,.0f} proofs/h",
        formatting.format_dph(view.cost_per_hour),
        f"{view.proofs:,} proofs",
        f"last heartbeat {formatting.format_age(view.heard_at, now)}" if view.heard_at else None,
    )
    return h("span", nodes.render_pill(view.state, _STATE_TONES.get(view.state, "")), f" {details}")
