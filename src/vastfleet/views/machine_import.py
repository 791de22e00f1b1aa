"""The rows of an import from vast-manager, which the CLI reads and the API accepts."""

from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from vastfleet.common.text import to_single_line
from vastfleet.domain.machine import ImportedRate
from vastfleet.policy.machine_import import ImportEntry

Line = Annotated[str, AfterValidator(to_single_line)]


class ImportRow(BaseModel):
    """A measured rate, or without `bench_rate` a bad host."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    machine_id: int = Field(gt=0, le=2**53)
    reason: Line | None = None
    bench_rate: float | None = Field(None, gt=0, le=1e6)
    gpu_name: Line = ""
    num_gpus: int = Field(1, ge=1, le=1024)
    measured_at: float = Field(0.0, ge=0, le=2**33)

    @model_validator(mode="after")
    def _validate_kind(self) -> Self:
        if (self.reason is None) == (self.bench_rate is None):
            raise ValueError("needs either a reason or a bench_rate")
        return self

    def to_entry(self) -> ImportEntry:
        if self.bench_rate is None:
            return ImportEntry(self.machine_id, reason=self.reason)
        rate = ImportedRate(at=self.measured_at, rate=self.bench_rate, gpu_name=self.gpu_name, num_gpus=self.num_gpus)
        return ImportEntry(self.machine_id, rate=rate)
