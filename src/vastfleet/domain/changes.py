"""The changes to stored state that an action can cause."""

from dataclasses import dataclass

from vastfleet.domain.directives import Directive, Note
from vastfleet.domain.events import Event
from vastfleet.domain.instance import Instance
from vastfleet.domain.machine import Machine
from vastfleet.domain.runtime_settings import RuntimeSettings


@dataclass(frozen=True, slots=True)
class Removal:
    record: Directive | Note


type Change = Instance | Machine | Directive | Note | RuntimeSettings | Event | Removal
