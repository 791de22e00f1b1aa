"""Renders history, alerts, machines and one instance as text. Times are local."""

import time
from collections.abc import Sequence

from vastfleet.cli.render import JsonObject, print_table
from vastfleet.common.text import format_attribution, to_single_line
from vastfleet.common.units import MB_PER_GB

MAX_MESSAGE_LENGTH = 1000


def format_time(timestamp: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(timestamp))


def format_event(event: JsonObject) -> str:
    actor = format_attribution(event["actor"], event["data"].get("user"))
    return f"{format_time(event['at'])}  {actor:<11}  {to_single_line(event['message'], MAX_MESSAGE_LENGTH)}"


def print_events(events: Sequence[JsonObject]) -> None:
    print("\n".join(map(format_event, events)) or "No events.")


def print_actions(actions: Sequence[JsonObject]) -> None:
    rows = (
        (
            format_time(action["at"]),
            format_attribution(action["actor"], action["user"]),
            action["outcome"],
            to_single_line(f"{action['action']}: {action['detail'] or action['reason']}", MAX_MESSAGE_LENGTH),
        )
        for action in actions
    )
    print_table("TIME|BY|OUTCOME|ACTION", rows, if_empty="No actions.")


def print_messages(messages: Sequence[JsonObject]) -> None:
    rows = (
        (
            message["id"],
            format_time(message["at"]),
            to_single_line(message["user"] or message["tool"] or message["role"]),
            ("(withdrawn) " if message["is_withdrawn"] else "") + to_single_line(message["text"], MAX_MESSAGE_LENGTH),
        )
        for message in messages
    )
    print_table(">ID|TIME|FROM|TEXT", rows, if_empty="No messages.")


def print_alerts(alerts: Sequence[JsonObject]) -> None:
    rows = (
        (
            format_time(alert["raised_at"]),
            "cleared" if alert["cleared_at"] else alert["severity"],
            to_single_line(alert["message"], MAX_MESSAGE_LENGTH),
        )
        for alert in sorted(alerts, key=lambda alert: alert["raised_at"])
    )
    print_table("RAISED|STATUS|MESSAGE", rows, if_empty="No alerts.")


def print_machines(machines: Sequence[JsonObject]) -> None:
    rows = (
        (
            machine["machine_id"],
            to_single_line(machine["gpu_name"], 60),
            "-" if machine["rate"] is None else f"{machine['rate']:.0f}",
            machine["history"][-1]["source"] if machine["history"] else "-",
            len(machine["failures"]),
            to_single_line(_describe_machine(machine)),
        )
        for machine in machines
    )
    print_table("MACHINE|GPU|>PROOFS/H|SOURCE|>FAILURES|NOTE", rows, if_empty="No machine has been rented yet.")


def _describe_machine(machine: JsonObject) -> str:
    if directive := machine["directive"]:
        expiry = f" until {format_time(directive['expires_at'])}" if directive["expires_at"] else ""
        return f"{directive['kind']}{expiry}: {directive['reason']}"
    if machine["bad_until"]:
        return f"avoided until {format_time(machine['bad_until'])}: {machine['failures'][-1]['reason']}"
    return "; ".join(note["note"] for note in machine["notes"])


def print_instance(instance: JsonObject) -> None:
    state = "destroyed" if instance["destroyed_at"] else instance["state"]
    rates = {"benchmark": instance["bench_rate"], "delivered": instance["delivered_rate"]}
    measured = "".join(f"; {source} {rate:.0f}" for source, rate in rates.items() if rate is not None)
    fields = {
        "State": f"{state} since {format_time(instance['destroyed_at'] or instance['state_since'])}",
        "Reason": instance["kill_reason"],
        "vast.ai": f"{instance['vast_status'] or ''} {instance['status_text']}".strip(),
        "Launched": f"{format_time(instance['created_at'])}, by the {instance['launched_by']}",
        "Heartbeat": instance["heard_at"] and format_time(instance["heard_at"]),
        "Machine": f"{instance['machine_id']} {instance['location']}",
        "Hardware": f"{instance['num_gpus']}x {instance['gpu_name']}, {instance['ram_mb'] / MB_PER_GB:.0f} GB RAM, "
        f"{instance['cores']:.0f} cores, {instance['disk_gb']:.0f} GB disk, {instance['down_mbps']:.0f} Mbit/s",
        "Price": f"${instance['dph']:.3f}/h {'as a bid' if instance['is_bid'] else 'on demand'}",
        "Spent": f"${instance['spent']:.2f}, for {instance['proofs']} proofs",
        "Proofs/h": f"{instance['rate']:.0f}{measured}",
        "Image": instance["image"],
        "SSH": instance["ssh"],
    }
    print(f"#{instance['vast_id']}")
    for name, value in fields.items():
        if value:
            print(f"{name:<9}  {to_single_line(value, MAX_MESSAGE_LENGTH)}")
    print()
    print_events(instance["events"])
