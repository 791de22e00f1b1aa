"""The fleet page: a live table of all instances."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from vastfleet.common.text import format_count
from vastfleet.domain.instance import INACTIVE_STATES, PENDING_STATES, WORKING_STATES, Instance, InstanceState
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.ui.components import actions, widgets
from vastfleet.ui.components.layout import open_page
from vastfleet.ui.components.owned_hosts import render_owned_hosts
from vastfleet.ui.components.table import Column, Table, TableSource
from vastfleet.ui.rendering import formatting, nodes
from vastfleet.ui.rendering.frames import Frame, FrameProvider
from vastfleet.ui.rendering.nodes import Child, Node, h
from vastfleet.views.instances import InstanceDetail, build_instance_detail, build_other_instance

_STATE_ORDER = {state: index for index, state in enumerate(InstanceState)}


@dataclass(frozen=True)
class _Row:
    """The view is built on demand, since most rows of a large fleet are only filtered."""

    instance: Instance
    snapshot: FleetSnapshot

    @cached_property
    def view(self) -> InstanceDetail:
        return build_instance_detail(self.instance, self.snapshot)

    @property
    def age_s(self) -> float:
        return (self.instance.destroyed_at or self.snapshot.now) - self.instance.created_at


def build_page(frames: FrameProvider) -> None:
    async def destroy_instance(launch_id: str) -> None:
        await actions.retire_instances(tab, [launch_id], keep_disk=False)

    async def retire_selected(rows: list[_Row], *, keep_disk: bool) -> bool:
        return await actions.retire_instances(tab, [row.instance.launch_id for row in rows], keep_disk=keep_disk)

    with open_page(frames, "Fleet") as tab:
        tab.add_region(_render_title)
        tab.add_region(render_owned_hosts)
        drain, destroy = partial(retire_selected, keep_disk=True), partial(retire_selected, keep_disk=False)
        Table(tab, INSTANCES, {"Drain": drain, "Destroy": destroy}, destroy=destroy_instance)
        tab.add_region(_render_foreign_instances)


def _render_title(frame: Frame) -> Node:
    summary = frame.summary
    subtitle = formatting.join_parts(
        format_count(summary.billing, "billing instance"),
        format_count(summary.gpus, "GPU"),
        f"{summary.proofs_hr:,.0f} proofs/h of capacity",
        formatting.format_dph(summary.total_dph),
        f"vast.ai polled {formatting.format_age(summary.listed_at, frame.now)}",
    )
    return nodes.render_heading("Fleet", subtitle)


def _render_cells(row: _Row, frame: Frame) -> Sequence[Child]:
    view = row.view
    gpus, activity = formatting.format_gpus(view.num_gpus, view.gpu_name), widgets.describe_activity(view, frame.now)
    machine = h("", h("span.wide", widgets.render_machine_link(view.machine_id)), h("span.narrow", gpus))
    state = h("", widgets.render_state_pill(view), widgets.render_warm_up_steps(view))
    load = None if view.gpu_util is None or view.destroyed_at else f"{view.gpu_util:.0f}%"
    temperature = f"{view.gpu_temp:.0f} °C" if load and view.gpu_temp is not None else None
    return (
        nodes.render_captioned(widgets.render_instance_link(view), machine),
        nodes.render_captioned(gpus, h(".clip", view.location)),
        nodes.render_captioned(state, h(".clip.long", activity, title=activity)),
        nodes.render_captioned(formatting.format_number(view.rate), _get_rate_source(view)),
        formatting.format_dollars(view.billing_dph),
        formatting.format_unit_price(view.dph / view.rate if view.rate else None),
        h(
            "" if frame.summary.listing_fresh else ".stale",
            nodes.render_captioned(load or formatting.UNKNOWN, temperature),
        ),
        nodes.render_captioned(formatting.format_dollars(view.spent), f"{view.proofs:,} proofs"),
        formatting.format_seconds(row.age_s),
        None if view.state is InstanceState.KILLED else _render_buttons(view),
    )


def _get_rate_source(view: InstanceDetail) -> str:
    if view.delivered_rate is not None:
        return "delivered"
    return "expected" if view.bench_rate is None else "benchmark"


def _render_buttons(view: InstanceDetail) -> Node:
    destroy = nodes.render_icon_button("delete", f"Destroy {widgets.format_instance_name(view)}", "destroy", view.uuid)
    return h(".buttons", widgets.render_ssh_button(view.ssh) if view.ssh else None, destroy)


def _get_rows(frame: Frame) -> dict[str, _Row]:
    instances = {**frame.snapshot.destroyed, **frame.snapshot.instances}
    return {launch_id: _Row(instance, frame.snapshot) for launch_id, instance in reversed(instances.items())}


def _render_empty(_: Frame) -> Node:
    hint = "The planner launches instances when there is demand. Set a target in "
    settings, offer = nodes.render_link("Settings", "/settings"), nodes.render_link("offer", "/offers")
    return nodes.render_placeholder("dns", "No instances", hint, settings, ", or launch an ", offer, ".")


def _render_foreign_instances(frame: Frame) -> Node:
    fields = {}
    for view in map(build_other_instance, frame.snapshot.account.foreign_instances):
        description = formatting.join_parts(view.gpu_name, view.vast_status, formatting.format_dph(view.dph))
        fields[formatting.join_parts(f"#{view.vast_id}", view.label)] = description
    hint = h("span.sub", "not managed by this fleet")
    card = nodes.render_card("Other instances on the account", nodes.render_fields(fields), aside=hint)
    return card if fields else nodes.HIDDEN


INSTANCES: TableSource[_Row] = TableSource(
    name="instances",
    get_items=_get_rows,
    render_cells=_render_cells,
    render_empty=_render_empty,
    get_search_text=lambda row: row.instance.launch_id,
    columns=(
        Column("Instance", lambda row: row.instance.provider_instance_id or 0),
        Column("GPU", lambda row: (row.instance.offer.gpu_name, row.instance.offer.num_gpus), "wide"),
        Column("State", lambda row: (_STATE_ORDER[row.instance.state], row.instance.destroyed_at is not None)),
        Column("Proofs/h", lambda row: row.instance.rate, "num.wide"),
        Column("$/h", lambda row: row.view.billing_dph, "num"),
        Column("$/proof", lambda row: row.instance.cost_per_proof, "num.wide"),
        Column("GPU load", lambda row: -1 if row.view.destroyed_at else row.view.gpu_util or 0, "num.wider"),
        Column("Spent", lambda row: row.view.spent, "num.wider"),
        Column("Age", lambda row: row.age_s, "num.wide"),
        Column("", classes="wide"),
    ),
    filters={
        "Billing": lambda row: row.instance.destroyed_at is None,
        "Running": lambda row: row.instance.state in WORKING_STATES,
        "Warming up": lambda row: row.instance.state in PENDING_STATES,
        "Stopped": lambda row: row.instance.state in INACTIVE_STATES,
        "Killed": lambda row: row.instance.state is InstanceState.KILLED,
    },
)
