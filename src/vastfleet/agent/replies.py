"""Appends what a run really did to its reply, so that the model's claims can be checked."""

import re
from collections.abc import Sequence

from vastfleet.agent.proposals import SHORT_ID_LENGTH, format_proposal
from vastfleet.domain.actions import Decision

_CHANGES_TITLE = "Changes made:"
_PENDING_TITLE = "Waiting for your approval (`vastfleet approve ID`):"
_FORGED_TITLE = re.compile(r"(changes\W+made|waiting\W+for\W+your\W+approval\b[^:\n]*)\W*?:", re.IGNORECASE)


def append_changes(text: str, applied: Sequence[Decision], pending: Sequence[Decision]) -> str:
    lines = [
        _CHANGES_TITLE if applied else f"{_CHANGES_TITLE} none",
        *(f"- {each.id[:SHORT_ID_LENGTH]}: {each.summary}" for each in applied),
    ]
    if pending:
        lines += [_PENDING_TITLE, *(f"- {format_proposal(each)}" for each in pending)]
    return "\n".join([_FORGED_TITLE.sub("The model claims:", text), "", *lines]).strip()


def remove_changes(reply: str) -> str:
    """Return the model's own text. It would imitate the list if its history had one."""
    return reply.partition(_CHANGES_TITLE)[0].strip()
