"""Groups the commands in `--help` by task."""

from typing import Any

from typer.core import TyperGroup

COMMANDS_BY_TASK = {
    "Try it without an account": ("demo", "simulate", "quote"),
    "Set up": ("init", "rehearse", "image", "doctor", "curio-layer", "trial", "hosts", "tokens", "import"),
    "Run": ("relay", "serve", "set", "campaign", "pause", "resume", "shutdown", "backup", "restore"),
    "Watch": ("status", "dashboard", "alerts", "triggers", "events", "actions", "costs", "plan", "offers", "machines"),
    "Manage one instance or machine": ("show", "logs", "ssh", "launch", "drain", "start", "restart", "destroy", "note"),
    "Work with the agent": (
        "say",
        "withdraw",
        "conversation",
        "approvals",
        "approve",
        "decline",
        "memories",
        "mcp",
        "agent-eval",
    ),
}


class TaskGroup(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))  # aligns the sections
        for task, names in COMMANDS_BY_TASK.items():
            with formatter.section(task):
                formatter.write_dl([(name.ljust(width), _get_summary(self.commands[name].help)) for name in names])


def _get_summary(help_text: str | None) -> str:
    """Return the first sentence, which the default short help truncates."""
    return " ".join((help_text or "").split()).partition(". ")[0].rstrip(".")
