"""The machine pages: measured rates, failures and notes."""

from collections.abc import Iterable, Sequence
from functools import partial

from vastfleet.common.units import DAY
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.ui.components import actions
from vastfleet.ui.components.layout import open_page
from vastfleet.ui.components.notes import build_note_handlers, render_note_list
from vastfleet.ui.components.table import Column, Table, TableSource
from vastfleet.ui.components.widgets import render_instance_link, render_state_pill
from vastfleet.ui.cost_queries import Period, get_machine_costs, render_cost_totals
from vastfleet.ui.rendering import nodes
from vastfleet.ui.rendering.formatting import format_dollars, format_number, format_seconds, format_time, join_parts
from vastfleet.ui.rendering.frames import Frame, FrameProvider
from vastfleet.ui.rendering.nodes import Child, Node, h
from vastfleet.ui.rendering.tab import Handler, Region, Tab
from vastfleet.views.instances import build_instance_view
from vastfleet.views.market import MachineView, OfferView, build_machine_views
from vastfleet.web.parameters import parse_instance_id


def build_list_page(frames: FrameProvider) -> None:
    with open_page(frames, "Machines") as tab:
        Table(tab, MACHINES, {"Block": partial(block_selected, tab)}, **build_machine_handlers(tab))


def build_detail_page(frames: FrameProvider, key: str) -> None:
    with open_page(frames, "Machines") as tab:
        if isinstance(machine_id := parse_instance_id(key), str):
            link = nodes.render_link("All machines", "/machines")
            Region(nodes.render_placeholder("search_off", "Invalid machine id", link))
        else:
            tab.add_region(partial(_render_machine, machine_id), **build_machine_handlers(tab))


def build_machine_handlers(tab: Tab) -> dict[str, Handler]:
    return {
        **build_note_handlers(tab),
        "block": lambda machine_id: actions.block_machines(tab, [machine_id]),
        "unblock": partial(actions.unblock_machine, tab),
    }


async def block_selected(tab: Tab, rows: Iterable[MachineView | OfferView]) -> bool:
    return await actions.block_machines(tab, (row.machine_id for row in rows))


def get_machines(frame: Frame) -> dict[str, MachineView]:
    return frame.cache.get_view(
        "machines", lambda: {str(each.machine_id): each for each in build_machine_views(frame.snapshot)}
    )


def render_block_button(machine_id: int, frame: Frame) -> Node:
    if machine_id in frame.snapshot.avoid_directives:
        return nodes.render_button("Unblock", "unblock", machine_id)
    return nodes.render_button("Block", "block", machine_id)


def render_history(machine: MachineView | None) -> Node:
    if machine is None or not (machine.history or machine.failures):
        return h("p.sub", "No benchmark or failure is recorded. The rate is estimated from the hardware.")
    entries = [(each.at, h("span", f"{each.rate:,.0f} proofs/h, {each.source}")) for each in machine.history]
    entries += [(each.at, h("span.toned.bad", each.reason)) for each in machine.failures]
    entries.sort(key=lambda entry: -entry[0])
    return h("dl.fields", *(nodes.render_field(format_time(at), text) for at, text in entries))


def _render_machine(machine_id: int, frame: Frame) -> Node:
    machine = get_machines(frame).get(str(machine_id))
    title = join_parts(f"Machine {machine_id}", machine.gpu_name if machine else None)
    status = _render_status(machine, frame) if machine else None
    cards = (
        nodes.render_card("History", render_history(machine)),
        nodes.render_card("Instances", _render_instances(machine_id, frame.snapshot)),
        nodes.render_card("Notes", render_note_list(machine_id, machine.notes if machine else (), frame)),
    )
    heading = nodes.render_heading(title, status, aside=render_block_button(machine_id, frame))
    totals = render_cost_totals(get_machine_costs(frame, machine_id, Period(30 * DAY)), "in 30 days")
    return h(".stack.loose", heading, totals, h(".columns", *cards))


def _render_instances(machine_id: int, snapshot: FleetSnapshot) -> Node:
    instances = (each for each in snapshot.recent_instances if each.offer.machine_id == machine_id)
    rows = [
        nodes.render_field(render_instance_link(view), render_state_pill(view), f" {format_dollars(view.spent)}")
        for view in (build_instance_view(instance, snapshot) for instance in instances)
    ]
    return h("dl.fields", *rows) if rows else h("p.sub", "No instance ran on this machine in the last day.")


def _render_status(machine: MachineView, frame: Frame) -> Node:
    if machine.machine_id in frame.snapshot.avoid_directives:
        return nodes.render_pill("blocked", "bad")
    if machine.bad_until:
        return nodes.render_pill(f"penalized for {format_seconds(machine.bad_until - frame.now)}", "bad")
    return nodes.render_pill("trusted", "good") if machine.trusted else nodes.render_pill("unproven")


def _render_cells(machine: MachineView, frame: Frame) -> Sequence[Child]:
    machine_id, notes = machine.machine_id, machine.notes
    last_failure = h(".clip.long", machine.failures[-1].reason) if machine.failures else None
    return (
        nodes.render_captioned(
            nodes.render_link(str(machine_id), f"/machines/{machine_id}"), h(".clip", machine.gpu_name)
        ),
        nodes.render_captioned(_render_status(machine, frame), last_failure),
        format_number(machine.rate),
        str(len(machine.failures)),
        nodes.render_captioned(h(".clip", notes[-1].note), f"{len(notes)} in total") if notes else None,
        h(".buttons", nodes.render_button("Add note", "add_note", machine_id), render_block_button(machine_id, frame)),
    )


def _render_detail(machine: MachineView, frame: Frame) -> Node:
    notes = render_note_list(machine.machine_id, machine.notes, frame)
    return h(
        ".columns.two", nodes.render_section("History", render_history(machine)), nodes.render_section("Notes", notes)
    )


def _render_empty(_: Frame) -> Node:
    hint = "A machine is listed once it has had an instance or a note. See the "
    return nodes.render_placeholder("memory", "No machines", hint, nodes.render_link("offers", "/offers"), ".")


MACHINES: TableSource[MachineView] = TableSource(
    name="machines",
    get_items=get_machines,
    render_cells=_render_cells,
    render_empty=_render_empty,
    render_detail=_render_detail,
    get_search_text=lambda each: " ".join([str(each.machine_id), each.gpu_name, *(note.note for note in each.notes)]),
    columns=(
        Column("Machine", lambda machine: machine.machine_id),
        Column("Status", lambda machine: (machine.blocked, machine.bad_until or 0, not machine.trusted)),
        Column("Latest proofs/h", lambda machine: machine.rate or 0, "num.wide"),
        Column("Failures", lambda machine: len(machine.failures), "num.wide"),
        Column("Notes", lambda machine: len(machine.notes), "wide"),
        Column("", classes="wider"),
    ),
    filters={
        "All": lambda _: True,
        "Trusted": lambda machine: machine.trusted,
        "Penalized": lambda machine: machine.bad_until is not None,
        "Blocked": lambda machine: machine.blocked,
        "With notes": lambda machine: bool(machine.notes),
    },
)
