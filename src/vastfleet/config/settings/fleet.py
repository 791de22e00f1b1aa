"""The fleet's name, addresses, limits and timeouts."""

import re
from enum import StrEnum
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from vastfleet.common.units import DAY, HOUR, MINUTE
from vastfleet.config.settings.section import Address, Amount, Count, Duration, Keyword, Section, SecureUrl

ControlMode = Annotated[Literal["planner", "agent", "operator"], Keyword]


def _validate_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,39}", name):
        raise ValueError('write up to 40 letters, digits, "_", "." or "-", starting with a letter or digit')
    return name


Name = Annotated[str, AfterValidator(_validate_name)]


class FleetSettings(Section):
    name: Name = "prover"
    """The prefix of every instance's label. Letters, digits, `_`, `.` and `-`."""
    pilot: ControlMode = "planner"
    """The control mode: who applies the plan."""
    database: str = Field("sqlite:///vastfleet.db", repr=False)
    """The database URL. A relative SQLite path starts at the settings file's directory."""


class ServerSettings(Section):
    listen: Address = "127.0.0.1:1236"
    """The address of the operator API and the dashboard."""
    worker_listen: Address = "127.0.0.1:1235"
    """The address of the worker routes."""
    public_url: SecureUrl = ""
    """The URL at which instances reach `worker_listen`. If unset, the manager connects to each instance."""
    replica_host: Annotated[str, Field(pattern=r"^[\w.:-]*$")] = ""
    """The name or address at which other replicas reach this one, if not the one that it uses for PostgreSQL."""

    @model_validator(mode="after")
    def _validate_listeners(self) -> Self:
        if self.listen == self.worker_listen and not self.listen.endswith(":0"):
            raise ValueError("listen and worker_listen must differ, so that instances cannot reach operator routes")
        return self


class VastSettings(Section):
    url: SecureUrl = Field("https://console.vast.ai", min_length=1)
    """The URL of vast.ai's API."""
    poll: Duration = 30.0
    """How often instances are listed."""


class SpendLimit(StrEnum):
    """Each value is the limit's key in `Limits`."""

    HOURLY = "max_spend_per_hour"
    DAILY = "max_spend_per_day"
    MONTHLY = "max_spend_per_month"


class Limits(Section):
    max_spend_per_hour: Amount
    """Dollars per hour for GPUs, disks and traffic, including the downloads of the last hour."""
    max_spend_per_day: Amount | None = None
    """Dollars in any 24 hours. By default, 24 times `max_spend_per_hour`."""
    max_spend_per_month: Amount | None = None
    """Dollars in a calendar month, UTC."""
    max_instances: Count = 20
    """Instances that bill, including stopped ones."""
    max_cost_per_proof: Amount = Field(0.05, gt=0)
    """Dollars. An instance's minimum rate is its hourly price divided by this."""
    disruption: Amount = Field(0.2, le=1)
    """The fraction of working instances that may be replaced voluntarily at once; always at least one instance."""


class Timeouts(Section):
    boot: Duration = 15 * MINUTE
    """From a launch or restart until the worker registers."""
    params: Duration = 90 * MINUTE
    """For the prepare step, which downloads the parameters."""
    bench: Duration = 45 * MINUTE
    """For the benchmark, and for the warm-up after a restart."""
    heartbeat: Duration = 3 * MINUTE
    """The time without a heartbeat after which a worker is unresponsive."""
    drain: Duration = 20 * MINUTE
    """For a draining instance to finish its work."""
    stopped: Duration = DAY
    """How long a stopped or outbid instance is kept."""
    abandoned: Duration = 2 * HOUR
    """A worker that the manager has not accepted for this long destroys its own instance."""

    @property
    def heartbeat_interval(self) -> float:
        return min(self.heartbeat / 4, max(30.0, self.heartbeat / 6))

    @model_validator(mode="after")
    def _validate_abandoned(self) -> Self:
        if self.abandoned <= self.heartbeat_interval:
            raise ValueError(f"abandoned must exceed the heartbeat interval, {self.heartbeat_interval:g}s")
        return self
