"""The relay between Curio and the workers."""

import shlex
from typing import Self

from pydantic import Field, field_validator, model_validator

from vastfleet.config.settings.section import Address, Amount, Count, Duration, Section


class RelaySettings(Section):
    listen: Address = "127.0.0.1:9820"
    """The gRPC address for Curio. Like cuzk's own port, it has no authentication."""
    control: Address = "127.0.0.1:1237"
    """The address for `serve`, which requires the operator token."""
    command: str = Field("", repr=False)
    """The command of the proving Curio process, which then runs only while the relay does. It is not run by a shell."""
    max_pending: Count | None = Field(None, ge=1)
    """Curio's `MaxPending`. The default is 8 for each of `limits.max_instances`, and less with `--market`."""
    spool: str = "."
    """Where to keep the `NAME.spool` directory. A relative path starts at the settings file's directory."""
    spool_gb: Amount = Field(50, gt=0)
    """The spool's maximum size. It also leaves 2 GB of its disk free. Further calls wait unread."""
    confirmation_delay: Duration | None = None
    """How long Curio may take to request a wrong PoRep again. By default, a third of `timeouts.heartbeat`."""

    @field_validator("command")
    @classmethod
    def _validate_command(cls, command: str) -> str:
        shlex.split(command)
        return command.strip()

    @model_validator(mode="after")
    def _validate_listeners(self) -> Self:
        if self.listen == self.control:
            raise ValueError("listen and control must differ")
        return self
