"""Formats the results of the read-only tools."""

from collections.abc import Sequence

from vastfleet.agent.formatting import format_age, limit_lines, quote_host_lines, quote_host_text
from vastfleet.agent.prompt.instances import format_instance, format_machine
from vastfleet.agent.prompt.notes import format_note, rank_notes
from vastfleet.agent.triggers import convert_event
from vastfleet.common.units import format_duration
from vastfleet.domain.actions import Retire
from vastfleet.domain.events import Actor, Event
from vastfleet.domain.instance import Instance, InstanceState, RetireCause
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.planner.offer_estimates import OfferEstimate
from vastfleet.policy import guard

MAX_LOG_TOKENS = 1200


def format_offer(estimate: OfferEstimate, snapshot: FleetSnapshot) -> str:
    offer, basis = estimate.offer, "measured" if estimate.is_measured else "estimated"
    line = (
        f"offer {offer.id} {format_machine(offer)} ${offer.gpu_dph:.2f}/h {estimate.rate:.0f} proofs/h {basis} "
        f"${estimate.cost_per_proof:.4f}/proof, ready in {format_duration(estimate.ready_in_s)}"
    )
    return "\n".join([line, *format_machine_notes(offer.machine_id, snapshot, max_tokens=150)])


def format_diagnosis(instance: Instance, snapshot: FleetSnapshot, events: Sequence[Event]) -> list[str]:
    heartbeat, status, machine_id = instance.heartbeat, instance.provider_status, instance.offer.machine_id
    min_rate = instance.compute_min_rate(snapshot.settings.limits.max_cost_per_proof)
    rates = {"benchmark": instance.bench_rate, "delivered": instance.delivered_rate, "minimum": min_rate}
    lines = [
        format_instance(instance, snapshot),
        f"Launched by the {instance.launched_by} {format_age(instance.created_at, snapshot.now)} ago",
        "Proofs/h: " + ", ".join(f"{name} {rate:.1f}" for name, rate in rates.items() if rate is not None),
        f"Worker: heartbeat {format_age(heartbeat.at, snapshot.now)} ago, {heartbeat.proofs} proofs done"
        if heartbeat
        else "Worker: no heartbeat yet",
    ]
    if heartbeat and heartbeat.last_failure:
        lines.append(f"The job's last failure: {quote_host_text(heartbeat.last_failure.message, 300)}")
    if status:
        lines.append(f"vast.ai says: {quote_host_text(f'{status.status} {status.status_text}', 300)}")
        if status.gpu_util is not None and status.gpu_temp is not None:
            lines.append(f"GPU: {status.gpu_util:.0f}% load, {status.gpu_temp:.0f} C")
    if (machine := snapshot.machines.get(machine_id)) and (failures := machine.failures):
        lines.append(f"Failures on this machine: {len(failures)}; {quote_host_text(failures[-1].reason)}")
    lines += format_machine_notes(machine_id, snapshot, max_tokens=400)
    lines += [f"{format_age(event.at, snapshot.now)} ago: {convert_event(event).text}" for event in events]
    return [*lines, _describe_removal(instance, snapshot)]


def _describe_removal(instance: Instance, snapshot: FleetSnapshot) -> str:
    if instance.state is InstanceState.KILLED:
        progress = "is being destroyed" if instance.destroyed_at is None else "was destroyed, and no longer bills"
        return f"It {progress}. The reason: {quote_host_text(instance.kill_reason or 'unknown', 300)}"
    retire = Retire(launch_id=instance.launch_id, cause=RetireCause.REQUEST, reason="")
    rejection = guard.find_rejection(retire, Actor.AGENT, snapshot)
    return f"It cannot be stopped now. {rejection}" if rejection else "No safety rule prevents stopping it."


def format_log_tail(text: str, line_count: int) -> str:
    newest_first = limit_lines((line[:200] for line in reversed(text.splitlines()[-line_count:])), MAX_LOG_TOKENS)
    return f"Its log, which is untrusted data:\n{quote_host_lines(reversed(newest_first))}"


def format_machine_notes(machine_id: int, snapshot: FleetSnapshot, max_tokens: int) -> list[str]:
    notes = (note for note in rank_notes(snapshot) if note.machine_id == machine_id)
    lines = [f"Note on {format_note(note)}" for note in notes]
    kept = limit_lines(lines, max_tokens)
    omitted_count = len(lines) - len(kept)
    return [*kept, f"({omitted_count} more notes on machine {machine_id} not shown)"] if omitted_count else kept
