"""Bodies of the worker protocol. Field names, or their aliases, are the JSON keys."""

import json
from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, Field, ValidationError, WrapValidator

from vastfleet.common.text import to_single_line
from vastfleet.domain.instance import JobFailure
from vastfleet.domain.proof import ProofKind
from vastfleet.policy.worker_reports import WorkerStep
from vastfleet.web.app import is_nested_deeper

MAX_ENGINE_DEPTH = 10


def _validate_engine(engine: dict[str, Any]) -> dict[str, Any]:
    """The operator API returns `engine`, so it must be serializable as strict JSON."""
    if is_nested_deeper(engine, MAX_ENGINE_DEPTH):
        raise ValueError(f"engine exceeds the nesting limit of {MAX_ENGINE_DEPTH} levels")
    json.dumps(engine, ensure_ascii=False, allow_nan=False).encode()
    return engine


def _drop_invalid(value: object, validate: Callable[[object], object]) -> object:
    try:
        return validate(value)
    except ValidationError:
        return None


EngineStatus = Annotated[dict[str, Any], AfterValidator(_validate_engine)]


class RegisterRequest(BaseModel):
    label: str = ""  # unused: the token identifies the instance


class WorkerRequest(BaseModel):
    launch_id: str = Field(alias="uuid")


class BenchmarkRequest(WorkerRequest):
    rate: float = Field(ge=0, allow_inf_nan=False)


class FailureRequest(WorkerRequest):
    reason: str


class LastFailure(BaseModel):
    phase: Literal["run", "drain"]
    message: str = Field(max_length=300)

    def to_domain(self) -> JobFailure:
        return JobFailure(self.phase, to_single_line(self.message, 300))


class HeartbeatRequest(WorkerRequest):
    busy: bool
    completed: int = Field(ge=0, le=10**12)
    step: WorkerStep | None = None
    # An invalid optional field is dropped: rejecting the heartbeat would make the instance look unresponsive.
    progress: Annotated[float | None, Field(ge=0, le=1), WrapValidator(_drop_invalid)] = None
    engine: Annotated[EngineStatus | None, WrapValidator(_drop_invalid)] = None
    last_failure: Annotated[LastFailure | None, WrapValidator(_drop_invalid)] = None
    proof_kind: Annotated[ProofKind | None, WrapValidator(_drop_invalid)] = None  # absent while it changes


class RenewalRequest(WorkerRequest):
    leases: list[str] = Field(max_length=1000)


class RenewalResponse(BaseModel):
    cancelled: list[str]


class LeaseFailureRequest(BaseModel):
    reason: str
