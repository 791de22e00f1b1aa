"""Path and query parameters that several routes share. The alias is the public name."""

from typing import Annotated

from fastapi import Path, Query
from pydantic import Field

MAX_ID = 2**53
Id = Annotated[int, Field(ge=-MAX_ID, le=MAX_ID)]
InstanceId = Id | Annotated[str, Field(pattern=r"^[0-9a-f-]{36}$")]  # vast.ai's id, or the launch id
LaunchIdPath = Annotated[str, Path(alias="uuid")]
LaunchIdFilter = Annotated[str | None, Query(alias="uuid")]
MachineIdFilter = Annotated[Id | None, Query(alias="machine_id")]
Cursor = Annotated[int | None, Query(alias="after", ge=0, le=MAX_ID)]
BeforeCursor = Annotated[int | None, Query(alias="before", ge=0, le=MAX_ID)]
Limit = Annotated[int, Query(alias="limit", ge=1, le=1000)]


def parse_instance_id(text: str) -> str | int:
    """Return a provider instance id as an int, and a launch id as a str."""
    return int(text) if text.isdecimal() and len(text) < 16 else text
