"""Decides what an import from vast-manager adds. It never changes what this fleet knows, so it can be repeated."""

import uuid
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from vastfleet.domain.changes import Removal
from vastfleet.domain.directives import Directive, DirectiveKind
from vastfleet.domain.events import Actor, Event
from vastfleet.domain.machine import ImportedRate, Machine

type ImportOutcome = Literal["new", "present", "superseded"]


@dataclass(frozen=True, slots=True)
class ImportEntry:
    """A measured rate, or else a bad host and its `reason`."""

    machine_id: int
    reason: str | None = None
    rate: ImportedRate | None = None


@dataclass(frozen=True, slots=True)
class ImportPlan:
    outcomes: Sequence[ImportOutcome]  # one for each entry
    changes: Sequence[Machine | Directive | Removal | Event]


def plan_import(
    entries: Iterable[ImportEntry], machines: Mapping[int, Machine], directives: Iterable[Directive], now: float
) -> ImportPlan:
    """The operator's own directive on a machine, and this fleet's own measurement of it, supersede an entry."""
    directed = {each.machine_id: each for each in directives if each.is_active(now)}
    blocks: list[Directive] = []
    removals: list[Removal] = []
    updated: dict[int, Machine] = {}
    outcomes: list[ImportOutcome] = []
    for entry in entries:
        machine_id, outcome = entry.machine_id, None
        if rate := entry.rate:
            machine = updated.get(machine_id) or machines.get(machine_id) or Machine(machine_id, rate.gpu_name)
            if not (outcome := _find_rate_conflict(machine, rate)):
                updated[machine_id] = machine.with_imported_rate(rate)
        elif not (outcome := _find_block_conflict(directed.get(machine_id))):
            removals += [Removal(directed[machine_id])] if machine_id in directed else []
            directed[machine_id] = _build_block(entry, now)
            blocks.append(directed[machine_id])
        outcomes.append(outcome or "new")
    message = f"The operator imported {len(blocks)} blocked and {len(updated)} measured machines from vast-manager"
    events = [Event(at=now, kind="note", actor=Actor.OPERATOR, message=message)] if blocks or updated else []
    return ImportPlan(outcomes, [*removals, *blocks, *updated.values(), *events])


def _find_rate_conflict(machine: Machine, rate: ImportedRate) -> ImportOutcome | None:
    if rate in machine.imported_rates:
        return "present"
    comparable = (each for each in machine.imported_rates if each.has_same_gpus(rate))
    has_later_rate = any((each.at, each.rate) > (rate.at, rate.rate) for each in comparable)
    return "superseded" if machine.measurements or has_later_rate else None


def _find_block_conflict(directive: Directive | None) -> ImportOutcome | None:
    if directive is None or directive.author is not Actor.OPERATOR:
        return None
    if directive.kind is not DirectiveKind.AVOID:
        return "superseded"
    return "present" if directive.expires_at is None else None


def _build_block(entry: ImportEntry, now: float) -> Directive:
    return Directive(
        id=str(uuid.uuid5(uuid.NAMESPACE_URL, f"vast-manager:{entry.machine_id}")),
        kind=DirectiveKind.AVOID,
        author=Actor.OPERATOR,
        reason=f"vast-manager: {entry.reason or 'bad host'}",
        at=now,
        machine_id=entry.machine_id,
    )
