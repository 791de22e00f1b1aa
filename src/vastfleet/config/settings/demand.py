"""The demand source, and the deadline for a proof."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from vastfleet.common.units import HOUR
from vastfleet.config.settings.section import Amount, Duration, Keyword, Section


class DemandSettings(Section):
    source: Annotated[Literal["curio", "relay", "http", "prometheus", "fixed"], Keyword]
    """Where demand is read."""
    target_proofs_hr: Amount = 0
    """Proofs per hour: the target with `fixed`, and otherwise a floor while there is demand."""
    max_wait: Duration = 4 * HOUR
    """The time within which 95% of proofs should finish."""
    url: str = Field("", repr=False)
    """For `http`, `prometheus` and `curio`. If it is empty, `curio` uses the CURIO_DB_* variables."""
    headers: dict[str, str] = Field(default_factory=dict, repr=False)
    """For `http` and `prometheus`: request headers, such as `X-Scope-OrgID`. See also VASTFLEET_DEMAND_TOKEN."""
    poll: Duration = 30.0
    """How often demand is read."""
    network: Annotated[Literal["mainnet", "calibnet"], Keyword] = "mainnet"
    """For `curio`: the chain whose epochs the tables hold."""
    relay_layers: tuple[str, ...] = ()
    """The layers that identify the relay's Curio node. The default is those in `relay.command`, or `vast-relay`."""
    queued_query: str = ""
    """For `prometheus`: PromQL for the proofs that are waiting."""
    running_query: str = ""
    """For `prometheus`, optional: the proofs being worked on."""
    oldest_wait_query: str = ""
    """For `prometheus`, optional: the longest wait, in seconds."""
    completed_query: str = ""
    """For `prometheus`, optional: a counter of finished proofs."""

    @field_validator("headers")
    @classmethod
    def _validate_headers(cls, headers: dict[str, str]) -> dict[str, str]:
        if not all(re.fullmatch(r"[A-Za-z0-9_.-]+", name) for name in headers):
            raise ValueError('write each header as a name and a value, such as { X-Scope-OrgID = "tenant" }')
        if not all(value.isascii() and value.isprintable() for value in headers.values()):
            raise ValueError("a header value must be one line of printable ASCII")
        return headers

    @model_validator(mode="after")
    def _validate_source(self) -> Self:
        if self.source in ("http", "prometheus") and not self.url.startswith(("http://", "https://")):
            raise ValueError(f'source "{self.source}" needs a url that starts with http:// or https://')
        if self.source == "curio" and self.url and not self.url.startswith(("postgresql://", "postgres://")):
            raise ValueError('source "curio" needs a url that starts with postgresql://, or none')
        if self.source == "prometheus" and not self.queued_query.strip():
            raise ValueError('source "prometheus" needs a queued_query, such as "sum(jobs_waiting)"')
        return self
