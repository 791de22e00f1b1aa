"""The schema of cuzk's status. An untrusted host writes it, so a status that fails validation is rejected whole."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, Field, ValidationError

type Name = Annotated[str, Field(max_length=200)]
type Number = Annotated[float, Field(ge=0, le=1e18)]


class Memory(BaseModel):
    total_bytes: Number
    used_bytes: Number


class Synthesis(BaseModel):
    max_concurrent: Number = 0
    active: Number = 0


class Partition(BaseModel):
    state: Name
    synth_ms: Number | None = None
    gpu_ms: Number | None = None


class Job(BaseModel):
    job_id: Name
    proof_kind: Name = ""
    started_secs_ago: Number = 0
    partitions: list[Partition] = Field([], max_length=64)


class GpuWorker(BaseModel):
    worker_id: Number
    gpu_ordinal: Number = 0
    state: Name
    current_partition: Number | None = None
    busy_secs: Number | None = None


class Allocation(BaseModel):
    circuit_id: Name
    size: Number = Field(alias="bytes")
    evictable: bool = False


class Counters(BaseModel):
    total_completed: Number = 0
    total_failed: Number = 0  # only failed self-checks
    queue_depth: Number = 0


class EngineView(BaseModel):
    memory: Memory
    uptime_secs: Number | None = None
    synthesis: Synthesis = Synthesis()
    pipelines: list[Job] = Field([], max_length=200)
    gpu_workers: list[GpuWorker] = Field([], max_length=64)
    allocations: dict[Name, Annotated[list[Allocation], Field(max_length=64)]] = Field({}, max_length=8)
    counters: Counters = Counters()


def parse_engine_status(raw_status: Mapping[str, Any]) -> EngineView | None:
    try:
        return EngineView.model_validate(raw_status)
    except ValidationError:
        return None
