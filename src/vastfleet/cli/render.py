"""Renders API responses as text. Markup is disabled, since much of the text comes from untrusted hosts."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

lazy from rich.box import SIMPLE_HEAD
lazy from rich.console import Console
lazy from rich.table import Table

from vastfleet.cli.render_campaigns import print_campaign
from vastfleet.cli.render_snark_market import print_snark_market
from vastfleet.common.text import format_count, to_single_line
from vastfleet.common.units import HOUR, MB_PER_GB, format_duration, format_exact_duration, parse_duration

type JsonObject = dict[str, Any]

STATE_STYLES = {"running": "green", "killed": "red", "draining": "yellow", "stopped": "dim", "outbid": "dim"}
MAX_DESTROYED_ROWS = 5
PIPE_WIDTH = 1000  # keeps each row on one line, for grep


def create_console() -> Console:
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = PIPE_WIDTH
    return console


def print_table(
    headers: str, rows: Iterable[Sequence[object]], styles: Sequence[str | None] = (), if_empty: str = ""
) -> None:
    """`headers` are separated by "|", and one that starts with ">" is aligned right."""
    console, names = create_console(), headers.split("|")
    cells = [["" if cell is None else str(cell) for cell in row] for row in rows]
    if not cells:
        print(if_empty)
    elif console.is_terminal:
        table = Table(box=SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
        for name in names:
            table.add_column(name.lstrip(">"), justify="right" if name[0] == ">" else "left", no_wrap=name != names[-1])
        for index, row in enumerate(cells):
            table.add_row(*row, style=styles[index] if styles else None)
        console.print(table)
    else:  # Rich takes a second per thousand rows, and a pipe needs no styling
        lines = [[name.lstrip(">") for name in names], *cells]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        pads = [str.rjust if name[0] == ">" else str.ljust for name in names]
        for line in lines:
            print("  ".join(pad(cell, width) for pad, cell, width in zip(pads, line, widths, strict=True)).rstrip())


def print_status(dashboard: JsonObject) -> None:
    summary, demand, console = dashboard["summary"], dashboard["demand"], create_console()
    console.print(f"{summary['fleet']}: {summary['status']}", style="bold")
    print(format_spending(summary))
    if summary.get("plan_waiting"):
        print("`vastfleet plan --apply` shows and applies the plan.")
    if demand["source"] != "fixed":
        print(format_demand(demand))
    if campaign := dashboard.get("campaign"):
        print_campaign(campaign)
    if market := dashboard.get("snark_market"):
        print_snark_market(market)
    for key, value in summary["overrides"].items():
        print(f"{key} = {format_setting(value)} overrides the settings file")
    for directive in dashboard["directives"]:
        subject = directive["machine_id"] or directive["proofs_hr"] or (directive["uuid"] or "")[:8]
        print(f"Directive: {directive['kind']} {subject}, by the {directive['author']}: {directive['reason']}")
    for alert in dashboard["alerts"]:
        console.print(f"{alert['severity'].upper()}: {alert['message']}", style="red", soft_wrap=True)
    if instances := dashboard["instances"][: summary["billing"] + MAX_DESTROYED_ROWS]:
        print()
        _print_instances(instances, summary["now"])
    if hosts := dashboard.get("hosts"):  # absent if `serve` is older
        print()
        print_hosts(hosts)
    for other in dashboard["others"]:
        label = to_single_line(other["label"], 60)
        print(f"Not in this fleet: #{other['vast_id']} {other['gpu_name']} ${other['dph']:.2f}/h {label}")


def print_hosts(hosts: list[JsonObject]) -> None:
    rows = (
        [
            host["name"],
            host["state"],
            host["proof_kind"],
            "-" if host["proofs_hr"] is None else f"{host['proofs_hr']:.0f}",
            f"{host['cost_per_hour']:.2f}",
            host["proofs"],
            host["activity"],
        ]
        for host in hosts
    )
    if_empty = "No owned hosts; `vastfleet hosts add NAME` adds one."
    print_table("OWNED HOST|STATE|KIND|>PROOFS/H|>$/H|>PROOFS|ACTIVITY", rows, if_empty=if_empty)


def format_setting(value: object) -> str:
    if isinstance(value, list):
        return ",".join(value) or "any"
    if isinstance(value, str) and re.fullmatch(r"\d+s", value):  # the JSON form of a duration
        return format_exact_duration(parse_duration(value))
    return "unset" if value is None else str(value)


def format_spending(summary: JsonObject) -> str:
    line = (
        f"{format_count(summary['billing'], 'instance bills', 'instances bill')} ${summary['total_dph']:.2f}/h"
        f" of ${summary['max_spend_per_hour']:.2f}/h; ${summary['spent_day']:.2f} spent in 24 hours"
        f" of ${summary['max_spend_per_day']:.2f}"
    )
    if summary["runway_hours"] is not None:
        line += f"; credit ${summary['credit']:,.2f} ({format_duration(summary['runway_hours'] * HOUR)})"
    return line


def format_demand(demand: JsonObject) -> str:
    if not demand["known"]:
        return f"Demand is unknown: {demand['error'] or 'not read yet'}"
    oldest = f", the oldest for {format_duration(demand['oldest_wait_s'])}" if demand["oldest_wait_s"] else ""
    risk = "; at risk" if demand["at_risk"] else ""
    return f"{demand['queued']} queued{oldest}; {demand['running']} running{risk}"


def _print_instances(instances: Sequence[JsonObject], now: float) -> None:
    rows = (
        (
            instance["vast_id"] or "-",
            _format_state(instance),
            format_duration(max(0, now - instance["state_since"])),
            f"{instance['num_gpus']}x {instance['gpu_name']}",
            instance["machine_id"],
            _format_proof_kind(instance),
            f"{instance['billing_dph']:.3f}",
            f"{instance['rate']:.0f}",
            instance["proofs"],
            _format_instance_note(instance),
        )
        for instance in instances
    )
    styles = [STATE_STYLES.get(instance["state"]) for instance in instances]
    print_table("ID|STATE|>FOR|GPU|>MACHINE|KIND|>$/H|>PROOFS/H|>PROOFS|NOTE", rows, styles)


def _format_state(instance: JsonObject) -> str:
    if instance["state"] == "stopped" and instance.get("is_power_pending"):
        return "stopping"
    return "destroyed" if instance["destroyed_at"] else str(instance["state"])


def _format_proof_kind(instance: JsonObject) -> str:
    kind: str = instance.get("proof_kind") or "any"  # a manager of release 0.1.0 omits the field
    return f"to {kind}" if instance.get("is_changing_kind") else kind


def _format_instance_note(instance: JsonObject) -> str:
    if instance["kill_reason"] or instance["silent"]:
        return instance["kill_reason"] or "unresponsive"
    if instance["progress"] is not None:
        return f"{instance['progress']:.0%}"
    if instance["state"] in ("running", "draining"):
        return "busy" if instance["busy"] else "idle"
    return to_single_line(instance["status_text"], 60)


def print_offers(response: JsonObject) -> None:
    rows = (
        (
            offer["offer_id"],
            offer["machine_id"],
            f"{offer['num_gpus']}x {offer['gpu_name']}",
            f"{offer['ram_mb'] / MB_PER_GB:.0f}",
            f"{offer['cores']:.0f}",
            f"{offer['dph']:.3f}",
            f"{offer['rate']:.0f}" if offer["measured"] else f"~{offer['rate']:.0f}",
            f"{offer['cost_per_proof']:.4f}",
            offer["passed_over"] or "; ".join(to_single_line(note["note"], 60) for note in offer["notes"]),
        )
        for offer in response["offers"]
    )
    status = "No offer passes the [workload] filters." if response["searched_at"] else "The first search is running."
    print_table(
        "OFFER|>MACHINE|GPU|>RAM|>CORES|>$/H|>PROOFS/H|>$/PROOF|NOTE", rows, if_empty=response["error"] or status
    )


def print_plan(plan: JsonObject) -> None:
    create_console().print(plan["summary"], style="bold", soft_wrap=True)
    for step in (*plan["actions"], *plan["holding"], *plan["passed_over"]):
        print(f"  {step['action']}: {step['reason']}")
    if plan["actions"] and not plan["applied_by_planner"]:
        print("The planner does not apply its plan in this control mode. Run `vastfleet plan --apply`.")


def print_decisions(*decisions: JsonObject) -> None:
    for decision in decisions:
        outcome = "Accepted" if decision["outcome"] == "done" else decision["outcome"].capitalize()
        print(f"{outcome}: {decision['action']}" + (f" ({decision['detail']})" if decision["detail"] else ""))
